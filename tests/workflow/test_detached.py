"""Jobs on other hosts, and jobs that go on while pump is away."""

import json
import os
import shutil
import signal

import psutil
import pytest

from pump import Kind, SettingsError
from pump.journal import open_journal
from pump.journal.items.admin import Selection
from pump.service.commands.retries import drop_items
from pump.service.commands.runs import cancel_task
from pump.service.commands.workflow import latest_jobs, start_task
from pump.workflow.launcher import output_file
from tests.servers.base import PROJECT
from tests.servers.relay import Relay
from tests.servers.ssh_host import SshHost
from tests.support.waiting import eventually_async
from tests.workflow.support import is_alive, start

LONG = """echo $$ > pid; echo start >> notes; echo one
until [ -e open ]; do sleep 0.02; done; echo two; echo end >> notes"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.02)
    monkeypatch.setattr("pump.workflow.runner.STOP_TIMEOUT", 0.01)
    monkeypatch.setattr("pump.workflow.detached.sweeping.INTERVAL", 0.05)


@pytest.fixture(scope="module")
def host():
    with SshHost() as server:
        yield server


@pytest.fixture(params=["here", "over ssh"])
def long_job(request, site, host):
    """The settings of a task that waits for the file `open`."""
    site.program("long", LONG)
    where = "detach = true" if request.param == "here" else on(host, site)
    yield f'{host.remote()}[[task]]\nname = "t"\ncommand = ["./long"]\n{where}\n'
    site.write("open")


def on(host, site):
    return f'host = "ssh://127.0.0.1"\npython = "{host.python}"\ncwd = "{site.directory}"'


async def begin(site):
    """Start the task, and return its job and its process once it has printed."""
    await site.run_command(start_task, name="t", key={"date": "20250131"}, files=[], alone=False, again=False)
    job = await last_job(site)
    file = output_file(site.settings.state, job.id)
    await eventually_async(lambda: file.exists() and file.read_text() == "one\n")
    return job, int((site.directory / "pid").read_text())


async def last_job(site):
    return (await site.run_command(latest_jobs, task=None, limit=1))[0]


async def test_a_job_goes_on_through_a_stop_and_is_found_again(site, host, long_job):
    async with site.running(long_job):
        job, pid = await begin(site)
        started = (await last_job(site)).started
    assert is_alive(pid)
    async with site.running():
        assert (await site.sees(Kind.JOB_STARTED, 2))[1].detail == "found again"
        assert (await last_job(site)).started == started
        site.write("open")
        await site.sees(Kind.JOB_DONE)
        assert (await last_job(site)).output == "one\ntwo\n"
        await eventually_async(lambda: not output_file(site.settings.state, job.id).exists())
    assert site.notes == ["start", "end"]
    assert not [*site.settings.state.glob("detached/*/"), *host.directory.glob(f"**/t-{job.id}-*/output")]


def test_a_job_outlives_a_restart_as_the_shipped_unit_makes_it(site):
    """With `KillMode=process`, systemd signals the main process alone."""
    lines = (PROJECT / "settings/pump.service").read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    assert unit["KillMode"] == "process" and "ExecStop" not in unit
    site.program("long", LONG)
    with site.process('[[task]]\nname = "t"\ncommand = ["./long"]\ndetach = true') as pump:
        try:
            assert pump.command("task rerun", "t", "date=20250131", "--no-wait").returncode == 0
            pump.eventually(lambda: site.notes)
            pump.signal(signal.SIGTERM)
            assert pump.wait(int(unit["TimeoutStopSec"])) == 0
            pump.start()
            pump.wait_for_log("found again")
        finally:
            site.write("open")
        pump.eventually(lambda: site.notes == ["start", "end"])


async def test_the_time_limit_holds_while_pump_is_away(site, long_job):
    async with site.running(f'{long_job}timeout = "3s"\nattempts = 1'):
        _, pid = await begin(site)
    await eventually_async(lambda: not is_alive(pid))
    async with site.running():
        [dead] = await site.sees(Kind.JOB_DEAD)
    assert "time limit" in dead.detail
    assert site.notes == ["start"]


async def test_a_job_that_is_dropped_while_pump_is_away_is_ended(site, long_job):
    async with site.running(long_job):
        job, pid = await begin(site)
    await site.run_command(drop_items, selection=Selection(ids=[job.id]))
    async with site.running():
        await eventually_async(lambda: not is_alive(pid))
    assert site.notes == ["start"]


@pytest.mark.parametrize("running", [True, False])
async def test_cancel_ends_it_with_or_without_a_pump(site, long_job, running):
    async with site.running(long_job):
        _, pid = await begin(site)
        if running:
            await site.run_command(cancel_task, name="t", key={"date": "20250131"})
            await eventually_async(lambda: not is_alive(pid))
    if not running:
        await site.run_command(cancel_task, name="t", key={"date": "20250131"})
    assert (is_alive(pid), site.notes) == (False, ["start"])


async def test_a_job_that_has_lost_its_supervisor_is_ended_before_its_next_attempt(site, long_job):
    async with site.running(long_job):
        _, pid = await begin(site)
        os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
        await eventually_async(lambda: site.notes == ["start", "start"])
        assert not is_alive(pid)
        site.write("open")
        await site.sees(Kind.JOB_DONE)
    assert "lost" in site.seen(Kind.JOB_RETRY)[0].detail


async def test_a_job_whose_process_has_a_damaged_record_is_not_started_again(site):
    site.program("long", LONG)
    async with site.running('[[task]]\nname = "t"\ncommand = ["./long"]\ndetach = true'):
        await begin(site)
    async with open_journal(site.settings) as journal:
        store = journal.store("detached")
        await store.write(dict.fromkeys(await store.read(), b"\xc1"))
    site.write("open")
    async with site.running():
        [dead] = await site.sees(Kind.JOB_DEAD)
    assert "damaged" in dead.detail
    assert site.notes.count("start") == 1


async def test_a_job_outlives_a_cut_link_and_a_long_outage_is_an_alarm(site, host, monkeypatch):
    monkeypatch.setattr("pump.workflow.detached.jobs.PATIENCE", 0.0)
    site.program("long", LONG)
    with Relay(host.port) as relay:
        host.trust_on(relay.port)
        task = f'[[task]]\nname = "t"\ncommand = ["./long"]\n{on(host, site)}'
        async with site.running(host.remote(relay.port) + task):
            _, pid = await begin(site)
            relay.stop()
            [alarm] = await site.sees(Kind.ALARM)
            site.write("open")
            await eventually_async(lambda: not is_alive(pid))
            relay.start()
            await site.sees(Kind.JOB_DONE)
    assert "may still be running" in alarm.detail
    assert site.notes == ["start", "end"]


async def test_a_file_that_is_renamed_while_pump_is_away_is_followed(site):
    site.program("move", 'echo start >> notes; until [ -e open ]; do sleep 0.02; done; mv "$1" "$1.done"')
    async with site.running("""
        FLOW
        tasks = ["t"]
        [[task]]
        name = "t"
        command = ["./move", "{path}"]
        detach = true
    """):
        await site.deliver("a")
        await eventually_async(lambda: site.notes)
    site.write("open")
    await eventually_async((site.data / "a.done").exists)
    async with site.running():
        [delivered] = await site.sees(Kind.DELIVERED)
    assert (delivered.path, site.notes) == (str(site.data / "a.done"), ["start"])


async def test_arguments_and_variables_stay_text_on_another_host(site, host):
    words = ["a b", "$(touch made)", "`touch made`; *", 'it\'s "so"', "", "ü\n~"]
    site.program("show", 'printf "<%s>" "$@" "$NOTE" "$HOME"')
    async with site.running(f"""{host.remote()}
