"""Messages far beyond the limit, on real brokers."""

import json
import re
from pathlib import Path

import pytest

from pump.announcement import Message, decode
from pump.brokers.base import Queue
from pump.errors import PermanentError
from tests.brokers.conftest import broker_at, publish, receive
from tests.faults.brokers import Amqp, Mqtt
from tests.faults.rig import Rig
from tests.support import feed

HUGE = 60_000_000


def peak_memory(pump):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pump.child.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("kind", ["amqp", "mqtt"])
def test_an_oversized_message_is_never_held_or_stored_whole(tmp_path, origin, stack, request, kind):
    server = request.getfixturevalue("vhost" if kind == "amqp" else "mosquitto")
    broker = Amqp(server) if kind == "amqp" else stack.enter_context(Mqtt(server))
    rig = Rig(tmp_path / "pump", broker, origin, stack)
    pump = rig.start()
    rig.arrived([rig.post("before", b"everything is imported by now")])
    before = peak_memory(pump)

    # Its start alone would be a good announcement.
    start = feed.v03(rig.write("never", b"wanted"), origin.url)
    broker.publish([start._replace(body=start.body.ljust(HUGE))])
    rig.arrived([rig.post("behind", b"goes on")])
    assert peak_memory(pump) - before < HUGE / 2
    assert sum(file.stat().st_size for file in (rig.directory / "state").iterdir()) < HUGE / 10

    [first] = rig.unfinished()
    rig.command("retry", "now")
    pump.eventually(lambda: [item["id"] for item in rig.unfinished()] > [first["id"]])
    [dead] = rig.finish(dead=1)
    assert f"{HUGE:,} bytes" in dead["error"]
    assert json.loads(dead["message"])["relPath"] == "never"


async def test_mqtt_properties_count_towards_the_limit(mosquitto):
    broker, good = broker_at(mosquitto.url), Message(b"x" * 2**20, ("v03",))
    swollen = Message(b"{}", ("v03",), {f"h{number}": "x" * 60_000 for number in range(50)})
    async with broker.subscribe(Queue(name="q", exchange="xpublic", topics=("#",))) as subscription:
        await publish(broker, [swollen, good])
        first, second = await receive(subscription, 2)
    assert (first.headers, second) == ({}, good)
    with pytest.raises(PermanentError, match=r"has 3,000,\d+ bytes"):
        decode(first)
