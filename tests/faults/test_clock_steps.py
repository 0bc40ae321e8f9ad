"""A clock that steps back stalls nothing, and no schedule fires twice."""

import time
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from pump import Kind, Settings
from pump.background import running
from pump.config.sets import FileSet
from pump.events import Events
from pump.journal import clock, cursors, open_journal, outbox
from pump.journal.history import HistoryPage, HistoryPages
from pump.journal.workflow import jobs, sets
from tests.journal.conftest import Desk
from tests.support.process import PumpProcess
from tests.support.waiting import eventually_async

HOUR = 3600
RUN = FileSet(
    name="run", match=r"(?P<date>\d{8})_(?P<n>\d)", key=["date"], members={"n": "1..2"}, deadline=600
)


class FakeTime:
    """The clock of the processes that get `env`."""

    def __init__(self, directory):
        [library] = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
        self._file = directory / "clock"
        self.set(0)
        self.env = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self._file)}
        self.env |= {"FAKETIME_CACHE_DURATION": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}

    def set(self, offset):
        self._file.with_suffix(".new").write_text(f"{offset:+}")
        self._file.with_suffix(".new").rename(self._file)


@pytest.mark.parametrize("while_down", [False, True], ids=["running", "down"])
def test_waiting_files_arrive_after_the_clock_steps_back(rig, origin, tmp_path, while_down):
    fake, pump = FakeTime(tmp_path), rig.prepare()
    pump.env |= fake.env
    pump.start()
    pump.wait_for_log("main: connected")
    files = rig.write_many(5)
    (hidden := tmp_path / "hidden").symlink_to(origin.directory)
    for file in files:
        (hidden / file.rel_path).rename(hidden / f"{file.rel_path}.later")
    rig.offer(files)
    pump.eventually(lambda: sum(item["attempts"] > 0 for item in rig.unfinished()) == 5)
    if while_down:
        pump.kill()
    fake.set(-HOUR)
    if while_down:
        pump.start()
    pump.wait_for_log("the clock has gone back by")
    for file in files:
        (hidden / f"{file.rel_path}.later").rename(hidden / file.rel_path)
    rig.finish()


def test_no_schedule_fires_twice(tmp_path):
    fake, fired = FakeTime(tmp_path), tmp_path / "pump/fired"
    task = """[[task]]\nname = "tick"\nschedule = "0 * * * *"\ncommand = ["sh", "-c", "echo >> fired"]"""
    next_hour = HOUR - int(time.time()) % HOUR
    fake.set(next_hour - HOUR // 2)
    with PumpProcess(fired.parent, task, env=fake.env) as pump:
        pump.wait_for_log("starting afresh")
        pump.eventually(lambda: pump.command("status").returncode == 0)
        fake.set(next_hour)
        pump.eventually(fired.exists)
        assert pump.stop() == 0
        fake.set(next_hour - HOUR * 3 // 4)
        pump.start()
        pump.wait_for_log("the clock has gone back by")
        fake.set(next_hour)
        pump.eventually(lambda: pump.command("status").returncode == 0)
        assert pump.command("drain").returncode == 0
        assert pump.wait() == 0
    assert fired.read_text() == "\n"


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("database").url if request.param == "postgresql" else None
    return Settings(state=tmp_path / "state", journal=url)


async def fill(journal, then):
    """Leave a record of each kind, as a pump would whose clock shows this time."""
    desk = Desk(journal)
    desk.now = then
    await desk.admit(published=then)

    def work(transaction):
        transaction.execute("UPDATE clock SET reading = ?", (then,))
        jobs.add(transaction, "task", [jobs.JobSpec()], then, run=1, root=1)
        outbox.add(transaction, [outbox.PendingNotice(b"i", b"c", b"", 0, then + 60)], then)
        sets.ensure(transaction, RUN, {"date": "20250131"}, then, then)
        cursors.move(transaction, "schedule", then)

    await journal.database.run(work, lock="clock")


async def waits(journal):
    """How many minutes each record has yet to wait."""
    columns = {"routes": "due", "jobs": "due", "notices": "due", "sets": "deadline"}
    sql = "SELECT " + ", ".join(f"(SELECT {column} FROM {table})" for table, column in columns.items())
    [row] = await journal.database.run(
        lambda t: t.execute(f"{sql}, (SELECT fetch_due FROM sets) - ?", [RUN.quiet])
    )
    cursor = await journal.database.run(lambda t: cursors.position(t, "schedule"))
    return [round((when - time.time()) / 60) for when in (*row[:-1], cursor, row[-1])]


AS_BEFORE, MOVED = [60, 60, 60, 70, 60, 60], [0, 0, 0, 10, 60, 0]


async def test_each_due_time_moves_once_and_no_cursor_does(settings):
    async with open_journal(settings, Events()) as journal:
        await clock.Clock(journal.database).begin()
        await fill(journal, time.time() + HOUR)
        assert await waits(journal) == AS_BEFORE
        for _ in range(2):
            await clock.Clock(journal.database).begin()
            assert await waits(journal) == MOVED
        desk = Desk(journal)
        desk.now = time.time()
        assert await desk.admit(content="newer", published=desk.now) is Kind.ACCEPTED


async def test_nothing_moves_while_another_host_is_on_the_old_time(tmp_path, database, monkeypatch):
    monkeypatch.setattr(clock, "INTERVAL", 0)
    async with AsyncExitStack() as stack:
        here, there = [
            await stack.enter_async_context(
                open_journal(Settings(state=state, journal=database.url), Events())
            )
            for state in (tmp_path / "here", tmp_path / "there")
        ]
        await clock.Clock(there.database).begin()
        await fill(there, time.time() + HOUR)
        behind = clock.Clock(here.database)
        await behind.begin()
        for _ in range(3):
            await there.database.run(lambda t: t.execute("UPDATE clock SET reading = reading + 0.1"))
            for _ in range(clock.CHECKS_SHARED // 2):
                await behind._compare(clock.CHECKS_ALONE)
        assert await waits(here) == AS_BEFORE

        async def have_moved():
            return await waits(here) == MOVED

        async with running(behind.follow(), "clock"):  # the other has stepped too, or is gone
            await eventually_async(have_moved)


async def test_history_keeps_its_order(settings):
    now = time.time_ns()
    before, after = (
        HistoryPage("taken", now + HOUR * 10**9, 0, 0, 1, b"1"),
        HistoryPage("taken", now, 0, 0, 1, b"2"),
    )
    async with open_journal(settings) as journal:
        pages = HistoryPages(journal.database)
        for page in (before, after, after):
            await pages.add([page])
        assert [page.events async for some in pages.newest_first("taken") for page in some] == [b"2", b"1"]
