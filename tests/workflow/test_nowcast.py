"""A small system in NEMO_Nowcast's form, which knows nothing of pump."""

import json
import subprocess
import sys
import textwrap
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pump import Kind, SettingsError
from pump.service.commands.nowcast import launch_worker
from pump.service.commands.workflow import latest_jobs, read_checklist
from pump.service.pump import runtime_of
from pump.workflow.nowcast import Launch
from pump.workflow.schedules import Schedules
from tests.servers.ssh_host import SshHost
from tests.support.process import PumpProcess
from tests.workflow.support import is_alive, start

YAML = """
checklist file: $(NOWCAST.ENV.LOGS)/checklist.yaml
python: PYTHON
site: SITE
logging:
  version: 1
  handlers:
    text: {class: logging.handlers.RotatingFileHandler, filename: SITE/logs/nowcast.log}
  loggers:
    noisy: {level: ERROR}
  root: {level: DEBUG, handlers: [text]}
run:
  enabled hosts:
    127.0.0.1: {python: PYTHON, envvars: SITE/envvars, config file: SITE/there.yaml}
    archive:
message registry:
  manager: {ack: acknowledged}
  next workers module: bay.next_workers
  workers:
    weather: {checklist key: weather, success 06: ready, failure 06: failed, crash: crashed}
    rivers: {checklist key: rivers, success: ready, failure: failed, crash: crashed}
    tides: {checklist key: tides, success: ready, crash: crashed}
    model: {checklist key: model, need: asks, spun up: halfway, success: done, crash: crashed}
    plots: {checklist key: plots, success: drawn, crash: crashed}
    clear_checklist: {clear checklist: asks, success: cleared}
"""

NEXT_WORKERS = """
from nemo_nowcast import NextWorker
from bay.common import stage

def after_weather(msg, config, checklist):
    stage(config, "after_weather", noted=False)
    if msg.type != "success 06":
        return [NextWorker("bay.workers.plots", [msg.type])]
    return [NextWorker("bay.workers.rivers"), NextWorker("bay.workers.tides")], {"rivers", "tides"}

def after_rivers(msg, config, checklist):
    args = ["a b; $(c)", "--run-date", checklist["weather"]["date"]]
    return [NextWorker("bay.workers.model", args, host=config.get("model host", "localhost"))]

def after_tides(msg, config, checklist):
    return []

def after_model(msg, config, checklist):
    return [NextWorker("bay.workers.plots", args=[msg.payload["state"]])]

def after_plots(msg, config, checklist):
    return []

def after_clear_checklist(msg, config, checklist):
    return []
"""

COMMON = """
import os, time
from pathlib import Path
import arrow
from nemo_nowcast import NowcastWorker

def stage(config, name, noted=True):
    site = Path(config["site"])
    if noted:
        with (site / "notes").open("a") as notes:
            notes.write(f"{name}\\n")
    (site / f"new-{name}").write_text(str(os.getpid()))
    (site / f"new-{name}").replace(site / f"at-{name}")
    while (site / f"hold-{name}").exists():
        time.sleep(0.02)

def main(name, work, suffix=""):
    worker = NowcastWorker(name, description="Part of the bay's forecast.")
    worker.init_cli()
    worker.cli.add_argument("word", nargs="?")
    worker.cli.add_date_option("--run-date", default=arrow.get("2025-01-31"), help="The day.")
    worker.run(work, lambda _: f"success{suffix}", lambda _: f"failure{suffix}")
"""

WORKERS = {
    "weather": """
        stage(config, "weather")
        if args.word == "fail":
            raise nemo_nowcast.WorkerError
        if args.word == "die":
            os.kill(os.getpid(), 9)
        return {"date": args.run_date.format("YYYY-MM-DD")}
    """,
    "rivers": 'stage(config, "rivers")',
    "tides": 'stage(config, "tides"); return {"high": 4}',
    "model": """
        stage(config, "model")
        tides = tell_manager("need", "tides").payload
        tell_manager("spun up", {"state": "early"})
        logging.getLogger("model").critical("blown up at step 7")
        logging.getLogger("noisy").info("chatter")
        stage(config, "spun up")
        place = [os.environ.get("QUEUE"), os.path.basename(config.file)]
        return {"state": "final", "tides": tides, "word": args.word, "place": place}
    """,
    "plots": """
        stage(config, f"plots {args.word}")
        if args.word == "more":
            nemo_nowcast.NextWorker("bay.workers.plots", ["launched"]).launch(config, "plots")
    """,
}


