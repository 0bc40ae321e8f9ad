"""`after` and `schedule`."""

import asyncio
from datetime import UTC, datetime

import pytest

from pump import Kind
from pump.journal import open_journal
from pump.journal.items.admin import Selection
from pump.journal.workflow.job_admin import JobAdmin
from pump.service.commands.retries import drop_items, revive_items
from pump.workflow.graph import TaskGraph
from pump.workflow.schedules import Schedules
from tests.workflow.support import start

JOIN = """
    [[task]]
    name = "weather"
    command = ["true"]
    key = ["date", "run"]
    [[task]]
    name = "runoff"
    command = ["./river", "{river}"]
    for_each = { river = ["fraser", "skagit", "nass"] }
    attempts = 1
    [[task]]
    name = "model"
    command = ["./note", "model", "{date}", "{run}"]
    after = ["weather:success", "runoff:success"]
    [[task]]
    name = "rescue"
    command = ["./note", "rescue", "{date}"]
    after = "runoff:crash"
"""
RIVER = 'if [ -e "dry-$1" ]; then kill -9 $$; fi'


async def test_a_join_is_by_key_survives_a_restart_and_fires_once(site):
    site.program("river", RIVER)
    async with site.running(JOIN):
        await start(site, "weather", date="20250101", run="00")
        await start(site, "weather", date="20250102", run="00")
    async with site.running():
        await start(site, "runoff", date="2025-01-01")
        await start(site, "weather", date="20250101", run="12")
        await start(site, "runoff", date="20250101")
    assert [note.replace("-", "") for note in site.notes] == ["model 20250101 00", "model 20250101 12"]


async def test_a_join_fires_again_when_all_of_it_has_happened_anew(site):
    site.program("river", RIVER)
    async with site.running(JOIN):
        for _ in range(2):
            await start(site, "weather", date="20250101", run="00")
            await start(site, "runoff", date="20250101")
    assert site.notes == ["model 20250101 00"] * 2


async def test_after_waits_for_every_job_and_never_takes_a_crash_for_success(site):
    site.program("river", RIVER)
    async with site.running(JOIN):
        await start(site, "runoff", date="20250101")
        dry = site.write("dry-skagit")
        await start(site, "runoff", date="20250101")  # and its earlier success no longer counts
        await start(site, "weather", date="20250101", run="00")
        assert site.notes == ["rescue 20250101"]
        dry.unlink()
        await site.run_command(revive_items, selection=Selection())
        await site.idle()
    assert site.notes[1:] == ["model 20250101 00"]


async def test_dropping_a_dead_job_does_not_make_its_run_a_success(site):
    site.program("river", RIVER)
    dry = [site.write("dry-skagit"), site.write("dry-nass")]
    async with site.running(JOIN):
        await start(site, "weather", date="20250101", run="00")
        await start(site, "runoff", date="20250101")
        await site.run_command(drop_items, selection=Selection(text="nass"))
        dry[0].unlink()
        assert await site.run_command(revive_items, selection=Selection()) == 1
        await site.idle()
    assert site.notes == ["rescue 20250101"]


async def test_a_scan_after_an_outcome_takes_only_the_files_of_its_key(site):
    for name in ("20250101.a", "20250101.b", "20250102.a"):
        site.write(f"base/{name}")
    async with site.running("""
        [[task]]
        name = "one"
        command = ["true"]
        [[task]]
        name = "two"
        command = ["./note", "{name}"]
        base_path = "base"
        match = '(?P<date>\\d{8})'
        after = "one:success"
        [[task]]
        name = "three"
        command = ["./note", "then"]
        after = "two:success"
    """):
        await start(site, "one", date="20250101")
    assert (sorted(site.notes[:2]), site.notes[2:]) == (["20250101.a", "20250101.b"], ["then"])