[[task]]
name = "t"
command = {json.dumps(["./show", *words])}
env = {{ NOTE = "$HOME" }}
{on(host, site)}"""):
        await start(site, "t")
        assert (await last_job(site)).output == "".join(f"<{w}>" for w in (*words, "$HOME", host.directory))


@pytest.mark.parametrize("where", ["here", "over ssh"])
async def test_a_worker_and_a_plugin_run_in_a_python_that_has_no_pump(site, host, where):
    site.write(
        "elsewhere/own.py",
        """
        import logging, os, sys
        from pump import NowcastWorker

        class Plugin:
            def process(self, *arguments):
                print(sys.prefix)
                return 0

        def work(arguments, config, tell_manager):
            tell_manager("progress", {"day": config["day"].year})
            logging.getLogger("own").debug("asking")
            print(tell_manager("need", "w").payload, os.environ["THREADS"], sys.prefix)

        if __name__ == "__main__":
            worker = NowcastWorker("own")
            worker.init_cli()
            worker.run(work, lambda _: "success", lambda _: "failure")
        """,
    )
    place = f'python = "{host.python}"\ncwd = "{site.directory}/elsewhere"\nenv = {{ THREADS = 8 }}\n'
    place += 'host = "ssh://127.0.0.1"' if where == "over ssh" else ""
    async with site.running(f"""config = {{ day = 2025-01-31 }}
{host.remote()}
[[task]]
name = "w"
worker = "own"
{place}
[[task]]
name = "p"
plugin = "own:Plugin"
after = "w:success"
{place}"""):
        await start(site, "w")
        plugin, worker = await site.run_command(latest_jobs, task=None, limit=2)
    prefix = host.python.parents[1]
    assert (worker.output, plugin.output) == (f"{{'day': 2025}} 8 {prefix}\n", f"{prefix}\n")
    assert "DEBUG [own] asking" in (site.settings.state / "logs/nowcast.debug.log").read_text()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [("python", "/no/python"), ("cwd", "No such file or directory"), ("known_hosts", "host key is not in")],
)
async def test_a_job_that_cannot_start_on_its_host_says_why(site, host, wrong, cause):
    text = f'{host.remote()}[[task]]\nname = "t"\ncommand = ["./note"]\nattempts = 1\n{on(host, site)}'
    old, new = {
        "python": (host.python, "/no/python"),
        "cwd": (site.directory, "/no/directory"),
        "known_hosts": (host.known_hosts, site.write("nobody")),
    }[wrong]
    async with site.running(text.replace(str(old), str(new))):
        await start(site, "t")
    assert cause in site.seen(Kind.JOB_DEAD)[0].detail
    assert not site.notes


async def test_a_host_with_no_remote_is_reached_as_ssh_would(site, host, monkeypatch):
    monkeypatch.setenv("HOME", str(site.directory))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    site.write(
        ".ssh/config",
        f"Host localhost\nHostName 127.0.0.1\nPort {host.port}\nUser {host.user}\nIdentityFile {host.key}\n",
    )
    shutil.copy(host.known_hosts, site.directory / ".ssh")
    place = on(host, site).replace("127.0.0.1", "localhost")
    async with site.running(f'[[task]]\nname = "t"\ncommand = ["./note", "ran"]\nattempts = 1\n{place}'):
        await start(site, "t")
    assert site.notes == ["ran"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('host = "hpc"', "not a URL"),
        ('python = "python3"', "is for a worker"),
        ('host = "ssh://hpc/runs"', "use cwd"),
        ('env = { "A=B" = "" }', "env"),
    ],
)
def test_a_wrong_place_is_refused(site, line, cause):
    with pytest.raises(SettingsError, match=cause):
        site.configure(f'[[task]]\nname = "t"\ncommand = ["true"]\n{line}')
