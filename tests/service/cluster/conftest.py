import json

import pytest

from tests.faults.conftest import origin, rig  # noqa: F401
from tests.support.process import PumpProcess
from tests.workflow.conftest import site  # noqa: F401


@pytest.fixture
def host(tmp_path, database, stack):
    """`host("a", text)` is a pump on the test's journal, not yet started."""

    def host(name, text):
        pump = PumpProcess(tmp_path / "pump", f'journal = "{database.url}"\n{text}', name=name)
        stack.callback(pump.close)
        return pump

    return host


def status(pump):
    return json.loads(pump.command("status", "--json").stdout)


def lines(file):
    return file.read_text().splitlines() if file.exists() else []
