"""kill -9 while subsets are fetched and files are unpacked. `make soak` sets PUMP_SOAK_KILLS."""

import gzip
import os
import random
import time

import pytest

from tests.faults.brokers import Amqp
from tests.faults.rig import Rig
from tests.faults.test_kills import KILLS, ROUND, _pounce
from tests.servers.base import HOST
from tests.support.feed import File
from tests.support.grib import OLD, wgrib2_file

FIELDS = ["A:1", "B:1", ("C:1", "D:1"), "E:1", "F:1"]
MASKS = """
mask = [{ accept = "grib2$", select = [":A:", ":C:", ":F:"] }, { accept = "", unpack = true }]
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(0, KILLS // 3, ROUND))
def test_no_kill_lands_or_announces_anything_but_the_subset(tmp_path, nginx, relay, vhost, stack, seed):
    rig, chance = Rig(tmp_path, Amqp(vhost), nginx, stack), random.Random(seed)
    base_url = f"http://{HOST}:{relay(nginx.port, round_trip=0.02).port}/"
    pump = rig.start(flow=MASKS, ledger=False)  # the ledger wants the announced bytes
    pump.kill()
    for wave in range(min(ROUND, KILLS // 3 - seed)):
        for n in range(12):
            name, points = f"{wave}/{n}.grib2", chance.choice([1000, 100_000])
            fields = wgrib2_file(nginx.directory / name, FIELDS, points=points, seed=12 * wave + n)
            content = chance.randbytes(3 * points)
            whole = rig.write(name, (nginx.directory / name).read_bytes())
            packed = rig.write(f"{wave}/{n}.gz", gzip.compress(content, 1))
            os.utime(nginx.directory / name, (OLD, OLD))
            subset = fields["A:1"] + fields["C:1"] + fields["F:1"]
            rig.checker.expect([File.of(name, subset), File.of(f"{wave}/{n}", content)])
            rig.announce([whole, packed], base_url)
        left_earlier = rig.temporary_files()
        pump.start()
        _pounce(pump, lambda: rig.temporary_files() - left_earlier)  # noqa: B023
        time.sleep(chance.uniform(0, 0.05))
        pump.kill()
    pump.start()
    rig.finish()
