"""The settings, programs and command lines of release 0.1.0's manual work today, with private servers.

The archive is never written again. It came from
git archive --output manual-0.1.0.tar.gz 6c3f4e0 README.md 'docs/*.md' settings
"""

import contextlib
import gzip
import json
import os
import re
import runpy
import shlex
import signal
import sqlite3
import subprocess
import sys
import tarfile
import urllib.request
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from pump import Kind, MemoryBroker, Pump, Settings
from pump.cli import main
from tests.servers.base import HOST, PROJECT, free_port
from tests.support.feed import Collector, Feed, listing, v02, v03
from tests.support.process import PUMP, Process, PumpProcess, run_pump
from tests.support.waiting import eventually, eventually_async

with tarfile.open(Path(__file__).with_name("manual-0.1.0.tar.gz")) as archive:
    FILES = {each.name: archive.extractfile(each).read().decode() for each in archive if each.isfile()}


def blocks(language):
    """By page and number, such as "hooks-1"."""
    return {
        f"{Path(name).stem}-{number}": text
        for name, page in FILES.items()
        for number, text in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page), start=1)
    }


SETTINGS = blocks("toml") | {name: text for name, text in FILES.items() if name.endswith(".toml")}
PROGRAMS = blocks("python")
PLUGINS = {
    "loader.py": PROGRAMS["hooks-1"],
    "bulk.py": PROGRAMS["hooks-2"],
    "crop.py": PROGRAMS["operating-1"],
    "ported.py": PROGRAMS["sr3-1"],
    "lines.py": PROGRAMS["tasks-1"],
    "workers/__init__.py": "",
    "workers/collect.py": PROGRAMS["workers-1"] + 'if __name__ == "__main__": main()\n',
    "workers/to_netcdf.py": FILES["settings/plugins/workers/to_netcdf.py"],
}
OWN_PROGRAMS = "convert open-ticket index.sh collect tides combine use-climatology report wgrib2"
SWOB = "20260105/WXO-DD/observations/swob-ml/20260105"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's directory. The programs that the manual leaves to them note their arguments in `calls`."""
    for name, text in PLUGINS.items():
        (tmp_path / "plugins" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plugins" / name).write_text(text)
    for name in OWN_PROGRAMS.split():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for name, module in list(sys.modules.items()):  # other tests have plugins of the same names
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def on_loopback(text, **addresses):
    """Replace the start of each URL, up to its host, by its scheme's address. None may be left out."""
    return re.sub(r'(?<=")(?!file:)(\w+)://(?:\$\{.*?\}|[^"/])*/?', lambda url: addresses[url[1]], text)


def pump_command(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == exit_code, f"{line}\n{result.output}"
    return result.stdout


def memory_broker():
    name = uuid.uuid4().hex
    return MemoryBroker.named(name), f"memory://{name}"


@contextlib.asynccontextmanager
async def running(text):
    """Yield a function that waits for so many deliveries."""
    Path("settings.toml").write_text(text)
    pump, events = Pump(Settings.load("settings.toml")), []

    async def delivered(count):
        await eventually_async(lambda: sum(e.kind is Kind.DELIVERED for e in events) >= count, what=events)

    with pump.events.listening(events.append):
        async with pump:
            yield delivered


@pytest.mark.parametrize("name", SETTINGS)
def test_all_settings_pass_the_check(name, home):
    Path("settings.toml").write_text(SETTINGS[name])
    pump_command("pump check settings.toml")


def keys_by_table(page):
    tables = re.findall(r"(?ms)^## (Top level|`\S+`)(.*?)(?=^## |\Z)", page)
    return {(title, key) for title, rows in tables for key in re.findall(r"(?m)^\| `(\w+)` \|", rows)}


def test_every_key_of_the_reference_is_still_in_its_table():
    then = keys_by_table(FILES["docs/settings.md"])
    now = keys_by_table(runpy.run_path(str(PROJECT / "docs/make_settings.py"))["page"]())
    assert len(then) > 100
    assert then - now == set()


@pytest.mark.parametrize("name", ["brokers-1", "embedding-2", "embedding-3"])
def test_the_programs_that_need_no_server_run(name, home):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAMS[name]], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


async def test_the_program_that_fetches_five_files_runs(home, nginx):
    broker, url = memory_broker()
    for file in Feed(nginx.directory, nginx.url).write_many(7, folder=SWOB):
        post(broker, v02(file, nginx.url))
    exec(on_loopback(PROGRAMS["embedding-1"], amqps=url), names := {})
    await names["main"]()
    assert len(listing(home / "data")) == 5


def post(broker, message, exchange=None):
    broker.post(message.body, topic=message.topic, exchange=exchange)


@pytest.mark.parametrize(
    ("name", "rel_path", "encode", "lands_at"),
    [
        ("README-1", f"{SWOB}/CYVR/a.xml", v02, "a.xml"),
        ("settings/datamart.toml", f"{SWOB}/CYVR/a.xml", v02, "observations/20260105/CYVR/a.xml"),
        ("settings/five-files.toml", f"{SWOB}/CYVR/a.xml", v02, "five/a.xml"),
        ("settings/relay.toml", "obs/a.xml", v03, "relay/obs/a.xml"),
        (
            "settings-1",
            "20260105/WXO-DD/model_hrdps/continental/2.5km/00/001/20260105T00Z_TMP_PT001H.grib2",
            v02,
            "20260105/001/20260105T00Z_TMP_PT001H.grib2",
        ),
    ],
    ids=["README", "datamart", "five-files", "relay", "masks"],
)
async def test_a_subscription_lands_its_file_where_it_did(home, nginx, name, rel_path, encode, lands_at):
    broker, url = memory_broker()
    feed = Feed(nginx.directory, nginx.url)
    text = on_loopback(SETTINGS[name], amqps=url, amqp=memory_broker()[1], https=nginx.url)
    async with running(text) as delivered:
        exchange = "xpublic" if "xpublic" in text else None
        post(broker, encode(feed.write(rel_path, b"content"), nginx.url), exchange)
        await delivered(1)
    assert list(map(str, listing(home / "data"))) == [lands_at]


async def test_a_watch_a_poll_and_a_mirror_copy_their_files(home, nginx):
    for folder in home / "data/outgoing", nginx.directory / "observations":
        folder.mkdir(parents=True)
        (folder / "a.csv").write_text("a")
    async with running(SETTINGS["places-1"]) as delivered:
        await delivered(1)
    assert (home / "data/copy/a.csv").read_text() == "a"
    async with running(on_loopback(SETTINGS["places-2"], https=nginx.url) + 'settle = "0.1s"') as delivered:
        await delivered(1)
    assert (home / "data/a.csv").read_text() == "a"
    (home / "data/tree").mkdir()
    (home / "data/tree/b.csv").write_text("b")
    (nginx.directory / "tree").symlink_to(home / "data/tree")
    text = on_loopback(SETTINGS["settings/mirror.toml"], amqps=memory_broker()[1], https=nginx.url)
    async with running(text) as delivered:
        await delivered(2)
    assert (home / "data/copy/b.csv").read_text() == "b"


async def test_the_hooks_do_their_work(home, nginx, capsys):
    broker, url = memory_broker()
    feed = Feed(nginx.directory, nginx.url)
    hooks = '"loader:Loader", "bulk:BulkLoader", "ported:Loader", "crop:Crop"'
    text = SETTINGS["hooks-1"].replace('"loader:Loader"', hooks) + f'source = {{ url = "{url}" }}'
    async with running(text) as delivered:
        post(broker, v03(feed.write("empty", b""), nginx.url))
        post(broker, v03(feed.write("full.txt", b"content"), nginx.url))
        await delivered(1)
    with contextlib.closing(sqlite3.connect("observations.db")) as database:
        assert database.execute("SELECT * FROM files").fetchall() == [("full.txt", b"content")]
    assert capsys.readouterr().out == f"one transaction for 1 files\nload {[home / 'data/full.txt']}\n"
    assert [file.name for file in (home / "data").iterdir()] == ["full.cropped"]


async def test_the_tasks_of_a_flow_run_on_its_file(home, nginx):
    broker, url = memory_broker()
    text = SETTINGS["tasks-1"].replace("tasks =", f'source = {{ url = "{url}" }}\ntasks =')
    async with running(text) as delivered:
        file = Feed(nginx.directory, nginx.url).write("CASAG_1.h5.gz", gzip.compress(b"echo"))
        post(broker, v03(file, nginx.url))
        await delivered(1)
    assert (home / "data/CASAG_1.h5").read_bytes() == b"echo"
    assert calls() == [
        f"convert {home}/data/CASAG_1.h5 -resize 200x {home}/data/CASAG_1.png",
        f"index.sh {home}/data/CASAG_1.h5 CASAG",
    ]


def calls():
    return sorted(Path("calls").read_text().splitlines())


def test_a_chain_runs_by_hand(home):
    Path("settings.toml").write_text(SETTINGS["tasks-2"])
    pump_command("pump task run settings.toml collect date=20250131")
    pump_command("pump task run settings.toml tides date=20250131")
    pump_command("pump task run settings.toml tides date=20250201 --alone")
    rivers = [f"collect {river} 20250131" for river in ("fraser", "nass", "skagit")]
    assert calls() == [*rivers, "combine 20250131", "tides 20250131", "tides 20250201"]


def test_a_plugin_runs_on_the_files_of_a_scan(home):
    Path("settings.toml").write_text(
        'task = { name = "count", plugin = "lines:CountLines", base_path = "in", match = "txt$" }'
    )
    (home / "in").mkdir()
    (home / "in/a.txt").write_text("1\n2\n")
    for options in "", "--again", "--file in/a.txt":
        assert "a.txt 2" in pump_command(f"pump task run settings.toml count {options}")
    assert "a.txt 2" in pump_command("pump task jobs settings.toml --output")


def test_a_worker_runs_by_hand(home):
    Path("settings.toml").write_text(SETTINGS["workers-1"])
    line = blocks("sh")["workers-1"].replace("python -m", f"{sys.executable} -m")
    subprocess.run(line.replace("=plugins", "=plugins:$PYTHONPATH"), shell=True, check=True)
    checklist = json.loads(pump_command("pump checklist settings.toml --json"))
    assert checklist == {"rivers": {"fraser": "2025-01-31"}}
    pump_command("pump checklist settings.toml --clear")
    assert json.loads(pump_command("pump checklist settings.toml --json")) == {}


def test_a_set_is_backfilled_and_shown(home, nginx):
    Path("settings.toml").write_text(on_loopback(SETTINGS["sets-1"], https=nginx.url))
    pump_command("pump sets settings.toml --backfill date=20250130 run=12")
    assert re.search(r"hrdps +date=20250130 run=12 +open +0/96", pump_command("pump sets settings.toml"))
    assert "TMP/001" in pump_command("pump sets settings.toml date=20250130")
    assert len(json.loads(pump_command("pump sets settings.toml --set hrdps --json"))) == 1


def test_an_imported_configuration_is_checked_with_a_path(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    Path("obs.conf").write_text(
        f"broker amqp://anonymous@{HOST}:1\nsubtopic #\ndirectory {home}/data\nmirror on\n"
    )
    Path("obs.toml").write_text(pump_command("pump import obs.conf"))
    [line] = re.findall(r"pump check .*", blocks("sh")["sr3-1"])
    assert f"{home}/data/20240105/obs/a.xml" in pump_command(line)


def test_the_feeder_posts_a_file(home, vhost, nginx, monkeypatch):
    monkeypatch.setenv("BROKER", vhost.url)
    monkeypatch.setenv("ORIGIN", nginx.url)
    Path("settings.toml").write_text(SETTINGS["settings/compose/feeder.toml"])
    Feed(home / "data", nginx.url).write("obs/a.csv", b"a")
    collector = Collector(vhost, "amq.topic")
    pump_command("pump post settings.toml data/obs/a.csv")
    assert [message.rel_path for message in eventually(collector.messages)] == ["obs/a.csv"]


def test_a_running_pump_is_watched_and_steered(home, vhost, nginx, stack):
    monitor = f"{HOST}:{free_port()}"
    text = on_loopback(SETTINGS["operating-1"], amqps=vhost.anonymous_url).replace("127.0.0.1:8642", monitor)
    feed = Feed(nginx.directory, nginx.url, vhost)
    pump = stack.enter_context(PumpProcess(home, text))
    tap = stack.enter_context(
        Process([*PUMP, "tap", "settings.toml", "--topic", "#"], home / "tap.log", None)
    )
    pump.eventually(lambda: sum(bool(vhost.bindings(queue)) for queue in vhost.queues()) == 2)
    pump_command("pump check --connect settings.toml")
    feed.post("obs/TMP_001.grib2", b"GRIB")
    tap.wait_for_log("TMP_001")
    pump.wait_for_log("delivered http")

    assert "observations" in pump_command("pump status settings.toml")
    with Process([*PUMP, "top", "settings.toml"], home / "top.log", os.environ | {"FORCE_COLOR": "1"}) as top:
        top.wait_for_log("observations")
    status = json.loads(pump_command("pump status settings.toml --json"))
    assert set(status) >= {"running", "healthy", "state", "pumps", "absent", "sets", "jobs"}
    table = re.search(r"(?s)\| Keys \| Hold \|.*?\n\n", FILES["docs/operating.md"])[0]
    keys = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table)))
    assert set(status["flows"]["observations"]) >= set(keys) > {"lag"}
    for path in "", "healthz", "metrics":
        with urllib.request.urlopen(f"http://{monitor}/{path}") as answer:
            body = answer.read().decode()
    metrics = set(re.findall(r"\bpump_\w+", FILES["settings/prometheus-rules.yml"]))
    assert {name for name in metrics if name not in body} == set() != metrics

    assert "TMP_001.grib2: delivered" in pump_command("pump why settings.toml TMP_001")
    pump_command("pump why settings.toml never-announced", exit_code=1)
    pump_command("pump replay settings.toml TMP_001 --all")
    pump.wait_for_log("(?s)delivered http.*delivered http")
    for what in "", "observations", nginx.url, f"--flow observations --origin {nginx.url}":
        pump_command(f"pump pause settings.toml {what}")
        pump_command("pump resume settings.toml")
    pump_command("pump retry list settings.toml")
    pump_command("pump retry now settings.toml")
    pump.signal(signal.SIGHUP)
    pump.wait_for_log("reload")
    pump_command("pump drain settings.toml")
    assert pump.wait() == 0
    pump_command("pump status settings.toml", exit_code=1)

    late = feed.post("obs/TMP_002.grib2", b"GRIB")
    assert run_pump("run", "--drain", "settings.toml").returncode == 0
    assert late.is_in(home / "data")
