"""The metrics, in Prometheus's own tools."""

import re
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pump import Kind, PumpError
from tests.monitor.support import MONITOR, get
from tests.servers.base import PROJECT, program

RULES = PROJECT / "settings/prometheus-rules.yml"


async def test_metrics_pass_promtool_have_no_label_from_the_feed_and_serve_the_rules(world):
    async with world.pump(top=MONITOR, mask={"reject": "junk"}) as pump:
        world.post("junk")
        world.post("wanted", b"12345")
        await world.until(Kind.DELIVERED)
        _, text = await get(pump, "metrics")
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["pump_announcements_total", "f", "rejected"] == 1
    assert values["pump_items_total", "f", "delivered"] == values["pump_lag_seconds_count", "f"] == 1
    assert values["pump_transferred_bytes_total", "f"] == 5
    assert values["pump_flow_state", "f", "flowing"] == 1
    assert {label for sample in samples for label in sample.labels} == {"flow", "state", "verdict", "outcome"}
    assert set(re.findall(r"\bpump_\w+", RULES.read_text())) <= {sample.name for sample in samples}


def test_the_alert_rules_fire_when_they_should():
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run([program("promtool"), "test", "rules", PROJECT / "tests/monitor/alerts.yml"], check=True)


async def test_a_port_that_is_taken_stops_the_start_with_its_name(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(PumpError, match=f"monitor: cannot listen on {address}"):
            await world.pump(top={"monitor": address}).run()
