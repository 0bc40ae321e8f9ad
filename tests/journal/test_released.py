"""Whatever a release has left in a journal, this one can read and finish."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from pump import Kind, Pump, PumpError, Settings
from pump.journal import kept, open_journal
from pump.journal.items.admin import Selection
from pump.journal.workflow import deadlines
from pump.service.commands.console import read_audit
from pump.service.commands.history import file_histories
from pump.service.commands.retries import drop_items, list_items, revive_items
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, read_checklist
from pump.service.control import run_command
from tests.journal.released import HERE, at_home, digest, empty_tables, install, notices_to
from tests.journal.released.__main__ import OF_RUNNING_PUMPS, announcement, complete, in_dataset
from tests.servers.base import PROJECT
from tests.support.waiting import eventually_async

# For each released format, the SHA-256 of its migration files.
FROZEN = {
    1: "6e21d6e112a2d088184c8d696ef4f37ab0e0b4b02cb86679939013beafe24b1a",
    2: "ed98c104ba7283389561decc58d74aa96dc67091e63d639813214ad3153e383c",
}


@pytest.mark.parametrize("number", FROZEN)
def test_a_released_migration_is_never_edited(number):
    assert digest(number) == FROZEN[number]


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("database").url if request.param == "postgresql" else None


@pytest.fixture(params=FROZEN)
def released(request, tmp_path, database_url):
    with at_home(tmp_path, database_url, request.param) as settings:
        install(request.param, settings, database_url)
        yield settings


async def unfinished(settings):
    listed = await run_command(settings, list_items, selection=Selection(), limit=100)
    return {
        (each.url.rpartition("/")[2], each.state, each.step, each.attempts > 0)
        for each in listed
        if each.flow != "later"
    }


async def test_each_record_of_a_released_journal_is_read(released):
    assert await unfinished(released) == {
        ("20250131_02", "waiting", "", False),
        ("retried", "waiting", "download", True),
        ("landed", "waiting", "after_work Trouble", True),
        ("dead", "dead", "after_work Trouble", True),
        ("refused", "dead", "admit", True),
        ("", "dead", "task fragile", True),
        ("", "waiting", "task patient", False),
    }
    [run] = await run_command(released, list_sets)
    assert (run.key, run.state, run.members) == (
        {"date": "20250131"},
        "open",
        {"01": "done", "02": "under way"},
    )
    assert await run_command(released, read_checklist) == {"rivers": {"a": 1}}
    [story] = await run_command(released, file_histories, text="20250131_01", flow=None, limit=10)
    assert story.outcome == "delivered"
    flow = (await run_command(released, read_status)).flows["feed"]
    assert (flow.received, flow.delivered, flow.waiting, flow.dead) == (6, 1, 3, 2)


async def test_the_work_in_a_released_journal_is_finished(released):
    Path("data").mkdir()
    for name in ("origin/retried", "origin/20250131_02", "data/landed", "data/dead", "mended"):
        Path(name).write_text(Path(name).name)

    async def only_the_refusal_is_left():
        return await unfinished(released) == {("refused", "dead", "admit", True)}

    async with Pump(released) as pump:
        [verdict] = await pump.announce(announcement("20250131_01"), flow="feed")
        assert verdict.kind is Kind.DUPLICATE
        assert await run_command(released, revive_items, selection=Selection()) >= 3
        await eventually_async(only_the_refusal_is_left)
        assert (await pump.status()).flows["feed"].delivered == 5
    assert {file.name: file.read_text() for file in Path("data").iterdir()} == {
        name: name for name in ("retried", "20250131_02", "landed", "dead")
    }
    assert [Path(name).exists() for name in ("converted-20250131", "waited", "mended")] == [True, True, False]


since_format_2 = pytest.mark.parametrize("released", list(FROZEN)[1:], indirect=True)


@pytest.mark.parametrize("number", list(FROZEN)[1:])
def test_a_released_journal_has_rows_in_every_table(number):
    with closing(sqlite3.connect(f"file:{HERE}/format-{number}.sqlite?immutable=1", uri=True)) as journal:
        assert empty_tables(journal) == OF_RUNNING_PUMPS


@since_format_2
async def test_the_records_that_came_with_format_2_are_read(released):
    trail = await run_command(released, read_audit, limit=100, offset=0)
    assert {entry.action for entry in trail.entries} == {"start task", "set paused", "drop items"}
    async with open_journal(released) as journal:
        run = journal.database.run
        [file] = await run(lambda transaction: kept.oldest(transaction, "later", kept.START, 10))
        assert (Path(file.file.path).name, file.size) == ("kept", 4)
        found = await run(lambda transaction: deadlines.find(transaction, "open", ["joined"]))
        assert {deadline.key["date"] for deadline in found} >= {"20250130", "20250131"}


@since_format_2
async def test_the_work_that_came_with_format_2_goes_on(released):
    """A join is completed, a notice is sent, and a spare stands in for a first copy that is dropped."""
    Path("sent").mkdir()
    Path("origin/spare").write_text("twin")
    notices = []

    async def send(notice):
        notices.append((notice.kind, notice.name))

    assert await run_command(released, drop_items, selection=Selection(name="original")) == 1
    with notices_to(send):
        async with Pump(released) as pump:
            [verdict] = await pump.announce(in_dataset(), flow="later")
            assert verdict.kind is Kind.DUPLICATE
            await complete(released, "second", date="20250131")
            await eventually_async(Path("joined-20250131").exists)
            await eventually_async(lambda: ("job_dead", "fragile") in notices)
            await eventually_async(Path("sent/spare").exists)
    assert Path("sent/spare").read_text() == "twin"


def query(settings, database_url, sql):
    if database_url:
        with psycopg.connect(database_url, options="-c search_path=pump") as journal:
            return journal.execute(sql).fetchall()
    with closing(sqlite3.connect(settings.state / "journal.sqlite")) as journal:
        return journal.execute(sql).fetchall()


def definitions(settings, database_url):
    """Of all tables, indexes and triggers."""
    sql = "SELECT name, sql FROM sqlite_master ORDER BY name"
    if database_url:
        sql = """
            SELECT table_name,
                   concat_ws(' ', ordinal_position, column_name, data_type, is_nullable, column_default)
            FROM information_schema.columns WHERE table_schema = 'pump'
            UNION SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'pump'
            UNION SELECT tgname, pg_get_triggerdef(oid) FROM pg_trigger ORDER BY 1, 2
        """
    return query(settings, database_url, sql)


def contents(settings, database_url):
    sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if database_url:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'pump'"
    tables = [table for (table,) in query(settings, database_url, sql)]
    return {table: set(query(settings, database_url, f"SELECT * FROM {table}")) for table in tables}


async def test_an_upgraded_journal_has_the_tables_of_a_new_one(released, database_url, request, stack):
    new_url = database_url and stack.enter_context(request.getfixturevalue("postgresql").database()).url
    new = Settings(state="new", journal=new_url)
    async with open_journal(released), open_journal(new):
        pass
    assert definitions(released, database_url) == definitions(new, new_url) != []


KILLED_BEFORE_THE_COMMIT = """
import asyncio, os, signal
from pump import Settings
from pump.journal import migrations, open_journal

