"""The operator's day: `pump runs`, skip, rerun, cancel, pause and backfill."""

import asyncio
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from pump import Kind, PumpError
from pump.cli import job_log, main
from pump.journal.items.admin import Selection
from pump.service.commands.runs import (
    cancel_task,
    job_output,
    last_jobs,
    list_runs,
    pause_tasks,
    rerun_task,
    skip_task,
)
from pump.service.commands.workflow import start_task
from pump.service.pump import runtime_of
from pump.service.stand_in.manual_jobs import wait_for_chain
from tests.support.waiting import eventually_async
from tests.workflow.support import start, task

DAY = {"date": "20250131"}


def noting(name, *lines):
    return task(name, f'command = ["./unless", "{name}", "{{date}}"]', "attempts = 1", *lines)


CHAIN = (
    noting("weather")
    + task(
        "rivers",
        'command = ["./unless", "{river}"]',
        'for_each = { river = ["fraser", "skagit"] }',
        "attempts = 1",
    )
    + noting("ice", 'after = "weather:success"')
    + noting("model", 'after = ["weather:success", "ice:success", "rivers:success"]')
    + noting("plots", 'after = "model:success"')
    + noting("rescue", 'after = "rivers:failure"')
)
SET = r"""
FLOW
[[set]]
name = "grid"
match = '(?P<date>\d{8})_(?P<run>00|12)_(?P<n>\d)'
key = ["date", "run"]
members = { n = "1..2" }
fetch_missing = "file://ORIGIN/{date}_{run}_{n}"
""" + task("crop", 'command = ["./note", "{date}", "{run}"]', 'after = "grid:complete"')


async def pump(site, command, *arguments):
    """Run a command on a thread, beside this process's pump."""
    words = [*command.split(), str(site.file), *arguments]
    return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)


async def states(site, **key):
    return {
        step.name: (step.state, step.detail) for step in (await site.run_command(list_runs, key=key)).steps
    }


async def test_runs_shows_what_each_step_waits_for_and_a_skip_lets_the_day_go_on(site):
    site.write("skagit")
    async with site.running(CHAIN):
        await start(site, "weather", date="20250130")
        await start(site, "weather")
        assert (await states(site))["rescue"] == ("not needed", "only after rivers:failure")
        await start(site, "rivers")
        found = await states(site)
        assert found["rivers"] == ("failed", "1 done, 1 failed; river=skagit exit code 1")
        assert found["model"] == ("waiting", "for rivers:success")
        shown = (await pump(site, "runs")).output
        assert "1 earlier date" in shown
        assert "20250130" not in shown
        assert (
            "Starting now: model"
            in (await pump(site, "task skip", "rivers", "date=2025-01-31", "river=skagit")).output
        )
        await site.idle()
        assert (await states(site, **DAY))["plots"] == ("done", "")
    assert '"ice" -> "model" [label="success"]' in (await pump(site, "runs", "--graph")).output


async def test_a_task_that_is_skipped_beforehand_is_not_started(site):
    async with site.running(CHAIN):
        await site.run_command(skip_task, name="ice", key=DAY)
        await start(site, "weather")
        await start(site, "rivers")
        assert (await states(site))["ice"][0] == "skipped"
    assert [note.split()[0] for note in site.notes if " " in note] == ["weather", "model", "plots"]


async def test_a_rerun_goes_through_joins_in_order_and_leaves_none_armed(site):
    async with site.running(CHAIN):
        await start(site, "weather")
        await start(site, "rivers")
        before = len(site.notes)
        assert (await pump(site, "task rerun", "weather", "date=20250131")).exit_code == 0
        assert [note.split()[0] for note in site.notes[before:]] == ["weather", "ice", "model", "plots"]
        told = await pump(site, "task run", "rivers", "date=20250131")
        assert "model date=20250131 was not started" in told.stderr
        before = len(site.notes)
        await site.run_command(rerun_task, name="rivers", key=DAY | {"river": "skagit"})
        await site.idle()
    assert site.notes[before:] == ["skagit", "model 20250131", "plots 20250131"]


async def test_after_a_failed_rerun_what_follows_is_shown_as_waiting(site):
    async with site.running(CHAIN):
        await start(site, "weather")
        site.write("weather")
        assert (await pump(site, "task rerun", "weather", "date=20250131")).exit_code == 1
        assert (await states(site))["ice"] == ("waiting", "for weather:success")


