"""What a short run, or a stop in the middle of things, leaves behind and says."""

import logging
import threading

from pump import Announcement, Event, Kind, Pump, Settings
from pump.cli import logs
from pump.events import Events
from pump.journal import open_journal
from pump.service.pump import runtime_of
from tests.journal.conftest import Desk
from tests.support.waiting import eventually_async


async def test_a_stop_names_the_hook_that_is_stuck_and_counts_what_stays(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("pump.flow.pipeline.STOP_TIMEOUT", 0.05)
    entered, release = threading.Event(), threading.Event()

    class Loader:
        def after_work(self, item):
            entered.set()
            release.wait()

    settings = Settings(state=tmp_path / "state", flow=[{"name": "f", "download": False}])
    try:
        async with Pump(settings, hooks=[Loader()]) as pump:
            await pump.announce(*(Announcement(base_url="https://one/", rel_path=name) for name in "ab"))
            await eventually_async(entered.is_set)
    finally:
        release.set()
    assert "without waiting for the hook Loader; unfinished items stay in the journal: 2" in caplog.text


async def test_even_a_short_run_forgets_old_versions(tmp_path):
    settings = Settings(state=tmp_path / "state")
    async with open_journal(settings) as journal:
        desk = Desk(journal, remember=100)
        await desk.admit()
        await desk.end((await desk.claim())[0])
        assert await journal.database.read(lambda t: t.execute("SELECT 1 FROM versions"))
    async with Pump(settings) as pump:

        async def is_forgotten():
            return not await runtime_of(pump).context.journal.database.read(
                lambda t: t.execute("SELECT 1 FROM versions")
            )

        await eventually_async(is_forgotten)


def test_an_outage_is_logged_in_plain_words_and_only_by_pump(tmp_path, capfd):
    events = Events()
    with logs.writing(Settings(state=tmp_path), events):
        logging.getLogger("aiormq.connection").warning("Server connection was stuck")
        for kind in (Kind.OUTAGE, Kind.OUTAGE_OVER):
            events.emit(Event(kind, "f", "publish amqp://broker"))
    assert [line.split(" ", 2)[2] for line in capfd.readouterr().err.splitlines()] == [
        "f: away: publish amqp://broker",
        "f: back: publish amqp://broker",
    ]
