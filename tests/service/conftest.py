import pytest

from tests.flow.conftest import world  # noqa: F401


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    """An embedded pump looks at itself twenty times as often."""
    monkeypatch.setattr("pump.monitor.monitor.LOOK_INTERVAL", 0.05)
    monkeypatch.setattr("pump.monitor.monitor.SAVE_INTERVAL", 0.15)
    monkeypatch.setattr("pump.monitor.flow_health.RATE_SAMPLES", 900)
    monkeypatch.setattr("pump.monitor.history.INTERVAL", 0.05)
    monkeypatch.setattr("pump.service.runtime.DRAIN_INTERVAL", 0.02)
