"""A command that waits while no pump runs stands in for one, and hands over when the service starts."""

import asyncio
import contextlib
import subprocess
import sys
from datetime import date

import pytest

from pump import Pump
from pump.errors import InUseError, PumpError
from pump.service.commands.steering import begin_drain
from pump.service.commands.workflow import start_task
from pump.service.fetch.runs import fetch_through
from pump.service.fetch.tally import Tally
from pump.service.fetch.urls import check_urls
from pump.service.stand_in import handover
from pump.service.stand_in.backfill import Backfill
from pump.service.stand_in.manual_jobs import wait_for_chain
from pump.service.stand_in.waiter import Waiter, whole_pump
from tests.support.waiting import eventually, eventually_async
from tests.workflow.conftest import Site
from tests.workflow.support import task

# It notes "twice" if another is at work.
MODEL = """
exec 9>>model.lock; flock -n 9 || echo twice >> notes
echo start >> notes; while [ ! -e open ]; do sleep 0.02 9>&-; done; echo end >> notes
"""
SETTINGS = 'FLOW\ntasks = ["model"]' + task("model", 'command = ["./model"]')
SETTINGS += task("daily", 'command = ["./model"]') + task("quick", 'command = ["./note", "quick"]')


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("pump.workflow.runner.STOP_TIMEOUT", 0.01)
    site = Site(tmp_path)
    site.program("model", MODEL)
    site.configure(SETTINGS)
    return site


async def task_run(site, name="daily"):
    key = {"date": "20250131"}
    root = await site.run_command(start_task, name=name, key=key, files=[], alone=False, again=False)
    await wait_for_chain(site.settings, root)


async def backfill(site, name="daily"):
    waiter, day = Waiter(site.settings), date(2025, 1, 31)
    async with waiter.standing_in(whole_pump):
        await Backfill(site.settings, name, day, day).run(waiter.ask, print)


async def fetch(site):
    tally = Tally(check_urls([("URL", site.write("origin/a", "x").as_uri())]))
    await fetch_through(site.settings, "feed", tally, lambda _: None)
    assert (tally.fetched, tally.failures) == (1, {})


@pytest.mark.parametrize("command", [task_run, backfill, fetch])
async def test_a_command_hands_over_to_a_service_and_waits_on(site, command):
    waiting = asyncio.create_task(command(site))
    await eventually_async(lambda: site.notes)
    async with site.running():
        await eventually_async(lambda: len(site.notes) == 2)
        assert not waiting.done()
        site.write("open")
        await waiting
    assert site.notes == ["start", "start", "end"]


@pytest.mark.parametrize("second", [task_run, backfill])
async def test_a_second_command_stands_in_when_the_first_has_ended(site, second, caplog):
    first = asyncio.create_task(task_run(site))
    await eventually_async(lambda: site.notes)
    other = asyncio.create_task(second(site, "quick"))
    await eventually_async(lambda: "another command stands in" in caplog.text)
    site.write("open")
    await asyncio.gather(first, other)
    assert site.notes == ["start", "end", "quick"]


async def test_a_stand_in_is_not_drained_under_its_command(site):
    waiting = asyncio.create_task(backfill(site))
    await eventually_async(lambda: site.notes)
    with pytest.raises(PumpError, match="a command stands in"):
        await site.run_command(begin_drain)
    site.write("open")
    await waiting
    assert site.notes == ["start", "end"]


async def test_max_messages_does_not_stop_a_stand_in_under_its_command(site):
    for day in 29, 30, 31:
        site.write(f"origin/202501{day}", "x")
    source = '[[flow.source]]\nschedule = "0 0 * * *"\nurl = "file://ORIGIN/{time:%Y%m%d}"'
    site.configure(f'[[flow]]\nname = "days"\ndirectory = "days"\nmax_messages = 1\n{source}')
    waiter, lines = Waiter(site.settings), []
    async with asyncio.timeout(60), waiter.standing_in(whole_pump):
        await Backfill(site.settings, "days", date(2025, 1, 29), date(2025, 1, 31)).run(
            waiter.ask, lines.append
        )
    assert lines == [f"days 2025-01-{day} 00:00: done" for day in (29, 30, 31)]


async def test_a_service_does_not_give_way_to_another(site):
    async with site.running():
        with pytest.raises(InUseError, match="another pump is already running"):
            await Pump(site.settings).run()


async def test_a_command_that_does_not_let_go_is_named(site, monkeypatch):
    monkeypatch.setattr(handover, "HANDOVER_LIMIT", 0.1)
    with pytest.raises(InUseError, match="does not hand it over"):
        async with handover.standing_in(site.settings.state):
            with handover.lock_state(site.settings.state):
                await Pump(site.settings).run()


def test_the_instances_of_a_service_take_over_from_a_command(site, database):
    service = site.process(f'instances = 2\njournal = "{database.url}"\n{SETTINGS}')
    words = [sys.executable, "-m", "pump", "task", "run", str(site.file), "daily"]
    with subprocess.Popen(words) as command, contextlib.ExitStack() as stack:
        stack.callback(command.kill)
        eventually(lambda: site.notes)
        stack.enter_context(service)
        eventually(lambda: len(site.notes) == 2)
        site.write("open")
        assert command.wait(60) == 0
    assert site.notes == ["start", "start", "end"]
