"""What every engine's journal must do."""

import asyncio
import hashlib
import random

import pytest

from pump import Kind, Pump, PumpError
from pump.item import LOCAL
from pump.journal import open_journal
from pump.journal.items.admin import Selection
from pump.journal.items.claims import ClaimEnd
from pump.journal.items.store import prune
from pump.journal.migrations import FORMAT
from pump.routing.versions import LockResult
from tests.journal.conftest import NOW, ORIGIN, Desk

OTHER = "https://two"


async def test_an_item_has_one_claimant_at_a_time_and_leaves_when_it_is_done(desk):
    assert await desk.admit() is Kind.ACCEPTED
    [item] = await desk.claim()
    assert (item.url, item.location) == ("https://one/x", "/data/x")
    assert await desk.claim() == []
    assert await desk.items.count() == 1
    assert await desk.end(item) is ClaimEnd.FINISH
    assert await desk.items.count() == 0
    assert await desk.items.next_due() == {}


async def test_a_former_claimant_can_change_nothing(desk):
    await desk.admit()
    [former] = await desk.claim()
    await desk.items.release_all()
    [present] = await desk.claim()
    assert (await desk.hold(former)).result is LockResult.LOST
    assert not await desk.items.advance(former, NOW)
    assert await desk.end(former) is ClaimEnd.LOST
    assert await desk.end(present) is ClaimEnd.FINISH


async def test_a_retry_waits_until_it_is_due_and_keeps_its_progress(desk):
    await desk.admit()
    [item] = await desk.claim()
    desk.land(item)
    item.done.add("after_work Loader")
    await desk.end(item, ClaimEnd.RETRY, wait=10)
    assert await desk.items.next_due() == {LOCAL: NOW + 10}
    assert await desk.claim(LOCAL) == []
    desk.now += 10
    [again] = await desk.claim(LOCAL)
    assert (again.done, again.attempts, again.url) == (item.done, 1, item.url)


async def test_fresh_items_go_before_retried_ones_but_for_a_share(desk):
    for number in range(6):
        await desk.admit(f"old{number}")
    for item in await desk.claim():
        await desk.end(item, ClaimEnd.RETRY, wait=0)
    for number in range(6):
        await desk.admit(f"new{number}")
    fresh, retried = await desk.items.claim(ORIGIN, NOW, limit=4, retries=4, first=1)
    assert [item.rel_path for item in fresh + retried] == ["new0", "new1", "new2", "old0"]


async def test_a_duplicate_gives_its_url_as_a_fallback(desk):
    await desk.admit()
    [item] = await desk.claim()
    assert await desk.admit(origin=OTHER) is Kind.DUPLICATE
    assert await desk.claim(OTHER) == []
    await desk.end(item, ClaimEnd.RETRY)
    [again] = await desk.claim(OTHER)
    assert (again.id, again.url) == (item.id, "https://two/x")


async def test_a_duplicate_with_inline_content_adds_no_route_that_would_skip_the_backoff(desk):
    await desk.admit()
    assert await desk.admit(inline=True) is Kind.DUPLICATE
    assert await desk.claim(LOCAL) == []


async def test_a_forbidden_url_does_not_kill_an_item_that_has_another(desk):
    await desk.admit()
    await desk.admit(origin=OTHER)
    assert await desk.end((await desk.claim())[0], ClaimEnd.DEAD, link_at_fault=True) is ClaimEnd.RETRY
    assert await desk.end((await desk.claim(OTHER))[0], ClaimEnd.DEAD, link_at_fault=True) is ClaimEnd.DEAD


async def test_a_duplicate_revives_a_dead_item(desk, journal):
    await desk.admit()
    await desk.end((await desk.claim())[0], ClaimEnd.DEAD)
    assert await journal.admin.counts() == {"f": (0, 1)}
    assert await desk.claim() == []
    await desk.admit()
    assert len(await desk.claim()) == 1


@pytest.mark.parametrize("end", [ClaimEnd.RETRY, ClaimEnd.DEAD])
async def test_a_newer_version_supersedes_only_once_it_has_landed(desk, end):
    await desk.admit(content="a", published=1)
    await desk.end((await desk.claim())[0], end)
    await desk.admit(content="b", published=2)
    [newer] = await desk.claim()
    await desk.end(newer, ClaimEnd.RETRY, wait=0)
    assert await desk.claim(LOCAL) == []
    [newer] = await desk.claim()
    desk.land(newer)
    await desk.end(newer)
    [older] = await desk.claim(LOCAL)
    assert older.superseded


async def test_an_item_holds_its_path_until_its_claim_ends(desk):
    await desk.admit(content="a", published=1)
    await desk.admit(content="b", published=2)
    first, second = await desk.claim()
    assert [grant.result for grant in await desk.items.lock_paths([first, second], NOW)] == [
        LockResult.GRANTED,
        LockResult.BUSY,
    ]
    desk.land(first)
    await desk.end(first, ClaimEnd.RETRY)
    assert await desk.hold(second) == (LockResult.GRANTED, None)


async def test_whoever_follows_a_claim_that_was_cut_short_deletes_its_temporary_file(desk):
    await desk.admit(content="a", published=1)
    [paused] = await desk.claim()
    await desk.hold(paused)
    await desk.items.release_all()
    await desk.admit(content="b", published=2, origin=OTHER)
    assert (await desk.hold((await desk.claim(OTHER))[0])).evicts == (paused.id, paused.claim)


