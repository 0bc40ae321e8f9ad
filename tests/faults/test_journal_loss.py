"""A journal that is lost, replaced, damaged or upgraded by another pump takes no more announcements."""

import asyncio
import logging
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from pump import Announcement, Kind, Pump, PumpError, Settings
from pump.journal import open_journal
from pump.service.pump import runtime_of
from tests.faults.rig import QUEUE


def settings_in(directory, journal=None):
    (origin := directory / "origin").mkdir(exist_ok=True)
    flow = {"name": "main", "directory": directory / "data", "origins": [origin.as_uri()]}
    return Settings(state=directory / "state", journal=journal, flow=flow)


async def announce(pump, name):
    """The file is not there, so its item waits."""
    origin = pump.settings.state.with_name("origin").as_uri()
    [verdict] = await pump.announce(Announcement(base_url=origin, rel_path=name))
    return verdict.kind


async def run_once(settings, *names):
    """Return how many items wait afterwards."""
    async with Pump(settings) as pump:
        assert [await announce(pump, name) for name in names] == [Kind.ACCEPTED] * len(names)
        return (await pump.status()).flows["main"].waiting


async def expect_a_stop(settings, change, cause):
    """Make the change under a running pump, which must accept nothing more and end with this cause."""
    pump = Pump(settings)
    run = asyncio.create_task(pump.run())
    await asyncio.sleep(0)
    assert await announce(pump, "before") is Kind.ACCEPTED
    journal = runtime_of(pump).context.journal
    await journal.database._thread.call(change)  # between two transactions
    with pytest.raises(PumpError):
        await announce(pump, "after")
    with pytest.raises(PumpError, match=f"{cause}.*Nothing more is acknowledged"):
        await asyncio.wait_for(run, 30)


def test_what_is_announced_after_the_state_is_deleted_stays_on_the_broker(rig, vhost):
    pump = rig.start()
    shutil.rmtree(rig.directory / "state")
    rig.offer(rig.write_many(30))
    assert pump.wait() == 1
    assert "journal.sqlite was deleted while it was in use" in pump.log
    assert "Traceback" not in pump.log
    pump.start()
    rig.finish()
    assert pump.log.count("starting afresh") == 2
    assert vhost.depth(QUEUE) == 0


@pytest.mark.parametrize(
    ("change", "cause", "left"),
    [
        pytest.param(lambda file, _: shutil.rmtree(file.parent), "was deleted", 0, id="directory"),
        pytest.param(lambda file, _: file.unlink(), "was deleted", 0, id="file"),
        pytest.param(lambda file, _: os.unlink(f"{file}-wal"), "-wal was deleted", None, id="log"),
        pytest.param(lambda file, other: other.rename(file), "was replaced", 3, id="moved over"),
        pytest.param(lambda file, other: shutil.copy(other, file), "was replaced", 3, id="copied over"),
    ],
)
async def test_a_pump_stops_when_its_journals_files_go_and_the_next_takes_what_is_there(
    tmp_path, change, cause, left
):
    settings = settings_in(tmp_path)
    file, other = settings.state / "journal.sqlite", tmp_path / "other.sqlite"
    await run_once(settings, "a", "b", "c")
    file.rename(other)
    await run_once(settings)
    await expect_a_stop(settings, lambda: change(file, other), cause)
    # A pump without its log saves all to the file, perhaps with the item that it did not acknowledge.
    assert await run_once(settings) in ({1, 2} if left is None else {left})


async def test_touching_the_journal_stops_nothing(tmp_path):
    async with Pump(settings_in(tmp_path)) as pump:
        os.utime(pump.settings.state / "journal.sqlite", (1, 1))
        assert await announce(pump, "a") is Kind.ACCEPTED


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DROP SCHEMA pump CASCADE", "was deleted"),
        ("UPDATE pump.journal SET id = 'other'", "was replaced"),
        ("UPDATE pump.journal SET last_item = last_item - 1", "was restored"),  # as by a failover
        ("UPDATE pump.journal SET format = format + 1", "newer release of pump has upgraded"),
    ],
)
async def test_a_pump_stops_when_its_shared_journal_is_changed(tmp_path, database, statement, cause):
    await expect_a_stop(settings_in(tmp_path, database.url), lambda: database.query(statement), cause)