async def test_a_schedule_starts_a_task_with_the_date(site):
    before = f"{datetime.now(UTC):%Y%m%d}"
    async with site.running(
        '[[task]]\nname = "one"\ncommand = ["./note", "{date}"]\nschedule = "* * * * * *"'
    ):
        await site.sees(Kind.JOB_DONE)
    assert site.notes[0] in (before, f"{datetime.now(UTC):%Y%m%d}")


def at(day, hour):
    return datetime(2025, 1, day, hour, 30, tzinfo=UTC).timestamp()


async def subjects_after(settings, *times):
    """Each time is a new pump's."""
    async with open_journal(settings) as journal:
        for now in times:
            await Schedules(TaskGraph(settings, journal.database)).tick(now)
        return [job.subject for job in reversed(await JobAdmin(journal.database).latest(None, 99))]


async def test_missed_times_are_made_up_for_once_for_each_key_within_catch_up(site):
    settings = site.configure(
        '[[task]]\nname = "one"\ncommand = ["true"]\nschedule = "0 * * * *"\ncatch_up = "2d"'
    )
    assert await subjects_after(settings, at(1, 5)) == []
    assert await subjects_after(settings, at(9, 5), at(9, 5)) == [f"date=2025010{day}" for day in (7, 8, 9)]


async def test_a_schedule_fires_once_though_two_pumps_see_it_due(site):
    settings = site.configure("""
        [[task]]
        name = "one"
        command = ["true"]
        schedule = "0 * * * *"
    """)
    async with open_journal(settings) as journal:
        pumps = [Schedules(TaskGraph(settings, journal.database)) for _ in range(2)]
        await pumps[0].tick(at(1, 5))
        await asyncio.gather(*(pump.tick(at(1, 6)) for pump in pumps))
        await JobAdmin(journal.database).drop(Selection(), at(1, 6))  # so that it does not hold back another
        for pump in pumps:
            await pump.tick(at(1, 6))
        assert len(await JobAdmin(journal.database).latest(None, 9)) == 1


async def test_a_schedule_does_not_pile_runs_on_one_that_is_unfinished(site):
    settings = site.configure("""
        [[task]]
        name = "one"
        command = ["true"]
        schedule = "0 * * * *"
        key = ["date", "hour"]
        timezone = "America/Vancouver"
    """)
    assert await subjects_after(settings, at(2, 5), at(2, 6), at(2, 7)) == ["date=20250101 hour=22"]


async def test_a_run_with_max_messages_finishes_what_follows(site):
    async with site.running("""
        FLOW
        max_messages = 1
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["true"]
        match = '(?P<station>\\w+)\\.txt'
        [[task]]
        name = "two"
        command = ["./note", "{station}"]
        after = "one:success"
    """) as pump:
        await site.deliver("cyvr.txt")
        await pump._task
    assert site.notes == ["cyvr"]
    assert pump.left == 0


@pytest.mark.parametrize("attempts", [1, 100])
async def test_a_run_with_max_messages_counts_a_failed_job_as_left_and_the_next_run_does_not(site, attempts):
    text = """
        FLOW
        max_messages = 1
        tasks = ["one"]
        [[task]]
        name = "one"
        command = ["true"]
        match = 'txt'
        [[task]]
        name = "two"
        command = ["./fail"]
        after = "one:success"
    """
    async with site.running(f"{text}attempts = {attempts}") as pump:
        await site.deliver("a.txt")
        await pump._task
    assert pump.left == 1
    async with site.running(f"{text}active = false") as pump:
        await site.deliver("b.dat")
        await pump._task
    assert pump.left == 0


async def test_a_drain_exits_1_while_a_job_waits_for_a_retry(site):
    async with site.running('[[task]]\nname = "one"\ncommand = ["./fail"]\nattempts = 100'):
        await start(site, "one")
    done = await asyncio.to_thread(site.command, "run", "--drain")
    assert (done.returncode, "could not be finished: 1" in done.stderr) == (1, True)
