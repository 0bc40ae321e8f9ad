"""Shifted dates, `when`, `ended`, `after_any`, `separate`, lists from `config`, and `deadline`."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from pump import Kind, SettingsError
from pump.events import Events
from pump.journal import open_journal
from pump.journal.workflow import checklist, jobs
from pump.journal.workflow.outcomes import Outcome
from pump.service.checks.preflight import preflight
from pump.service.commands.runs import cancel_task, list_late, skip_task
from pump.workflow.deadlines import Deadlines
from pump.workflow.graph import TaskGraph
from pump.workflow.set_tracker import SetTracker
from tests.support.waiting import eventually_async
from tests.workflow.support import start, task

WEATHER = task("weather", 'command = ["true"]', 'key = ["date", "run"]')


def day(offset=0):
    return f"{datetime.now(UTC) + timedelta(days=offset):%Y%m%d}"


async def test_a_date_is_shifted_and_formatted_from_its_run(site):
    words = '"{date[-1d]}", "{date[+1d]:%Y-%m-%d}", "{date[-7h]:%d/%H}", "{date}", "{date:>9}"'
    async with site.running(task("a", f'command = ["./note", {words}]', 'key = ["date", "run"]')):
        await start(site, "a", date="20240301", run="06")
        await start(site, "a", date="2024-12-31", run="12")
    assert site.notes == [
        "20240229 2024-03-02 29/23 20240301  20240301",
        "2024-12-30 2025-01-01 31/05 2024-12-31 2024-12-31",
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['command = ["echo", "{date[yesterday]}"]'], "cannot be filled"),
        (['command = ["echo", "{task:%Y}"]'], "cannot be filled"),
        (['command = ["echo", "{checklist}"]'], "say which entry"),
        (['command = ["true"]', 'when = { run = "06" }'], 'no field "run"'),
        (['command = ["true"]', 'key = "river"', 'deadline = "1h"'], 'counts from the key field "date"'),
        (['command = ["true"]', "separate = true"], "for_each"),
        (['command = ["true"]', 'after = "weather:late"'], 'no outcome "late"'),
        (['command = ["true"]', 'for_each = "@config.rivers"'], 'config has no "rivers"'),
        (['command = ["./absent"]'], 'no program "./absent"'),
    ],
)
def test_what_can_never_work_is_refused(site, lines, message):
    with pytest.raises(SettingsError, match=message):
        preflight(site.configure(WEATHER + task("a", *lines)))


async def test_when_lets_only_its_keys_through(site):
    only = task(
        "a", 'command = ["./note", "{run}"]', 'after = "weather:success"', 'when = { run = ["06", "18"] }'
    )
    async with site.running(WEATHER + only):
        for run in ("00", "06", "12", "18"):
            await start(site, "weather", date="20250131", run=run)
    assert site.notes == ["06", "18"]


async def test_ended_comes_with_any_outcome_and_after_any_starts_on_the_first_only(site):
    settings = (
        task("bad", 'command = ["false"]', "attempts = 1")
        + task("good", 'command = ["true"]')
        + task("both", 'command = ["./note", "both"]', 'after = ["bad:ended", "good:ended"]')
        + task(
            "first",
            'command = ["./note", "first"]',
            'after_any = ["bad:failure", "bad:crash", "good:success"]',
        )
    )
    async with site.running(settings):
        await start(site, "bad")
        assert site.notes == ["first"]
        await start(site, "good")
        assert site.notes == ["first", "both"]
        await start(site, "bad")
    assert site.notes == ["first", "both", "first"]


async def test_after_and_after_any_must_both_be_met(site):
    sources = "".join(task(name, 'command = ["true"]') for name in "abc")
    joined = task(
        "d", 'command = ["./note", "{date}"]', 'after = "a:success"', 'after_any = ["b:success", "c:success"]'
    )
    async with site.running(sources + joined):
        for name in "bcab":
            await start(site, name, date="20250101")
        await start(site, "a", date="20250102")
        assert site.notes == ["20250101"]
        await start(site, "c", date="20250102")
    assert site.notes == ["20250101", "20250102"]


async def test_each_host_from_the_config_has_a_chain_of_its_own(site):
    site.write("nowcast.yaml", "run:\n  enabled hosts:\n    main.cloud: {}\n    backup: {}\n")
    site.write("backup")
    each = 'for_each = { host = "@config.run.enabled hosts" }', "separate = true"
    settings = (
        'config = "nowcast.yaml"\n'
        + task("forcing", 'command = ["true"]')
        + task(
            "upload", 'command = ["./unless", "{host}"]', 'after = "forcing:success"', *each, "attempts = 1"
        )
        + task("model", 'command = ["./note", "model", "{host}"]', 'after = "upload:success"')
    )
    async with site.running(settings):
        await start(site, "forcing")
    assert sorted(site.notes) == ["backup", "main.cloud", "model main.cloud"]


async def test_a_report_is_found_by_its_own_key_or_else_is_the_latest(site):
    settings = site.configure(WEATHER + task("watch", 'command = ["./note", "{checklist[weather][job id]}"]'))
    async with open_journal(settings) as journal:
        chain = TaskGraph(settings, journal.database)

        def tell(transaction, message, payload, **key):
            run = chain.start(
                transaction, settings.tasks["weather"], chain.order(settings.tasks["weather"], key)
            )
            [job] = jobs.select(transaction, "run = ?", run)
            return chain.tell(transaction, job, "weather", message, payload)

        def work(t):
            for number, (date, run) in enumerate(
                [("20250101", "00"), ("20250101", "12"), ("20250102", "00")]
            ):
                tell(t, "progress", {"job id": number}, date=date, run=run)
            keys = [
                {"date": "2025-01-01", "run": "00"},
                {"date": "20250101"},
                {"date": "20250109", "run": "12"},
            ]
            return [tell(t, "need", "weather", **key)["job id"] for key in keys]

        assert await chain.commit(work) == [0, 1, 2]
    async with site.running():
        await start(site, "watch", date="20250101")
    assert site.notes == ["1"]
    async with open_journal(settings) as journal:
        await journal.database.run(checklist.clear)
        assert (
            await journal.database.run(lambda t: checklist.section(t, "weather", {"date": "20250101"}))
            is None
        )


FORECAST = (
    task("model", 'command = ["./unless", "broken"]', "attempts = 1")
    + task("results", 'command = ["true"]', 'after = "model:success"', 'deadline = "11h"')
    + task("page", 'command = ["./note", "page", "{date}"]', 'after = "results:late"')
)


async def test_a_blocked_forecast_is_late_once_until_it_is_dealt_with(site):
    site.write("broken")
    async with site.running(FORECAST):
        await start(site, "model", date="20200101")  # long past: nobody expects it any more
        await start(site, "model", date=day(-1))
        await eventually_async(lambda: f"page {day(-1)}" in site.notes)
        await site.idle()
    [alarm] = site.seen(Kind.ALARM)
    assert f'"results" is late for date={day(-1)}' in alarm.detail
    assert "for model:success" in alarm.detail
    async with site.running():
        assert [late.key for late in await site.run_command(list_late)] == [{"date": day(-1)}]
        await site.run_command(skip_task, name="model", key={"date": day(-1)})
        await site.idle()
        assert await site.run_command(list_late) == []
    assert site.notes.count(f"page {day(-1)}") == 1


@pytest.mark.parametrize("schedule", ["", 'schedule = "0 */6 * * *"'])
async def test_a_run_is_missed_though_nothing_has_begun(site, schedule):
    results = task(
        "results",
        'command = ["true"]',
        'after = "weather:success"',
        'when = { run = "06" }',
        'deadline = "5h"',
    )
    settings = site.configure(WEATHER + schedule + results)
    due = datetime.strptime(f"{day(1)} 11 +0000", "%Y%m%d %H %z").timestamp()
    alarms, events = [], Events()
    async with open_journal(settings) as journal:
        deadlines = Deadlines(TaskGraph(settings, journal.database), events)
        with events.listening(alarms.append):
            assert not await deadlines.tick(
                due - 7200
            )  # the days before it knew of the deadline do not count
            assert not await deadlines.tick(due - 1)
            assert await deadlines.tick(due + 1)
            assert not await deadlines.tick(due + 7200)
    assert [alarm.subject for alarm in alarms] == [f"results date={day(1)} run=06"]
    await site.run_command(cancel_task, name="results", key={"date": day(1), "run": "06"})
    assert await site.run_command(list_late) == []


async def test_a_task_that_does_not_import_fails_only_its_own_jobs(site):
    site.write("plugins/plots.py", "import absent_library")
    async with site.running("FLOW" + task("plots", 'worker = "plots"')):
        await site.deliver("a.txt")
        await site.sees(Kind.DELIVERED)
        await start(site, "plots")
        [alarm] = await site.sees(Kind.ALARM)
    assert 'task "plots": cannot import "plots"' in alarm.detail
    assert "absent_library" in site.seen(Kind.JOB_DEAD)[0].last_line


def steps_of(transaction, work):
    """How many instructions SQLite runs for it, in hundreds: a cost that no other load changes."""
    connection, steps = next(v for v in vars(transaction).values() if hasattr(v, "set_progress_handler")), []
    connection.set_progress_handler(lambda: steps.append(1), 100)
    work()
    connection.set_progress_handler(None, 0)
    return len(steps)


async def test_a_join_and_a_member_cost_the_same_at_ten_times_the_size(site):
    settings = site.configure(
        "FLOW"
        + task("a", 'command = ["true"]', 'key = ["file", "variable"]')
        + task("b", 'command = ["true"]', 'key = ["file", "level"]')
        + task("c", 'command = ["true"]', 'after = ["a:success", "b:success"]')
        + """[[set]]\nname = "s"\nmatch = '(?P<date>.)(?P<n>.+)'\nkey = "date"\nmembers = { n = "0..9999" }"""
    )
    async with open_journal(settings) as journal:
        chain = TaskGraph(settings, journal.database)
        tracker = SetTracker(chain, Events(), None, time.time())

        def add(transaction, numbers):
            for number in map(str, numbers):
                chain.announce(transaction, Outcome("a", "success", {"file": number, "variable": "T"}))
                chain.announce(transaction, Outcome("b", "success", {"file": number, "level": "1"}))
                tracker._add(settings.sets["s"], {"date": "1"}, [number], transaction)

        def work(t):
            small = steps_of(t, lambda: add(t, range(100)))
            add(t, range(100, 900))
            return small, steps_of(t, lambda: add(t, range(900, 1000))), len(jobs.select(t, "task = 'c'"))

        small, large, joined = await chain.commit(work)
    assert joined == 1000
    assert 0 < large < 1.2 * small
