import asyncio

from pump import Kind
from pump.service.commands.workflow import backfill_set, list_sets
from pump.service.pump import runtime_of
from tests.support.waiting import eventually_async

TASKS = """
    FLOW
    strip = 99
    tasks = ["crop"]
    [[task]]
    name = "crop"
    command = ["test", "!", "-e", "bad-{name}"]
    attempts = 1
"""
SET = """
    [[task]]
    name = "then"
    command = ["./note", "complete", "{date}"]
    after = "run:complete"
    [[task]]
    name = "else"
    command = ["./note", "expired", "{date}", "{missing}"]
    after = "run:expired"
    [[set]]
    name = "run"
    match = '^(?P<date>\\d{8})_(?P<field>[a-z]+)_(?P<hour>\\d\\d)$'
    key = "date"
    members = { field = ["t"], hour = "01..03" }
"""
FETCH = 'fetch_missing = "file://ORIGIN/{date}_{field}_{hour}"\n'


def names(date, *hours):
    return [f"{date}_t_{hour:02}" for hour in hours]


async def test_overlapping_cycles_complete_once_each_by_name_across_a_restart(site):
    async with site.running(TASKS + SET + 'optional = { field = "rain" }'):
        await site.deliver(*names(20250101, 1, 2, 9), *names(20250102, 3), "20250101_rain_01")
        await site.sees(Kind.DELIVERED, 5)
        await site.deliver(*names(20250101, 1), content="a newer version")
        await site.sees(Kind.DELIVERED, 6)
        views = {view.key["date"]: view for view in await site.run_command(list_sets)}
        assert (views["20250101"].missing, views["20250102"].missing) == (["t/03"], ["t/01", "t/02"])
        assert (
            list(views["20250101"].members.values()) == ["done"] * 2 + ["missing", "done"] + ["optional"] * 2
        )
    async with site.running():
        await site.deliver(*names(20250101, 3))
        await site.sees(Kind.DELIVERED, 7)
        await site.deliver(*names(20250101, 3), content="after the end")
        await site.sees(Kind.DELIVERED, 8)
        await site.idle()
    assert site.notes == ["complete 20250101"]


async def test_a_member_counts_only_when_its_tasks_are_done_and_is_not_fetched_meanwhile(site):
    site.write("bad-20250101_t_02")
    site.write("origin/20250101_t_03")
    flow = TASKS.replace("FLOW", 'FLOW\nduplicates = "keep"')
    async with site.running(flow + SET + FETCH + 'quiet = "200ms"'):
        await site.deliver(*names(20250101, 1, 2))
        await site.sees(Kind.DEAD)
        await site.sees(Kind.DELIVERED, 2)
        [view] = await site.run_command(list_sets)
    assert view.members == {"t/01": "done", "t/02": "failed", "t/03": "done"}
    assert [event.detail for event in site.seen(Kind.SET_FETCHING)] == ["1 that had no item: t/03"]


async def test_a_later_announcement_replaces_a_fetched_copy(site):
    site.write("origin/20250101_t_03", "early")
    async with site.running(TASKS + SET + FETCH + 'quiet = "100ms"'):
        await site.deliver(*names(20250101, 1, 2))
        await site.sees(Kind.DELIVERED, 3)
        await site.deliver(*names(20250101, 3), content="final", published=1000.0)
        await site.sees(Kind.DELIVERED, 4)
        await site.idle()
    assert (site.data / "20250101_t_03").read_text() == "final"
    assert site.notes == ["complete 20250101"]


async def test_a_fetched_file_that_would_not_count_is_reported(site):
    async with site.running(TASKS.replace("strip = 99", "") + SET + FETCH + 'quiet = "10ms"'):
        await site.deliver(*names(20250101, 1))
        [fetching] = await site.sees(Kind.SET_FETCHING)
    assert "2 will not count, since match does not find them where they land" in fetching.detail


async def test_a_set_expires_once_with_the_missing_names_and_may_still_complete(site):
    async with site.running(TASKS + SET + 'deadline = "100ms"'):
        await site.deliver(*names(20250101, 2))
        [expired] = await site.sees(Kind.SET_EXPIRED)
        assert expired.detail == "2 of 3 members are missing: t/01 t/03"
        await site.idle()
    async with site.running():
        await site.deliver(*names(20250101, 1, 3))
        await site.sees(Kind.SET_COMPLETE)
        await site.idle()
    assert site.notes == ["expired 20250101 t/01 t/03", "complete 20250101"]


async def test_an_expected_set_expires_though_no_file_ever_came(site):
    async with site.running(TASKS + SET + 'deadline = "100ms"\nschedule = "* * * * * *"'):
        await eventually_async(lambda: site.notes)
    assert site.notes[0].endswith("t/01 t/02 t/03")


async def test_a_member_that_came_before_the_set_was_declared_is_found(site):
    async with site.running(TASKS):
        await site.deliver(*names(20250101, 1))
        await site.sees(Kind.DELIVERED)
    async with site.running(TASKS + SET + 'quiet = "100ms"'):
        await site.deliver(*names(20250101, 2, 3))
        await site.sees(Kind.SET_COMPLETE)


async def test_a_member_that_a_task_renames_still_counts(site):
    async with site.running(
        TASKS.replace('"test", "!", "-e", "bad-{name}"', '"mv", "{path}", "{path}.x"') + SET
    ):
        await site.deliver(*names(20250101, 1, 2, 3))
        await site.sees(Kind.SET_COMPLETE)


async def test_asking_for_fewer_members_completes_a_set_at_a_reload(site):
    async with site.running(TASKS + SET) as pump:
        await site.deliver(*names(20250101, 1, 2))
        await site.sees(Kind.DELIVERED, 2)
        runtime_of(pump).workflow.reconfigure(site.configure(TASKS + SET.replace("01..03", "01..02")))
        await site.sees(Kind.SET_COMPLETE)


async def test_a_key_is_backfilled_and_shown_from_the_command_line(site):
    site.configure(TASKS + SET + FETCH)
    for name in names(20250101, 1, 2, 3):
        site.write(f"origin/{name}")
    site.write("data/20250101_t_01", "put here by hand, and so never cropped")
    asked = await asyncio.to_thread(site.command, "sets", "--backfill", "date=20250101")
    assert "when pump starts" in asked.stdout
    shown = await asyncio.to_thread(site.command, "sets")
    assert shown.stdout.splitlines()[1].split()[:4] == ["run", "date=20250101", "open", "0/3"]
    assert shown.stdout.endswith("t/01 t/02 t/03\n")
    async with site.running():
        await site.sees(Kind.SET_COMPLETE)
        assert not await site.run_command(backfill_set, name="run", key={"date": "20250101"})
    assert len(site.seen(Kind.LANDED)) == 3


async def test_a_drain_fetches_for_a_quiet_set_however_short_the_run(site):
    site.write("origin/1-b")
    async with site.running("""
        FLOW
        [[set]]
        name = "pair"
        match = '(?P<day>\\d)-(?P<part>\\w)$'
        key = "day"
        members = { part = ["a", "b"] }
        quiet = "1h"
        fetch_missing = "file://ORIGIN/{day}-{part}"
    """) as pump:
        await site.deliver("1-a")
        await site.sees(Kind.DELIVERED)
        await runtime_of(pump).workflow.chain.commit(lambda t: t.execute("UPDATE sets SET fetch_due = 1"))
        await pump.drain()
        await pump._task
    assert site.seen(Kind.SET_COMPLETE)