def prepare(engine, transaction, prepare=migrations.prepare):
    prepare(engine, transaction)
    # More than SQLite's cache holds, so that uncommitted pages reach the disk.
    transaction.execute("UPDATE notes SET value = ?", (bytes(9_000_000),))
    os.kill(os.getpid(), signal.SIGKILL)

migrations.prepare = prepare
asyncio.run(open_journal(Settings.load("settings.toml")).__aenter__())
"""


def open_and_get_killed():
    done = subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_COMMIT], env={"PYTHONPATH": PROJECT})
    assert done.returncode == -signal.SIGKILL


async def test_a_kill_during_the_upgrade_loses_nothing(released, database_url):
    before = definitions(released, database_url), contents(released, database_url)
    open_and_get_killed()
    assert (definitions(released, database_url), contents(released, database_url)) == before
    await test_each_record_of_a_released_journal_is_read(released)


async def test_a_kill_during_the_first_start_does_not_stop_the_next(tmp_path, database_url):
    with at_home(tmp_path, database_url) as settings:
        open_and_get_killed()
        async with Pump(settings) as pump:
            [verdict] = await pump.announce(announcement("a"))
    assert verdict.kind is Kind.ACCEPTED


async def test_the_upgrade_waits_for_each_pump_of_the_first_release_to_stop(tmp_path, database):
    with at_home(tmp_path, database.url) as settings:
        install(1, settings, database.url)
        database.query("INSERT INTO pump.leases VALUES ('old', 'old-host /state', 1e12)")
        with pytest.raises(PumpError, match=r"while pump 0\.1\.0 runs on it \(old-host /state\)"):
            await run_command(settings, read_status)
        pump, events = Pump(settings), []
        with pump.events.listening(events.append):
            run = asyncio.create_task(pump.run())
            await eventually_async(lambda: any("old-host" in event.detail for event in events))
        assert database.query("SELECT format FROM pump.journal") == [(1,)]
        database.query("DELETE FROM pump.leases")
        [verdict] = await pump.announce(announcement("20250131_01"))
        pump.stop()
        await run
    assert verdict.kind is Kind.DUPLICATE


async def test_a_pump_of_the_first_release_that_slept_through_the_upgrade_cannot_write(tmp_path, database):
    claim = "UPDATE items SET owner = 'old'"
    with at_home(tmp_path, database.url) as settings, psycopg.connect(database.url, autocommit=True) as old:
        install(1, settings, database.url)
        old.execute("SET search_path = pump; SET enable_mergejoin = off")  # as that release does
        old.execute(claim)
        await run_command(settings, read_status)
        with pytest.raises(psycopg.Error, match="upgrade this pump too"):
            old.execute(claim)
