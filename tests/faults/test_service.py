"""A part of the service that dies, raises or freezes is never left to hold up the rest in silence."""

# ruff: noqa: F811

import asyncio
import os
import re
import resource
import signal
import sys

import psutil
import pytest

from pump import Kind
from pump.background import running
from pump.errors import UnavailableError
from pump.service.supervisor import Supervisor
from tests.flow.conftest import world  # noqa: F401
from tests.support.process import PumpProcess
from tests.support.waiting import TIMEOUT, eventually_async
from tests.workflow.conftest import site  # noqa: F401


async def die(*_):
    raise LookupError("a bug")


async def test_a_background_task_that_dies_ends_its_block_with_its_own_error():
    with pytest.raises(LookupError, match="a bug"):
        async with asyncio.timeout(TIMEOUT) as limit, running(die(), "doomed"):
            await asyncio.Event().wait()
    assert not limit.expired()
    with pytest.raises(ZeroDivisionError):
        async with running(asyncio.Event().wait(), "sound") as task:
            raise ZeroDivisionError
    assert task.cancelled()


@pytest.mark.parametrize(
    "part",
    [
        "pump.service.runtime.Runtime.prune",
        "pump.service.runtime.Runtime._stop_when_done",
        "pump.hooks.manager.HookManager._housekeeping",
        "pump.flow.breaker.CircuitBreaker.run",
    ],
)
async def test_a_background_task_that_dies_stops_the_service(world, monkeypatch, part):
    class Hook:
        def after_work(self, item):
            pass

    monkeypatch.setattr(part, die)
    before = asyncio.all_tasks()
    with pytest.raises(LookupError, match="a bug"):
        async with asyncio.timeout(TIMEOUT) as limit:
            await world.pump(Hook(), publish=world.output).run()
    assert not limit.expired()
    assert asyncio.all_tasks() == before


async def test_a_listener_that_raises_stops_no_flow_and_fails_no_item(world, caplog):
    def broken(event):
        raise ValueError("a bug in the application")

    pump, later = world.pump(), []
    with pump.events.listening(broken), pump.events.listening(later.append):
        async with pump:
            for number in range(5):
                world.post(f"file{number}")
            await world.until(count=5)
    assert not world.of_kind(Kind.RETRY)
    assert later == world.events
    assert caplog.text.count("ValueError: a bug in the application") == 2  # its 1st and 10th failure


async def test_drain_returns_when_all_is_delivered(world):
    for number in range(30):
        world.post(f"file{number}")
    async with world.pump(batch=3) as pump:
        await pump.drain()
        assert len(world.of_kind(Kind.DELIVERED)) == 30


@pytest.mark.parametrize("caller", ["on_start", "async hook", "plain hook", "files"])
async def test_drain_does_not_wait_for_its_own_caller(world, caller):
    loop = asyncio.get_running_loop()

    class Hook:
        async def on_start(self):
            if caller == "on_start":
                await pump.drain()

        async def after_accept(self, item):
            if caller == "async hook":
                await pump.drain()

        def after_work(self, item):
            if caller == "plain hook":
                asyncio.run_coroutine_threadsafe(pump.drain(), loop).result()

    world.post("a")
    pump = world.pump(Hook(), files=True) if caller == "files" else world.pump(Hook())
    async with asyncio.timeout(TIMEOUT):
        if caller == "files":
            async with pump:
                async for _ in pump.files():
                    await pump.drain()
        else:
            await pump.run()
    assert (len(world.of_kind(Kind.DELIVERED)), world.of_kind(Kind.RETRY)) == (1, [])


def test_pump_run_raises_its_limit_of_open_files(tmp_path):
    settings = 'flow = { name = "f", download = false, source = { url = "memory://in" } }'
    with PumpProcess(tmp_path, settings, wrapper=["prlimit", "--nofile=256:900"]) as pump:
        pump.wait_for_log("connected")
        assert resource.prlimit(pump.pid, resource.RLIMIT_NOFILE) == (900, 900)


@pytest.mark.parametrize("freeze", ["SIGSTOP", "a blocked loop"])
async def test_the_supervisor_restarts_a_frozen_instance_and_no_other(
    site, database, monkeypatch, caplog, freeze
):
    monkeypatch.setattr("pump.service.heartbeat.MOST_MISSED", 5)
    caplog.set_level("INFO", "pump")
    site.write(
        "plugins/blocking.py",
        f"""
        import os, time

        class Hook:
            async def on_housekeeping(self):
                if os.path.exists(f"{site.directory}/block-{{os.getpid()}}"):
                    time.sleep(600)
        """,
    )
    top = f'journal = "{database.url}"\ninstances = 2\nplugins = "plugins"\nhousekeeping = "100ms"'
    settings = site.configure(f'{top}\nFLOW\nhooks = ["blocking:Hook"]')
    command = [sys.executable, "-m", "pump", "run", str(site.file)]
    supervisor = Supervisor(settings, command, lambda _: None, drain=False)

    def processes(instance):
        return [int(pid) for pid in re.findall(rf"instance {instance} is process (\d+)", caplog.text)]

    async def all_answer():
        return all((await supervisor.group.shares()).values())

    async with running(supervisor.run(), "supervisor"):
        await eventually_async(all_answer)
        [frozen] = processes(1)
        if freeze == "SIGSTOP":
            os.kill(frozen, signal.SIGSTOP)
        else:
            site.write(f"block-{frozen}")
        await eventually_async(lambda: len(processes(1)) == 2)
        await eventually_async(all_answer)
    assert "instance 1 is frozen" in caplog.text
    assert (psutil.pid_exists(frozen), len(processes(2))) == (False, 1)


async def test_a_pump_goes_on_while_every_read_of_the_journal_fails(world, monkeypatch):
    failures = []

    async def away(self, work):
        failures.append(work)
        raise UnavailableError("connection refused")

    monkeypatch.setattr("pump.journal.database.Database.read", away)
    monkeypatch.setattr("pump.monitor.monitor.ASK_INTERVAL", 0.02)
    top = {"task": {"name": "t", "command": ["true"]}, "housekeeping": 0.05}
    async with world.pump(tasks=["t"], top=top) as pump:
        world.post("a")
        await pump.announce((world.feed.directory / world.feed.write("b", b"b").rel_path).as_uri())
        await world.until(count=2)
        await eventually_async(lambda: len(failures) > 10)
    assert len(world.of_kind(Kind.DELIVERED)) == 2
