"""kill -9 at seeded random moments. `make soak` sets PUMP_SOAK_KILLS."""

import gzip
import os
import random
import time
from collections import Counter

import pytest

from tests.faults.brokers import Amqp, Mqtt
from tests.faults.origin import stall, status
from tests.faults.rig import Rig
from tests.servers.base import HOST
from tests.support.checker import LEDGER
from tests.support.feed import File, listing

KILLS = int(os.environ.get("PUMP_SOAK_KILLS", "20"))
ROUND = 50  # kills in one test, each with its own seed and journal
BACKLOG = 60
LARGE = 1_500_000


class Storm:
    """Keeps a pump supplied with small, large and overwritten files, and kills it while it works."""

    def __init__(self, rig, base_url, seed):
        self.rig = rig
        self.base_url = base_url
        self.random = random.Random(seed)
        self.contents = random.Random(seed)  # apart, since how much is needed varies between runs
        self.waves = 0
        self.tally = Counter()

    def supply(self, count=BACKLOG):
        self.waves += 1
        rig, chance = self.rig, self.contents
        sizes = {f"small/{self.waves}/{n}": chance.randrange(20_000) for n in range(count)}
        sizes |= {f"hot/{n}": 5000 for n in chance.sample(range(8), 4)}
        sizes[chance.choice([f"large/{self.waves}", "hot/large"])] = LARGE
        self.tally["announcements"] += len(sizes)
        names = chance.sample(sorted(sizes), len(sizes))
        rig.offer([rig.write(name, chance.randbytes(sizes[name])) for name in names], self.base_url)

    def strike(self):
        rig, pump, chance = self.rig, self.rig.pump, self.random
        new = max(5, BACKLOG - len(rig.checker.unhooked()))
        # A count that rises when pump has come so far, by how much it must, and the longest delay after that.
        moments = {
            "starting": (lambda: 0, 0, 0.6),
            "admitting": (lambda: pump.log.count("main: connected"), 1, 0.03),
            "fetching": (
                lambda: _lines(rig.origin.home / "access.log"),
                chance.randint(1, min(new, BACKLOG // 2)),  # the others may have landed already
                0.05,
            ),
            "finishing": (lambda: _lines(rig.directory / LEDGER), chance.randint(1, BACKLOG // 2), 0.02),
        }
        count, rise, longest = moments[chance.choices(list(moments), [1, 3, 3, 3])[0]]
        delay = chance.uniform(0, longest)
        self.supply(new)
        goal, left_earlier = count() + rise, rig.temporary_files()
        pump.start()
        _pounce(pump, lambda: count() >= goal)
        time.sleep(delay)
        assert pump.running, pump.log[-4000:]
        pump.kill()
        self.tally["kills"] += 1
        self.tally["with files still to deliver"] += bool(rig.checker.unhooked())
        self.tally["while writing files"] += bool(rig.temporary_files() - left_earlier)


def _pounce(pump, condition):
    """The usual wait looks too seldom: pump does a whole backlog between two looks."""
    deadline = time.monotonic() + 60
    while not condition():
        assert pump.running and time.monotonic() < deadline, pump.log[-4000:]
        time.sleep(0.002)


def _lines(file):
    return file.read_bytes().count(b"\n") if file.exists() else 0


@pytest.fixture
def storm(tmp_path, nginx, relay, stack):
    def begin(broker, seed):
        rig = Rig(tmp_path, broker, nginx, stack)
        rig.start().kill()
        return Storm(rig, f"http://{HOST}:{relay(nginx.port, round_trip=0.02).port}/", seed)

    return begin


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(0, KILLS, ROUND))
def test_no_kill_loses_or_corrupts_a_file(storm, vhost, seed):
    storm = storm(Amqp(vhost), seed)
    for _ in range(min(ROUND, KILLS - seed)):
        storm.strike()
    storm.rig.pump.start()
    storm.rig.finish()
    print(dict(storm.tally))
    assert storm.tally["with files still to deliver"] >= storm.tally["kills"] / 2
    assert storm.tally["while writing files"] >= storm.tally["kills"] // 10


RELAY = """
[[flow.send]]
url = "{server.url}in"

[[remote]]
url = "{server.login_url}"
key = "{server.key}"
known_hosts = "{server.known_hosts}"

[[task]]
name = "unpack"
match = '\\.gz$'
command = ["sh", "-c", 'gunzip --force "$1" && echo >> unpacked && sleep 0.01', "sh", "{{path}}"]
result = "{{stem}}"
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(0, KILLS // 2, ROUND))
def test_no_kill_in_a_task_a_send_or_a_discard_loses_a_file(tmp_path, nginx, vhost, openssh, stack, seed):
    """Each file is replaced by a task, sent, announced and discarded. The checker watches the destination."""
    rig, chance, there = (
        Rig(tmp_path, Amqp(vhost), nginx, stack),
        random.Random(seed),
        openssh.directory / "in",
    )
    pump = rig.start(
        flow='tasks = ["unpack"]\ndiscard = true',
        rest=RELAY.format(server=openssh),
        seen_at=there,
        empty=[tmp_path / "data"],
        ledger=False,
    )
    moments = {
        "a task": lambda: _lines(tmp_path / "unpacked"),
        "a send": lambda: len(listing(there)),
        "a discard": lambda: len(rig.broker.republished()),  # the step before it
    }
    tally = Counter()
    for wave in range(min(ROUND, KILLS // 2 - seed)):
        moment = chance.choice(list(moments))
        goal = moments[moment]() + chance.randint(1, 4)
        names = [f"{wave}/{number}" for number in range(6)] + [f"hot/{chance.randrange(3)}"]
        contents = {name: chance.randbytes(chance.choice([100, 20_000, 400_000])) for name in names}
        rig.checker.expect([File.of(name, content) for name, content in contents.items()])
        rig.announce(
            [rig.write(f"{name}.gz", gzip.compress(content, 1)) for name, content in contents.items()]
        )
        _pounce(pump, lambda moment=moment, goal=goal: moments[moment]() >= goal)
        pump.kill()
        tally[moment] += 1
        tally["with files in hand"] += bool(listing(tmp_path / "data"))
        pump.start()
    rig.finish()
    print(dict(tally))
    assert tally["with files in hand"] >= sum(tally[moment] for moment in moments) / 2


def test_kills_and_a_broker_restart_lose_nothing_over_mqtt(storm, mosquitto, stack):
    storm = storm(stack.enter_context(Mqtt(mosquitto)), seed=1)
    for _ in range(4):
        storm.strike()
    rig = storm.rig
    storm.supply()
    storm.supply()
    backlog = len(rig.checker.unhooked())
    rig.pump.start()
    rig.pump.eventually(lambda: len(rig.checker.unhooked()) < backlog)
    mosquitto.restart()
    storm.supply()
    rig.finish()
    assert "main: disconnected" in rig.pump.log


def test_a_kill_during_a_same_size_overwrite_or_a_retry_loses_nothing(rig, origin):
    pump = rig.start()
    old = rig.offer(rig.write_many(3, LARGE, "overwritten"))
    rig.settle()
    new = [rig.write(file.rel_path, os.urandom(LARGE)) for file in old]
    retried = rig.write_many(10, LARGE, "retried")
    origin.faults |= {file.rel_path: stall for file in new}
    origin.faults |= {file.rel_path: status(404) for file in retried}
    rig.offer(retried)
    pump.eventually(lambda: all(origin.asked[file.rel_path] for file in retried))
    origin.faults |= {file.rel_path: stall for file in retried}
    rig.offer(new)
    pump.eventually(lambda: len(rig.temporary_files()) == 13)
    pump.kill()
    assert all(file.is_in(rig.data) for file in old)
    origin.faults.clear()
    pump.start()
    rig.finish()