async def test_cancel_ends_a_running_job_and_nothing_follows(site):
    settings = task("model", 'command = ["./gate", "model"]') + noting("plots", 'after = "model:ended"')
    async with site.running(settings):
        await site.run_command(start_task, name="model", key=DAY, files=[], alone=False, again=False)
        await eventually_async(lambda: site.notes)
        with pytest.raises(PumpError, match="still running"):
            await site.run_command(rerun_task, name="model", key=DAY)
        await site.run_command(cancel_task, name="model", key=DAY)
        await site.idle()
        assert (await states(site))["model"][0] == "cancelled"
    assert site.notes == ["start model"]


async def test_the_item_of_a_cancelled_job_goes_to_the_dead_list(site):
    async with site.running('FLOW\ntasks = ["crop"]' + task("crop", 'command = ["./gate", "crop"]')):
        await site.deliver("a.txt")
        await eventually_async(lambda: site.notes)
        await site.run_command(cancel_task, name="crop", key={})
        assert "cancelled by an operator" in (await site.sees(Kind.DEAD))[0].detail


async def test_a_pause_holds_a_task_through_a_restart(site):
    site.configure(CHAIN)
    assert await site.run_command(pause_tasks, names=["ice"], paused=True) == ["ice"]
    async with site.running():
        await start(site, "weather")
        assert (await states(site))["ice"][0] == "paused"
        assert site.notes == ["weather 20250131"]
        assert "Resumed ice." in (await pump(site, "task resume")).output
        await site.idle()
    assert site.notes[1:] == ["ice 20250131"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task run|weather date=yesterday", "not a date"),
        ("task run|weather date=20261225..20261231", "not a date"),
        ("task run|weather date=20250230", "not a date"),
        ("task run|weather date=20250101 date=20250102", "given 2 times"),
        ("task skip|model", "needs date="),
        ("task rerun|rivers date=20250101 river=nile", "only fraser, skagit"),
        ("task run|crop date=20250101 run=6", "does not fit 00|12"),
        ("sets|--backfill date=20250101 run=6", "does not fit"),
        ("runs|date=soon", "not a date"),
        ("backfill|grid --from 20250101 --until 20250102", "needs run="),
        ("backfill|weather --from 20250102 --until 20250101", "on or after"),
    ],
)
async def test_a_wrong_key_is_refused(site, words, message):
    site.configure(SET + CHAIN)
    command, _, arguments = words.partition("|")
    result = await pump(site, command, *arguments.split())
    assert (result.exit_code, site.notes) == (2, [])
    assert message in result.stderr


async def test_a_set_is_found_by_either_date_and_can_be_closed_or_skipped(site):
    site.configure(SET)
    await pump(site, "sets", "--backfill", "date=2025-01-31", "run=00")
    assert "date=20250131 run=00" in (await pump(site, "sets", "date=2025-01-31")).output
    await pump(site, "task cancel", "grid", "date=20250131", "run=00")
    assert "No set" in (await pump(site, "sets")).output
    async with site.running():
        await site.run_command(skip_task, name="grid", key=DAY | {"run": "12"})
        await site.idle()
        await site.run_command(rerun_task, name="grid", key=DAY | {"run": "12"})
        await site.idle()
    assert site.notes == ["20250131 12"] * 2


async def test_a_backfill_takes_one_day_after_another_and_stops_at_a_failure(site):
    site.write("20250103")
    site.configure(
        noting("weather", 'schedule = "0 5 * * *"')
        + task("model", 'command = ["./unless", "{date}"]', 'after = "weather:success"', "attempts = 1")
    )
    days = "weather", "--from", "2025-01-02", "--until", "2025-01-04"
    stopped = await pump(site, "backfill", *days)
    assert stopped.exit_code == 1
    assert "not begun: 1" in stopped.stderr
    assert site.notes == ["weather 20250102", "20250102", "weather 20250103", "20250103"]
    async with site.running():
        await site.run_command(skip_task, name="model", key={"date": "20250103"})
        resumed = await pump(site, "backfill", *days)
    assert (resumed.exit_code, resumed.output.count("done already")) == (0, 2)
    assert site.notes[4:] == ["weather 20250104", "20250104"]


async def test_a_backfill_fills_a_set_with_no_pump_running(site):
    site.configure(SET)
    for name in (f"2025010{day}_{run}_{n}" for day in "12" for run in ("00", "12") for n in "12"):
        site.write(f"origin/{name}", "x")
    result = await pump(site, "backfill", "grid", "run=00,12", "--from", "20250101", "--until", "20250102")
    assert result.exit_code == 0
    assert site.notes == ["20250101 00", "20250101 12", "20250102 00", "20250102 12"]


