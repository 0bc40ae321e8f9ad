"""kill -9 at seeded random moments, with SQS as the source. `make soak` sets PUMP_SOAK_KILLS."""

import contextlib
import os
import random
import time

import pytest

from tests.faults.test_kills import _lines, _pounce
from tests.servers.base import HOST
from tests.support.checker import LEDGER, Checker
from tests.support.feed import Feed
from tests.support.process import PumpProcess

KILLS = int(os.environ.get("PUMP_SOAK_KILLS", "20")) // 4
ROUND = 10  # kills in one test, each with its own queue and journal
IN_A_MESSAGE = 5

SETTINGS = """
state = "state"

[[remote]]
url = "{queue.url}"
endpoint = "{queue.remote[endpoint]}"
access_key = "id"
secret_key = "secret"

[[flow]]
name = "main"
directory = "data"
hooks = "tests.support.checker:Ledger"
batch = 8

[[flow.source]]
url = "{queue.url}"
map = {{ each = "files", url = "url", size = "size", checksum = "sha512" }}
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(0, KILLS, ROUND))
def test_no_kill_loses_a_file_that_sqs_announced(tmp_path, moto, nginx, relay, stack, seed):
    queue = stack.enter_context(contextlib.closing(moto.queue(visibility=1)))
    base_url = f"http://{HOST}:{relay(nginx.port, round_trip=0.02).port}/"
    feed, chance = Feed(nginx.directory, base_url), random.Random(seed)
    checker = stack.enter_context(Checker(tmp_path / "data", tmp_path / LEDGER))
    pump = stack.enter_context(contextlib.closing(PumpProcess(tmp_path, SETTINGS.format(queue=queue))))
    unfinished, kills = 0, min(ROUND, KILLS - seed)
    for wave in range(kills):
        files = [feed.write(f"{wave}/{n}", chance.randbytes(chance.randrange(20_000))) for n in range(60)]
        checker.expect(files)
        listed = [{"url": base_url + f.rel_path, "size": f.size, "sha512": f.sha512.hex()} for f in files]
        queue.send(*({"files": listed[at : at + IN_A_MESSAGE]} for at in range(0, len(listed), IN_A_MESSAGE)))
        watched = chance.choice([nginx.home / "access.log", tmp_path / LEDGER])
        goal = _lines(watched) + chance.randint(1, 40)
        pump.start()
        _pounce(pump, lambda watched=watched, goal=goal: _lines(watched) >= goal)
        time.sleep(chance.uniform(0, 0.02))
        pump.kill()
        unfinished += bool(queue.count() and checker.unhooked())
    pump.start()
    checker.settle(pump.eventually)
    pump.eventually(lambda: queue.count() == 0)
    assert pump.stop() == 0
    checker.check()
    assert "Traceback" not in pump.log, pump.log
    assert unfinished >= kills // 2
