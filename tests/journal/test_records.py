"""The rest of the contract: jobs, sets, schedules, notices, history and status, through a running pump."""

import time

import pytest

from pump import Kind
from pump.journal import outbox
from pump.journal.history import HistoryPage, HistoryPages
from pump.journal.items.admin import Selection
from pump.journal.outbox import PendingNotice
from pump.journal.workflow.job_admin import JobAdmin
from pump.service.commands.history import file_histories, replay_files
from pump.service.commands.retries import drop_items, list_items, revive_items
from pump.service.commands.status import read_status
from pump.service.commands.workflow import latest_jobs, list_sets, read_checklist, tell_manager
from pump.service.pump import runtime_of
from pump.workflow.retention import prune
from pump.workflow.schedules import Schedules
from tests.workflow.conftest import Site
from tests.workflow.support import start

SETTINGS = r"""
    FLOW
    tasks = ["each"]
    [[set]]
    name = "run"
    match = '(?P<date>\d{8})_(?P<hour>\d\d)'
    key = ["date"]
    members = { hour = "01..02" }
    [[task]]
    name = "each"
    command = ["true", "{path}"]
    [[task]]
    name = "convert"
    command = ["./note", "converted", "{date}"]
    after = ["run:complete"]
    [[task]]
    name = "fragile"
    command = ["./unless", "broken"]
    attempts = 1
    [[task]]
    name = "daily"
    command = ["./note", "good morning"]
    schedule = "0 6 * * *"
    catch_up = "2d"
"""


@pytest.fixture
async def site(tmp_path, request, settings):
    site = Site(tmp_path)
    head = f'    journal = "{request.getfixturevalue("database").url}"' if settings.journal else ""
    site.configure(head + SETTINGS)
    return site


async def test_a_set_outlasts_a_restart_and_starts_what_follows_it_once(site):
    async with site.running():
        await site.deliver("20250131_01")
        await site.sees(Kind.DELIVERED)
    [view] = await site.run_command(list_sets)
    assert (view.state, view.missing) == ("open", ["02"])
    async with site.running():
        await site.deliver("20250131_02")
        await site.sees(Kind.DELIVERED, 2)
        await site.run_command(replay_files, text="_02", flow=None, several=False)
        await site.sees(Kind.DELIVERED, 3)
        await site.idle()
    assert site.notes == ["converted 20250131"]
    [story] = await site.run_command(file_histories, text="_01", flow=None, limit=10)
    assert story.outcome == "delivered"
    status = await site.run_command(read_status)
    assert (status.running, status.sets, status.flows["feed"].delivered) == (False, [], 3)


async def test_a_dead_job_is_listed_revived_dropped_and_forgotten(site):
    site.write("broken")
    async with site.running() as pump:
        await start(site, "fragile")
        counts = await JobAdmin(runtime_of(pump).context.journal.database).counts()
        assert counts == {"fragile": {"waiting": 0, "running": 0, "dead": 1}}
        [listed] = await site.run_command(list_items, selection=Selection(text="fragile"), limit=10)
        assert await site.run_command(revive_items, selection=Selection(ids=(listed.id,))) == 1
        await site.sees(Kind.JOB_DEAD, 2)
        assert await site.run_command(drop_items, selection=Selection(state="dead")) == 1
        assert [job.state for job in await site.run_command(latest_jobs, task="fragile", limit=10)] == [
            "dropped"
        ]
        await prune(runtime_of(pump).workflow.chain, time.time() + 1e9)
        assert await site.run_command(latest_jobs, task=None, limit=10) == []


async def test_a_schedules_time_is_taken_by_only_one_of_those_that_keep_it(site):
    async with site.running() as pump:
        keepers = [Schedules(runtime_of(pump).workflow.chain) for _ in range(2)]
        for now in (time.time(), time.time() + 86_400):
            for keeper in keepers:
                await keeper.tick(now)
                await site.idle()
    assert site.notes == ["good morning"]


async def test_the_checklist_merges_tables(site):
    for payload in ({"a": 1, "b": "\0"}, {"a": 2}):
        await site.run_command(tell_manager, job=0, section="rivers", message="success", payload=payload)
    assert await site.run_command(read_checklist) == {"rivers": {"a": 2, "b": "\0"}}


async def test_an_incident_has_one_notice_and_a_notice_one_sender_at_a_time(journal):
    notice, run = PendingNotice(b"incident", b"channel", b"text", 0, 100.0), journal.database.run

    def take(now):
        return run(lambda t: outbox.take(t, now, now + 10, 8))

    await run(lambda t: outbox.add(t, [notice, notice], 1.0))
    assert [await take(1.0), await take(2.0), await take(11.0)] == [[notice], [], [notice]]
    await run(lambda t: outbox.defer(t, notice, None))
    await run(lambda t: outbox.add(t, [notice], 99.0))
    assert await run(outbox.next_due) is None
    await run(lambda t: outbox.add(t, [notice], 101.0))
    assert await take(101.0) == [notice]


async def test_history_is_found_by_item_and_trimmed_from_its_old_end(journal):
    pages, now = HistoryPages(journal.database), time.time_ns()
    written = [HistoryPage("shelf", now + n, 10 * n, 10 * n + 9, 100, b"\0") for n in range(4)]
    await pages.add(written)
    await pages.add(written)
    assert [some async for some in pages.newest_first("shelf", [15])] == [[written[1]]]
    await pages.trim("shelf", oldest=0, size=200)
    assert [some async for some in pages.newest_first("shelf")] == [written[:1:-1]]
