"""The page in a real browser, and the metrics in Prometheus's own tools."""

import asyncio
import html
import re
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pump import Kind, PumpError
from pump.journal.workflow import checklist
from pump.service.pump import runtime_of
from tests.monitor.support import MONITOR, get
from tests.servers.base import PROJECT, program
from tests.support.waiting import eventually_async

RULES = PROJECT / "settings/prometheus-rules.yml"


async def rendered(url, directory):
    try:
        browser = program("chromium")
    except FileNotFoundError:
        browser = program("chromium-browser")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={directory}"]
    command = [browser, *options, "--virtual-time-budget=3000", "--dump-dom", url]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_the_page_shows_everything_with_names_as_text_and_no_secret(world, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    run = {"name": "run", "match": r"(?P<day>\d+)_(?P<hour>\d)", "key": "day", "members": {"hour": "1..3"}}
    async with world.pump(top=MONITOR | {"set": run}) as pump:
        world.post("20260101_1")
        await world.until()
        world.post(name)
        await pump.announce("https://user:hush@elsewhere.example/far?key=hush")
        await world.until(count=2)
        report = {"file": name, "password": "hush", "from": "sftp://u:hush@example.org/"}
        await runtime_of(pump).context.journal.database.run(lambda t: checklist.merge(t, "ocean", report))
        await eventually_async(lambda: len(runtime_of(pump).monitor.health["f"].samples) > 3)
        page = await rendered(f"{runtime_of(pump).monitor_url}?file=onerror", tmp_path / "browser")

    def part(id):
        return re.search(rf'<div id="{id}"[^>]*>(.*?)(<div id=|</main>)', page, re.DOTALL)[1]

    assert "<title>pump: flowing</title>" in page
    assert "<img" not in page
    assert "hush" not in page
    assert all(html.escape(name) in part(id) for id in ("flows", "checklist"))
    assert all(
        text in part("flows") for text in ("2&nbsp;delivered", "file://", '<path class="delivered" d="M')
    )
    assert "NaN" not in page
    assert re.findall(r'title="(\d: \w+)"', part("sets")) == ["1: done", "2: missing", "3: missing"]
    assert "https://user@elsewhere.example/far" in part("dead")
    assert "after it was announced" in part("stories")


async def test_the_monitor_only_reads_and_loads_nothing_from_elsewhere(world):
    async with world.pump(top=MONITOR) as pump:
        assert (await get(pump, "api/status", "POST"))[0] == 405
        assert (await get(pump, "api/status", headers={"Host": "rebound.example"}))[0] == 403
        for path in ("", "page.js", "page.css"):
            code, text = await get(pump, path)
            assert code == 200
            assert set(re.findall(r"https?://[^/]+", text)) <= {"http://www.w3.org"}  # the name of SVG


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
