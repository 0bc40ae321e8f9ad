"""An operator's day at the command line, against a real broker and origin."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys

from click.testing import CliRunner

from pump.cli import main
from tests.servers.base import PROJECT, program
from tests.support.feed import Feed, missing
from tests.support.process import PUMP, Process, PumpProcess


def settings(vhost, accept):
    return f"""
        [[flow]]
        name = "obs"
        directory = "data"
        source = {{ url = "{vhost.url}", exchange = "xpublic", topics = "v03.obs.#", queue = "q" }}
        mask = {{ accept = '{accept}' }}
    """


def flow_of(pump):
    return json.loads(pump.command("status", "--json").stdout)["flows"]["obs"]


def test_see_pause_reload_replay_and_drain(tmp_path, vhost, nginx):
    feed = Feed(nginx.directory, nginx.url, vhost)
    with PumpProcess(tmp_path, settings(vhost, "dat$")) as pump:
        pump.wait_for_log("obs: connected")
        feed.post("obs/a.csv", b"unwanted")
        feed.post("obs/b.dat", b"wanted")
        pump.wait_for_log("obs: delivered")
        status = pump.command("status")
        assert status.returncode == 0
        assert all(word in status.stdout for word in ("is running", "flowing", "b.dat"))
        assert len([line for line in status.stdout.splitlines() if line.startswith("obs ")]) == 1
        assert "amqp://" in pump.command("status", "--verbose").stdout
        assert re.search(f"origin +up +{nginx.url[:-1]}", pump.command("status", "--flow", "obs").stdout)
        assert "no mask matches" in pump.command("why", "a.csv").stdout
        unknown = pump.command("why", "never")
        assert (unknown.returncode, "pump tap" in unknown.stderr) == (1, True)

        pump.settings.write_text(settings(vhost, "("))
        pump.signal(signal.SIGHUP)
        pump.wait_for_log("ERROR .*the running settings were kept.*not a regular expression")
        pump.settings.write_text('log_format = "json"\n' + settings(vhost, "dat$|csv$"))
        pump.signal(signal.SIGHUP)
        pump.wait_for_log("reloaded the settings.*obs")
        feed.post("obs/c.csv", b"now wanted")
        pump.wait_for_log('"kind": "delivered".*c.csv')

        assert pump.command("pause", "obs").stdout == "Paused flow obs.\n"
        files = feed.write_many(300)
        feed.announce(files)
        pump.eventually(lambda: flow_of(pump)["backlog"] >= 200)
        assert "1 file queued" in pump.command("replay", "b.dat").stdout
        assert pump.command("resume").returncode == pump.command("drain").returncode == pump.wait() == 0
        assert not missing(files, tmp_path / "data")

        stopped = pump.command("status")
        assert (stopped.returncode, "pump is stopped" in stopped.stdout) == (1, True)
        flow = flow_of(pump)
        assert [flow[key] for key in ("received", "rejected", "delivered", "waiting")] == [303, 1, 303, 0]
        assert "no pump is running" in pump.command("pause").stderr

        late = feed.post("obs/late.dat", b"late")
        assert pump.command("run", "--drain").returncode == 0
        assert late.is_in(tmp_path / "data")


def test_a_tap_shows_topics_and_verdicts_and_takes_nothing_from_the_queue(tmp_path, vhost):
    feed = Feed(tmp_path / "origin", "https://example.org/", vhost)
    vhost.bind("q", topic="v03.obs.#")
    file = PumpProcess(tmp_path, settings(vhost, "dat$")).settings
    command = [*PUMP, "tap", file, "--topic", "#", "--count", "2", "--json"]
    with Process(command, tmp_path / "tap.log", os.environ | {"PYTHONPATH": str(PROJECT)}) as tap:
        tap.wait_for_log("Listening")
        feed.post("obs/a.dat", b"a")
        feed.post("20260101/obs/b.csv", b"b")
        assert tap.wait() == 0
    seen = [json.loads(line) for line in tap.log.splitlines()[1:]]
    assert [(each["topic"], each["verdict"]) for each in seen] == [
        ("v03.obs", "accepted"),
        ("v03.20260101.obs", "rejected"),
    ]
    assert vhost.depth("q") == 1


def test_top_draws_the_status_until_it_is_interrupted(tmp_path):
    file = PumpProcess(tmp_path, '[[flow]]\nname = "lonely"\ndownload = false').settings
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = ["env", "--default-signal=INT", *PUMP, "top", file]  # a background job inherits it ignored
    with subprocess.Popen(command, stdout=terminal, cwd=PROJECT, env=environment) as top:
        os.close(terminal)
        drawn = b""
        try:
            while b"lonely" not in drawn:
                drawn += os.read(screen, 4096)
        finally:
            top.send_signal(signal.SIGINT)
            with contextlib.suppress(OSError):
                while os.read(screen, 4096):
                    pass
            os.close(screen)
    assert top.returncode == 0
    assert b"pump is stopped" in drawn


def test_status_calls_a_pump_that_does_not_answer_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr("pump.cli.status.ANSWER_WITHIN", 0.3)
    with PumpProcess(tmp_path, '[[flow]]\nname = "f"\ndownload = false') as pump:
        pump.eventually((tmp_path / "settings.state/control.sock").exists)
        pump.signal(signal.SIGSTOP)
        result = CliRunner().invoke(main, ["status", str(pump.settings)])
    assert (result.exit_code, "pump is stuck" in result.stderr) == (1, True)


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "pump.service"
    text = (PROJECT / "settings/pump.service").read_text()
    unit.write_text(text.replace("/opt/pump/bin/pump", f"{sys.executable} -m pump"))
    verified = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, "pump.service" in verified.stderr) == (0, False), verified.stderr