def write_system(site, python=sys.executable, more=""):
    text = YAML.replace("PYTHON", str(python)).replace("SITE", str(site.directory)) + more
    for name in ("nowcast.yaml", "there.yaml"):
        site.write(name, text)
    site.write("envvars", f"export QUEUE=fast PYTHONPATH={site.directory}/plugins")
    site.write("plugins/bay/next_workers.py", NEXT_WORKERS)
    site.write("plugins/bay/common.py", COMMON)
    for name, body in WORKERS.items():
        site.write(
            f"plugins/bay/workers/{name}.py",
            "import logging, os, nemo_nowcast\nfrom bay.common import main, stage\n"
            f"def work(args, config, tell_manager):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            f"if __name__ == '__main__': main({name!r}, work, {' 06' if name == 'weather' else ''!r})",
        )
    return 'nowcast = "nowcast.yaml"\n'


async def launch(site, name, *args):
    await site.run_command(
        launch_worker, launch=Launch(name if "." in name else f"bay.workers.{name}", [*args])
    )
    await site.idle()


def test_every_worker_runs_once_through_kill_9_at_each_stage(site):
    stages = ["weather", "after_weather", "rivers", "tides", "model", "spun up", "plots final"]
    holds = {name: site.write(f"hold-{name}") for name in stages}
    with SshHost() as host:
        settings = write_system(site, host.python, "model host: 127.0.0.1\n") + host.remote()
        site.configure(settings)
        try:
            with PumpProcess(site.directory, settings) as pump:
                pump.eventually(lambda: pump.command("status").returncode == 0)
                assert pump.command("worker", "bay.workers.weather").returncode == 0
                for name in stages:
                    pump.eventually((at := site.directory / f"at-{name}").exists)
                    if name == "tides":  # the model is decided on, and held
                        pump.wait_for_log(r"done.*after=rivers:success")
                        assert "model" not in site.notes
                    pump.kill()
                    pid = at.read_text()
                    assert name == "after_weather" or is_alive(pid)
                    holds[name].unlink()  # it goes on, or ends, with no pump there
                    pump.start()

                def ended():
                    jobs = json.loads(pump.command("task jobs", "--json").stdout or "[]")
                    return len(jobs) == 13 and all(job["state"] == "done" for job in jobs)

                pump.eventually(ended)
                model = json.loads(pump.command("checklist", "--json").stdout)["model"]
        finally:
            for hold in holds.values():
                hold.unlink(missing_ok=True)
        assert host.logins()
    assert sorted(site.notes) == sorted({*stages, "plots early"} - {"after_weather"})
    assert model == {
        "state": "final",
        "tides": {"high": 4},
        "word": "a b; $(c)",
        "place": ["fast", "there.yaml"],
    }
    log = (site.directory / "logs/nowcast.log").read_text()
    assert "CRITICAL [model] blown up at step 7" in log
    assert "chatter" not in log


async def test_declared_tasks_start_its_workers_and_follow_them_and_critical_is_a_notice(site):
    async with site.running(f"""{write_system(site)}
[[task]]
name = "morning"
worker = "bay.workers.weather"
args = ["--run-date", "{{date}}"]
[[task]]
name = "early"
command = ["./note", "after weather {{date}}"]
after = "weather:success 06"
[[task]]
name = "late"
command = ["./note", "after model {{date}}"]
after = "model:success"
"""):
        await start(site, "morning", date="20240229")
        assert (await site.run_command(read_checklist))["weather"] == {"date": "2024-02-29"}
        await launch(site, "nemo_nowcast.workers.clear_checklist")
        assert await site.run_command(read_checklist) == {}
    assert [note for note in site.notes if "after" in note] == [
        "after weather 20240229",
        "after model 20240229",
    ]
    assert [(e.step, e.detail) for e in site.seen(Kind.ALARM)] == [("model", "CRITICAL: blown up at step 7")]
    assert not site.seen(Kind.JOB_DEAD)


async def test_a_failure_and_a_killed_worker_are_decided_on_and_a_worker_can_launch(site):
    async with site.running(write_system(site)):
        await launch(site, "weather", "fail")
        await launch(site, "weather", "die")
        await launch(site, "plots", "more")
    assert site.notes == [
        "weather",
        "plots failure 06",
        "weather",
        "plots crash",
        "plots more",
        "plots launched",
    ]


