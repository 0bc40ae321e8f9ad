import pytest

from tests.faults.brokers import Amqp
from tests.faults.origin import Origin
from tests.faults.rig import Rig
from tests.flow.conftest import world  # noqa: F401


@pytest.fixture
def origin(tmp_path):
    with Origin(tmp_path / "origin") as origin:
        yield origin


@pytest.fixture
def rig(tmp_path, vhost, origin, stack):
    return Rig(tmp_path / "pump", Amqp(vhost), origin, stack)
