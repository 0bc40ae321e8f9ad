"""A record that cannot be decoded stops nothing else, and is shown with the reason."""

# ruff: noqa: F811

import zlib

import pytest

from pump import Kind
from pump.journal import open_journal
from pump.journal.items.admin import Selection
from pump.service.commands.history import file_histories
from pump.service.commands.retries import drop_items, list_items, revive_items
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, start_task
from pump.service.pump import runtime_of
from tests.notify.test_notices import hook  # noqa: F401
from tests.support.waiting import eventually_async
from tests.workflow.conftest import site  # noqa: F401
from tests.workflow.support import start

JUNK = b"\xc1 not MessagePack"
REASON = "cannot be decoded"
PAIR = """
FLOW
[[set]]
name = "pair"
match = '(?P<day>\\d)(?P<part>a|b)$'
key = "day"
members = { part = ["a", "b"] }
"""


async def execute(site, sql, *parameters):
    """Run a statement in the journal of a pump that is stopped."""
    async with open_journal(site.settings) as journal:
        return await journal.database.run(lambda transaction: transaction.execute(sql, parameters))


async def test_a_damaged_job_is_dead_and_the_others_run(site):
    site.configure('task = { name = "one", command = ["./note", "{date}"] }')
    for date in ("20250101", "20250102"):
        await site.run_command(start_task, name="one", key={"date": date}, files=[], alone=False, again=False)
    await execute(site, "UPDATE jobs SET record = ? WHERE subject = 'date=20250101'", JUNK)
    async with site.running():
        await site.idle()
        [listed] = await site.run_command(list_items, selection=Selection(), limit=10)
    assert site.notes == ["20250102"]
    assert (listed.state, listed.url, REASON in listed.error) == ("dead", "date=20250101", True)


async def test_a_damaged_set_is_shown_and_then_mended_or_expired_while_others_complete(site):
    async with site.running(PAIR):
        await site.deliver("1a", "2a")
        await site.sees(Kind.DELIVERED, 2)
    await execute(site, "UPDATE sets SET key = ?", JUNK)
    assert [REASON in view.error for view in await site.run_command(list_sets)] == [True, True]
    async with site.running() as pump:
        await site.deliver("1b", "3a", "3b")
        assert {event.subject for event in await site.sees(Kind.SET_COMPLETE, 2)} == {"day=1", "day=3"}
        await runtime_of(pump).workflow.chain.commit(
            lambda t: t.execute("UPDATE sets SET deadline = 1 WHERE state = 'open'")
        )
        [expired] = await site.sees(Kind.SET_EXPIRED)
    assert REASON in expired.detail


async def test_a_damaged_outcome_is_reported_once_and_other_keys_still_join(site, hook):
    async with site.running(f"""
        notices = {{ webhook = "{hook.url}" }}
        task = [
            {{ name = "a", command = ["true", "{{date}}"] }},
            {{ name = "b", command = ["true", "{{date}}"] }},
            {{ name = "both", command = ["./note", "{{date}}"], after = ["a:success", "b:success"] }},
        ]
    """) as pump:
        await start(site, "a", date="20250101")
        await runtime_of(pump).workflow.chain.commit(
            lambda t: t.execute("UPDATE outcomes SET fields = ?", [JUNK])
        )
        for name, date in (("a", "20250102"), ("b", "20250102"), ("b", "20250101")):
            await start(site, name, date=date)
    assert site.notes == ["20250102"]
    [post] = hook.posts
    assert '"a:success" is lost' in post["detail"] and REASON in post["detail"]


async def test_a_damaged_notice_is_replaced_by_an_alarm(site, hook):
    hook.status = 503
    task = 'task = { name = "one", command = ["false"], attempts = 1 }'
    async with site.running(f'notices = {{ webhook = "{hook.url}" }}\n{task}'):
        await start(site, "one")
    await execute(site, "UPDATE notices SET record = ?, due = 0", JUNK)
    hook.status = 200
    async with site.running():
        await start(site, "one", date="20250202")
        await eventually_async(lambda: len(hook.posts) == 2)
    assert sorted((post["kind"], REASON in post["detail"]) for post in hook.posts) == [
        ("alarm", True),
        ("job_dead", False),
    ]


@pytest.mark.parametrize("page", [JUNK, zlib.compress(JUNK + b"1a")], ids=["not deflated", "not events"])
async def test_damaged_history_and_counters_hide_no_other_story(site, page):
    async with site.running("FLOW"):
        await site.deliver("1a")
        await site.sees(Kind.DELIVERED)
    await execute(site, "UPDATE history SET events = ?", page)
    await execute(site, "UPDATE notes SET value = ?", JUNK)
    async with site.running():
        await site.deliver("more/1a")
        await site.sees(Kind.DELIVERED, 2)
        damaged, whole = await site.run_command(file_histories, text="1a", flow="feed", limit=10)
    assert (REASON in damaged.events[0].text, whole.outcome) == (True, "delivered")


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_a_damaged_item_can_be_listed_hurried_and_dropped(site, request, engine):
    top = f'journal = "{request.getfixturevalue("database").url}"' if engine == "postgresql" else ""
    async with site.running(top + PAIR) as pump:
        await site.deliver("1a")
        await pump.announce(*((site.origin / name).as_uri() for name in ("1b", "2b")))
        await site.sees(Kind.RETRY, 2)
        await site.sees(Kind.DELIVERED)
    await execute(site, "UPDATE items SET record = ? WHERE subject LIKE ?", JUNK, "%/1b")
    damaged, sound = await site.run_command(list_items, selection=Selection(), limit=10)
    assert (REASON in damaged.error, REASON in sound.error) == (True, False)
    status = await site.run_command(read_status)
    assert (status.flows["feed"].waiting, len(status.sets)) == (2, 1)
    assert await site.run_command(revive_items, selection=Selection()) == 2
    assert await site.run_command(drop_items, selection=Selection(ids=(damaged.id,))) == 1
    assert await execute(site, "SELECT item FROM routes") == [(sound.id,)]
    async with site.running():
        [verdict] = await site.deliver("1b")
        assert verdict.kind is Kind.ACCEPTED
        await site.sees(Kind.SET_COMPLETE)
