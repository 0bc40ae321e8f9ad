"""Three pumps on one feed, one journal and one directory, and everything that can happen to them."""

import signal
import time

import psutil
import pytest

from tests.faults.brokers import Amqp, Mqtt
from tests.faults.origin import stall
from tests.faults.rig import STOPPED, Rig
from tests.support.process import PumpProcess

TAKEOVER = 30


@pytest.fixture(params=["amqp quorum queue", "mqtt shared subscription"])
def trio(request, tmp_path, database, origin, stack):
    if "amqp" in request.param:
        broker, sharing = Amqp(request.getfixturevalue("vhost")), 'queue_type = "quorum"'
    else:
        broker, sharing = stack.enter_context(Mqtt(request.getfixturevalue("mosquitto"))), 'share = "trio"'
    rig = Rig(tmp_path / "pump", broker, origin, stack)
    text = rig.prepare(top=f'journal = "{database.url}"').settings.read_text()
    text = text.replace("hooks = [", 'hooks = ["tests.service.cluster.hooks:Freezer", ').replace(
        "queue =", f"{sharing}\nqueue ="
    )
    pumps = []
    for name in "abc":
        pump = PumpProcess(
            rig.directory, text.replace('"state"', f'"state-{name}"'), name=name, env={"HOST_NAME": name}
        )
        pumps.append(stack.enter_context(pump))
        pump.wait_for_log("main: connected")
    return rig, pumps


def offer_twice(rig, files):
    rig.announce(rig.offer(files))
    return files


def is_frozen(pump):
    return psutil.Process(pump.pid).status() == psutil.STATUS_STOPPED


def test_nothing_is_lost_or_overwritten_when_pumps_die_or_freeze_and_the_database_restarts(
    trio, database, origin
):
    rig, pumps = trio
    rig.pump = pumps[0]

    def claimants():
        sql = "SELECT DISTINCT right(place, 1) FROM pump.items JOIN pump.leases USING (owner)"
        return {name for (name,) in database.query(sql)}

    rig.arrived(offer_twice(rig, rig.write_many(200, folder="before")))
    rig.settle()

    offer_twice(rig, [rig.write("hot", b"the older version")])
    frozen = rig.pump.eventually(lambda: next(filter(is_frozen, pumps), None))
    lost_at = time.monotonic()

    held = rig.write_many(10, folder="held")
    origin.faults |= {file.rel_path: stall for file in held}
    offer_twice(rig, held)
    awake = [pump for pump in pumps if pump is not frozen]
    killed = rig.pump.eventually(lambda: next((p for p in awake if p.settings.stem in claimants()), None))
    [rig.pump] = (pump for pump in awake if pump is not killed)
    killed.kill()  # in the middle of its downloads
    origin.faults.clear()
    hot = offer_twice(rig, [rig.write("hot", b"the newer version")])
    meanwhile = offer_twice(rig, rig.write_many(200, folder="meanwhile"))
    rig.arrived(held + hot + meanwhile)
    assert time.monotonic() - lost_at < TAKEOVER

    offer_twice(rig, rig.write_many(300, folder="across"))
    frozen.signal(signal.SIGCONT)
    database.server.kill()
    offer_twice(rig, rig.write_many(100, folder="away"))
    for pump in (frozen, rig.pump):
        pump.wait_for_log("journal failed")
    database.server.start()
    frozen.wait_for_log("journal recovered")
    while "main: delivered " + origin.url + "again" not in frozen.log:  # it takes its share again
        rig.arrived(offer_twice(rig, rig.write_many(20, folder=f"again{time.monotonic()}")))
        assert time.monotonic() - lost_at < 5 * TAKEOVER
    rig.finish()
    assert frozen.stop(STOPPED) == 0
    assert (rig.data / "hot").read_bytes() == b"the newer version"
    assert not any("Traceback" in pump.log for pump in pumps)
    assert sum(origin.asked[name] for name in origin.asked if name.startswith("before/")) == 200