async def test_a_pump_stops_when_a_dump_is_restored_under_it(tmp_path, database):
    def restore():
        database.run("pg_dump", "--format=custom", f"--file={tmp_path}/dump")
        database.run("pg_restore", "--clean", f"{tmp_path}/dump")

    settings = settings_in(tmp_path, database.url)
    await expect_a_stop(settings, restore, "was restored")
    assert await run_once(settings) == 1


async def test_a_pump_stops_when_its_database_is_made_anew(tmp_path, database, postgresql):
    def make_anew():
        with postgresql.database() as other:
            other.query(f"DROP DATABASE {database.name} WITH (FORCE)")
            other.query(f"CREATE DATABASE {database.name}")

    await expect_a_stop(settings_in(tmp_path, database.url), make_anew, "was deleted")


def without_tables(file):
    file.unlink()
    with closing(sqlite3.connect(file)) as journal:
        journal.execute("VACUUM")


def with_a_bad_page(file):
    with closing(sqlite3.connect(file)) as journal:
        [(page,)] = journal.execute("SELECT rootpage FROM sqlite_master WHERE name = 'members'")
    with file.open("r+b") as opened:
        opened.seek((page - 1) * 4096)
        opened.write(b"junk" * 1024)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        pytest.param(lambda file: os.truncate(file, 0), "it is empty", id="empty"),
        pytest.param(without_tables, "it has no tables", id="no tables"),
        pytest.param(lambda file: os.truncate(file, 20_000), "malformed", id="cut short"),
        pytest.param(with_a_bad_page, "(malformed|[Pp]age)", id="bad page"),
    ],
)
async def test_an_empty_or_damaged_journal_stops_the_start_and_none_starts_afresh(
    tmp_path, caplog, damage, cause
):
    settings = settings_in(tmp_path)
    await run_once(settings, "a")
    damage(file := settings.state / "journal.sqlite")
    damaged = file.read_bytes()
    for _ in range(2):
        with pytest.raises(PumpError, match=f"journal.sqlite: .*{cause}.*Restore.*or move"):
            await run_once(settings)
    assert file.read_bytes() == damaged
    file.unlink()
    async with open_journal(settings):  # a command comes first
        pass
    with caplog.at_level(logging.INFO):
        assert [await run_once(settings), await run_once(settings)] == [0, 0]
    assert caplog.text.count("starting afresh") == 1


async def test_a_log_that_was_deleted_after_a_crash_stops_the_start(tmp_path):
    settings = settings_in(tmp_path)
    await run_once(settings)
    async with Pump(settings):
        shutil.copytree(
            settings.state, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-wal", "*.sock")
        )
    with pytest.raises(PumpError, match="-wal, which holds its latest changes, is missing"):
        await Pump(Settings(state=tmp_path / "crashed")).run()


async def test_a_shared_journal_without_its_tables_stops_the_start(tmp_path, database):
    settings = settings_in(tmp_path, database.url)
    await run_once(settings)
    database.query("DELETE FROM pump.journal")
    with pytest.raises(PumpError, match=r"missing or empty.*Restore"):
        await run_once(settings)
    for (table,) in database.query("SELECT tablename FROM pg_tables WHERE schemaname = 'pump'"):
        database.query(f"DROP TABLE pump.{table}")
    with pytest.raises(PumpError, match=r"no tables.*DROP SCHEMA"):
        await run_once(settings)
    database.query("DROP SCHEMA pump CASCADE; CREATE SCHEMA pump")  # an administrator may prepare it
    assert await run_once(settings, "a") == 1