async def test_a_backfill_of_a_flow_gets_just_those_days_and_names_what_is_missing(site):
    site.configure('FLOW\n[[flow.source]]\nurl = "file://ORIGIN/{time:%Y%m%d}"\nschedule = "0 0 * * *"')
    for day in "1245":
        site.write(f"origin/2025010{day}", "x")
    result = await pump(site, "backfill", "feed", "--from", "20250102", "--until", "20250104")
    assert result.exit_code == 1
    assert "origin/20250103" in result.stdout
    assert sorted(file.name for file in site.data.rglob("2*")) == ["20250102", "20250104"]


async def test_the_log_of_a_running_job_is_followed_to_its_end(site, capsys):
    site.program("model", "echo one; ./gate model; seq 2 9000; printf last")
    async with site.running(task("model", 'command = ["./model"]')):
        await site.run_command(start_task, name="model", key=DAY, files=[], alone=False, again=False)
        following = asyncio.create_task(job_log.show(site.settings, "model", DAY, follow=True))
        printed = []
        await eventually_async(lambda: printed.extend(capsys.readouterr().out.split()) or printed)
        [job] = await site.run_command(last_jobs, name="model", key={})
        assert (await site.run_command(job_output, job=job.id)).text == "one\n"
        site.write("open-model")
        await following
    assert printed + capsys.readouterr().out.split() == ["one", *map(str, range(2, 9001)), "last"]
    assert (await pump(site, "task log", "model")).stdout.endswith("9000\nlast\n")


async def test_a_waiting_command_leaves_the_state_directory_to_a_pump_that_restarts(site, caplog):
    async with site.running(task("model", 'command = ["./gate", "model"]')):
        root = await site.run_command(start_task, name="model", key=DAY, files=[], alone=False, again=False)
        waiting = asyncio.create_task(wait_for_chain(site.settings, root))
        await eventually_async(lambda: site.notes)
    await eventually_async(lambda: "waiting for it to start again" in caplog.text)
    assert site.notes == ["start model"]
    site.write("open-model")
    async with site.running():
        await waiting
    assert site.notes == ["start model", "start model", "end model"]


async def test_the_files_of_a_flows_task_are_one_line(site):
    site.write("2")
    crop = task(
        "crop", 'command = ["./unless", "{n}"]', r"match = '(?P<date>\d{8})_(?P<n>\d)'", "attempts = 1"
    )
    async with site.running('FLOW\ntasks = ["crop"]' + crop):
        await site.deliver(*(f"20250131_{n}" for n in "123"))
        await site.sees(Kind.DELIVERED, 2)
        await site.sees(Kind.DEAD)
        assert await states(site) == {"crop": ("failed", "2 done, 1 failed; date=20250131 n=2 exit code 1")}
        assert await states(site, n="3") == {"crop": ("done", "")}


async def test_a_day_is_steered_on_a_shared_journal_too(site, database):
    today = {"date": f"{datetime.now(UTC):%Y%m%d}"}
    late = noting("report", 'after = "plots:success"', 'deadline = "1ms"')
    async with site.running(f'journal = "{database.url}"' + SET + CHAIN + late):
        await start(site, "weather", **today)
        await eventually_async(lambda: site.seen(Kind.ALARM))
        await site.run_command(skip_task, name="rivers", key=today)
        await site.idle()
        await site.run_command(rerun_task, name="ice", key=today)
        await site.deliver(*(f"{today['date']}_00_{n}" for n in "12"))
        await site.sees(Kind.SET_COMPLETE)
        await site.idle()
        found = await states(site)
    assert [found[name][0] for name in ("grid", "crop", "rivers", "report")] == [
        "complete",
        "done",
        "skipped",
        "done",
    ]
    assert site.notes.count(f"report {today['date']}") == 2


async def test_a_failed_jobs_last_line_is_apart_from_its_error(site, caplog):
    async with site.running('FLOW\ntasks = ["bad"]' + task("bad", 'command = ["./fail"]', "attempts = 1")):
        await site.deliver("a")
        await site.sees(Kind.DEAD)
        [item] = await runtime_of(site.pump).context.journal.admin.find(Selection(error="BROKE"), 5)
        shown = (await pump(site, "task jobs")).output
    [event] = site.seen(Kind.JOB_DEAD)
    assert (event.detail, event.last_line) == (item.error, item.last_line) == ("exit code 7", "it broke")
    assert all("exit code 7; it last printed: it broke" in text for text in (shown, caplog.text))