async def test_what_cannot_be_decided_or_launched_is_reported_and_the_rest_runs(site):
    settings = write_system(site)
    site.write(
        "plugins/bay/next_workers.py",
        """
        from nemo_nowcast import NextWorker as N
        def after_tides(msg, config, checklist):
            return [N("bay.workers.plot"), N("bay.workers.plots", host="archive"), N("bay.workers.rivers")]
        """,
    )
    async with site.running(settings):
        await launch(site, "tides")
        jobs = await site.run_command(latest_jobs, task=None, limit=20)
    errors = {job.task: job.error for job in jobs if job.state == "dead"}
    assert errors["plots"] == 'the enabled host "archive" has no "python"'
    assert "has no attribute 'after_rivers'" in errors["next_workers"]
    assert 'not in the message registry (did you mean "plots"?)' in site.seen(Kind.ALARM)[0].detail
    assert site.notes == ["tides", "rivers"]


def test_by_hand_with_no_pump_the_chain_runs_and_with_debug_nothing_follows(site):
    site.configure(write_system(site))
    tried = site.command("worker", "weather", "--debug")
    assert (tried.returncode, site.notes) == (0, ["weather"]), tried.stderr
    failed = site.command("worker", "bay.workers.weather", "fail")
    assert (failed.returncode, site.notes[1:]) == (1, ["weather", "plots failure 06"]), failed.stderr


def test_the_package_is_not_provided_outside_of_jobs():
    code = "import pump.cli, pump.workflow.engine, importlib.util as u; print(u.find_spec('nemo_nowcast'))"
    assert "compat" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_schedules_and_mail_come_from_the_file(site):
    settings = write_system(
        site,
        more="""
scheduled workers:
  - bay.workers.weather: {every: day, at: '05:15', cmd line opts: '06 {x}'}
  - bay.workers.weather: {every: monday, at: 15:30}
""",
    )
    file = site.directory / "nowcast.yaml"
    mail = "class: logging.handlers.SMTPHandler, mailhost: [127.0.0.1, 2525], toaddrs: [ops@example.org]"
    text = (
        file.read_text()
        .replace("[text]", "[text, mail]")
        .replace("    text:", f"    mail: {{{mail}}}\n    text:")
    )
    file.write_text("\ufeff" + text, newline="\r\n")
    daily, weekly = (task for task in site.configure(settings).task if task.schedule)
    assert (daily.schedule, weekly.schedule, daily.catch_up) == ("15 5 * * *", "30 15 * * 1", 0)
    assert [word.fill({}) for word in daily.args] == ["06", "{x}"]
    assert (site.settings.notices.email, site.settings.notices.smtp.port) == (("ops@example.org",), 2525)


@pytest.mark.parametrize(
    ("yaml", "toml", "cause"),
    [
        ("message registry: {}", "", "message registry, next workers module: this key is required"),
        ("scheduled workers: [bay.workers.tides: {every: year, at: '1'}]", "", 'cannot read every "year"'),
        ("scheduled workers: [bay.x: {every: day, at: '1:00'}]", "", "not in the message registry"),
        ("[", "", "nowcast: .* is not valid YAML"),
        ("", '[[task]]\nname = "model"\ncommand = ["true"]', "has the name of a worker"),
    ],
)
def test_a_wrong_system_is_refused(site, yaml, toml, cause):
    with pytest.raises(SettingsError, match=cause):
        site.configure(write_system(site, more=yaml) + toml)


async def test_a_scheduled_worker_fires_in_local_time_and_makes_up_for_nothing(site, monkeypatch):
    zone = ZoneInfo("Asia/Kathmandu")
    monkeypatch.setattr("pump.config.nowcast._local_zone", lambda: zone.key)
    entry = 'scheduled workers:\n  - bay.workers.plots: {every: day, at: "05:15", cmd line opts: daily}'
    async with site.running(write_system(site, more=entry)) as pump:
        workflow = runtime_of(pump).workflow

        async def start_at(day, hour, minute):
            """What the pump's own loop does each second, at a later time."""
            moment = (datetime.now(zone) + timedelta(days=day)).replace(hour=hour, minute=minute, second=1)
            await Schedules(workflow.chain).tick(moment.timestamp())
            await site.idle()
            return site.notes

        await Schedules(workflow.chain).tick(time.time())
        assert await start_at(2, 5, 14) == []
        assert await start_at(2, 5, 15) == ["plots daily"]
        assert await start_at(5, 5, 20) == ["plots daily"]
        decided = await site.run_command(latest_jobs, task="next_workers", limit=5)
    assert [job.state for job in decided] == ["done"]
