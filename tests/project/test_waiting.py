"""The suite's own waiting, which every test of a running pump relies on."""

import os
import subprocess
import sys

import pytest

from tests.servers.base import PROJECT

POLLING = """
import random
from tests.support.waiting import eventually

def test_polling():
    chance = random.Random(0)
    wanted = {"file": chance.randbytes(300_000)}
    states = iter([{"file": chance.randbytes(300_000)}, wanted])

    def alike():
        assert next(states) == wanted
        return True

    eventually(alike)
"""


@pytest.mark.parametrize("variable", ["CI", "BUILD_NUMBER"])
def test_a_condition_on_large_files_can_be_polled_on_a_build_server(tmp_path, variable):
    (tmp_path / "test_polling.py").write_text(POLLING)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--timeout=30"]
    env = os.environ | {variable: "true", "PYTHONPATH": str(PROJECT)}
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout[-2000:]