async def test_finished_versions_are_forgotten_and_unfinished_ones_are_not(journal):
    desk = Desk(journal, remember=100)
    await desk.admit("finished")
    await desk.end((await desk.claim())[0])
    await desk.admit("waiting")
    desk.now += 101
    await prune(journal.database, desk.now)
    assert await journal.database.read(lambda t: t.execute("SELECT count(*) FROM versions")) == [(1,)]
    assert [await desk.admit("finished"), await desk.admit("waiting")] == [Kind.ACCEPTED, Kind.DUPLICATE]


async def test_an_operator_lists_revives_and_drops(desk, journal):
    for path in ("it's 100%", "b"):
        await desk.admit(path)
    for item in await desk.claim():
        await desk.end(item, ClaimEnd.DEAD)
    [listed] = await journal.admin.find(Selection(text="it's 100%"), 10)
    assert (listed.state, listed.error, listed.path) == ("dead", "it failed", "/data/it's 100%")
    assert await journal.admin.revive(Selection(ids=(listed.id,)), NOW) == 1
    dropped = []
    assert await journal.admin.drop(Selection(state="dead"), dropped.append) == 1
    assert [item.rel_path for item in dropped + await desk.claim()] == ["b", "it's 100%"]
    assert await desk.admit("b") is Kind.ACCEPTED


async def test_all_outlasts_a_restart(settings):
    async with open_journal(settings) as journal:
        identity = journal.id
        await Desk(journal).admit()
        await journal.store("book").write({"ke\0pt": b"\0", "erased": b"1", "é" * 4000: b"2"})
        await journal.store("book").write({"erased": None})
    async with open_journal(settings) as journal:
        assert journal.id == identity
        assert len(await Desk(journal).claim()) == 1
        assert await journal.store("book").read() == {"ke\0pt": b"\0", "é" * 4000: b"2"}
        assert await journal.store("other").read() == {}


async def test_a_journal_from_a_newer_release_is_refused_by_name_and_left_as_it_is(settings, request):
    def contents():
        if settings.journal is None:
            return (settings.state / "journal.sqlite").read_bytes()
        database = request.getfixturevalue("database")
        tables = database.query("SELECT tablename FROM pg_tables WHERE schemaname = 'pump'")
        return {table: database.query(f"SELECT xmin::text, * FROM pump.{table}") for (table,) in tables}

    async with open_journal(settings) as journal:
        await Desk(journal).admit()
        await journal.database.run(lambda t: t.execute("UPDATE journal SET format = 99"))
    before = contents()
    with pytest.raises(PumpError, match=f"format 99, from a newer release.*reads format {FORMAT}"):
        await Pump(settings).run()
    assert contents() == before


async def test_a_failed_transaction_leaves_nothing_and_spares_its_group(journal):
    def fail(transaction):
        transaction.execute(
            "INSERT INTO notes (book, key, name, value) VALUES ('book', ?, ?, ?)", (b"k", b"half", b"v")
        )
        raise ZeroDivisionError

    results = await asyncio.gather(
        journal.database.run(fail), journal.store("book").write({"whole": b"v"}), return_exceptions=True
    )
    assert isinstance(results[0], ZeroDivisionError)
    assert await journal.store("book").read() == {"whole": b"v"}


@pytest.mark.parametrize("seed", range(4))
async def test_the_newest_version_ends_on_disk_under_any_order_of_arrival_and_failure(journal, seed):
    chance = random.Random(seed)
    for round_ in range(8):
        desk = Desk(journal, name=f"f{round_}", directory=f"/data/{round_}")
        versions = [(chance.choice("abc"), float(published)) for published in range(1, 7)]
        arrivals = chance.sample(versions * 2, k=12)
        landings = await _run_with_faults(desk, arrivals, chance)
        assert landings[-1].announcement.checksum.digest == hashlib.md5(versions[-1][0].encode()).digest()
        times = [item.announcement.published for item in landings]
        assert times == sorted(times)


async def _run_with_faults(desk, arrivals, chance):
    """Interleave arrivals, claims, landings, failures and crashes until nothing is left."""
    landings, claimed, holding = [], [], set()
    while arrivals or await desk.items.count():
        desk.now += 1
        action = chance.choices(["arrive", "claim", "proceed", "fail", "crash"], [3, 3, 8, 1, 0.5])[0]
        if action == "arrive" and arrivals:
            await desk.admit("x", *arrivals.pop(), origin=chance.choice([ORIGIN, OTHER]))
        elif action == "claim":
            claimed += await desk.claim(chance.choice([ORIGIN, OTHER, LOCAL]), limit=2)
        elif action == "crash":
            await desk.items.release_all()
            claimed = []
        elif action in ("proceed", "fail") and claimed:
            item = chance.choice(claimed)
            if end := ClaimEnd.RETRY if action == "fail" else await _proceed(desk, item, holding, landings):
                await desk.end(item, end, wait=1)
                claimed.remove(item)
    return landings


async def _proceed(desk, item, holding, landings):
    if item not in holding:
        answer = (await desk.hold(item)).result
        holding |= {item} if answer is LockResult.GRANTED else set()
        return {LockResult.SUPERSEDED: ClaimEnd.FINISH, LockResult.BLOCKED: ClaimEnd.RETRY}.get(answer)
    if item.landed:
        return ClaimEnd.FINISH
    desk.land(item)
    landings.append(item)
    return None
