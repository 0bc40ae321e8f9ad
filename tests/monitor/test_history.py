"""`why` and `replay`, and the bounds of what they remember."""

import os
import time

import pytest

from pump import Event, Kind, PumpError, Reject, Settings
from pump.errors import UnavailableError
from pump.journal import open_journal
from pump.journal.history import HistoryPages
from pump.monitor import history as module
from pump.monitor.history import PASSED, TAKEN, History
from pump.service.commands.history import file_histories, replay_files
from pump.service.control import run_command


async def why(pump, text, limit=20):
    return await run_command(pump.settings, file_histories, text=text, flow=None, limit=limit)


async def replay(pump, text, several=False):
    return await run_command(pump.settings, replay_files, text=text, flow=None, several=several)


class Recorder:
    def __init__(self):
        self.calls = []

    async def after_accept(self, item):
        self.calls.append("accept")

    async def after_work(self, item):
        self.calls.append(item.path.read_bytes())


async def test_a_story_has_every_chapter_while_pump_runs_and_after(world):
    class Flaky:
        async def after_work(self, item):
            if not item.attempts:
                raise OSError("the database is away")

    async with world.pump(Flaky, mask={"accept": "txt$"}, publish=world.output) as pump:
        file = world.post("obs/Été 1.txt")
        await world.until()
        world.announce(file, baseUrl=f"{world.feed.base_url}../origin/")
        world.announce(file)
        await world.until(Kind.DUPLICATE)
        running = await why(pump, "OBS/Été 1")
    story = next(each for each in running if each.outcome == "delivered")
    assert story in await why(pump, story.url)
    told = [(line.kind, line.text) for line in story.events]
    assert [kind for kind, _ in told] == (
        ["accepted", "landed", "retry", "step_done", "step_done", "delivered", "duplicate"]
    )
    assert all(word in told[0][1] for word in ("mask 1", "announced 20", "from memory://", "topic v03"))
    assert "attempt 1 failed at after_work Flaky: OSError: the database is away" in told[2][1]
    assert told[4][1].startswith("publish memory://")
    assert f"same content as item {story.item}" in told[6][1]


async def test_rejected_waiting_and_dead_files_each_have_their_reason(world):
    async with world.pump(mask={"reject": "junk"}) as pump:
        base = world.feed.base_url
        await pump.announce(
            f"{base}x-junk", f"{base}x-absent", "https://user:hush@elsewhere.example/x-far?key=hush"
        )
        await world.until(Kind.RETRY)
        stories = {story.outcome: story for story in await why(pump, "/x-")}
    assert "mask 1" in stories["rejected"].events[0].text
    assert "No such file" in stories["waiting"].events[1].text
    assert "origins" in stories["dead"].events[0].text
    assert "hush" not in repr(stories)


async def test_a_recent_rejection_is_told_however_many_older_files_match(world):
    async with world.pump(mask={"reject": "junk"}) as pump:
        for number in range(3):
            world.post(f"obs/{number}")
        await world.until(count=3)
        world.post("obs/junk")
        await world.until(Kind.REJECTED)
        assert [story.outcome for story in await why(pump, "obs/", limit=2)] == ["delivered", "rejected"]


async def test_a_story_includes_its_tasks(world):
    async with world.pump(tasks=["check"], top={"task": {"name": "check", "command": ["true"]}}) as pump:
        world.post("checked")
        await world.until()
        [story] = await why(pump, "checked")
    assert ("job_done", "check") in [(line.kind, line.step) for line in story.events]


async def test_a_file_is_found_by_the_name_that_a_hook_gave_it(world):
    class Rename:
        async def after_accept(self, item):
            item.path = "renamed"

    async with world.pump(Rename) as pump:
        world.post("original")
        await world.until()
        [story] = await why(pump, "data/renamed")
    assert (story.events[0].kind, story.path) == ("accepted", str(world.data / "renamed"))


async def test_an_unfinished_file_is_told_of_even_without_a_history(world):
    async with world.pump(top={"history": 0}) as pump:
        await pump.announce(f"{world.feed.base_url}absent")
        await world.until(Kind.RETRY)
        [story] = await why(pump, "absent")
    assert story.outcome == "waiting"
    assert "No such file" in story.events[0].text


async def test_a_replay_repeats_the_steps_after_landing_without_a_download(world):
    recorder = Recorder()
    async with world.pump(recorder, publish=world.output) as pump:
        file = world.post("a", b"one")
        await world.until()
        (world.feed.directory / "a").unlink()
        assert await replay(pump, "data/a") == [str(world.data / "a")]
        await world.until(count=2)
        world.announce(file)
        await world.until(Kind.DUPLICATE)
    assert recorder.calls == ["accept", b"one", b"one"]
    assert len(world.republished()) == 2


async def test_a_replay_takes_the_latest_version_fetches_it_if_gone_and_waits_for_a_stopped_pump(world):
    recorder = Recorder()
    async with world.pump(recorder) as pump:
        for count, content in enumerate((b"old", b"new"), start=1):
            world.post("a", content)
            await world.until(count=count)
    (world.data / "a").unlink()
    await replay(pump, "data/a")
    async with world.pump(recorder):
        await world.until(count=3)
    assert recorder.calls[-2:] == [b"new", b"new"]


async def test_a_replay_never_takes_the_place_of_a_newer_version(world):
    class OnlyOld:
        async def after_work(self, item):
            if item.path.read_bytes() == b"new":
                raise Reject("landed, but never delivered")

    async with world.pump(OnlyOld) as pump:
        world.post("a", b"old")
        await world.until()
        world.post("a", b"new")
        await world.until(Kind.DECLINED)
        await replay(pump, "data/a")
        await world.until(Kind.SUPERSEDED)
    assert (world.data / "a").read_bytes() == b"new"


async def test_a_replay_of_none_or_of_several_is_refused_unless_all_are_meant(world):
    async with world.pump() as pump:
        world.post("file1")
        world.post("file2")
        await world.until(count=2)
        with pytest.raises(PumpError, match="no delivered file"):
            await replay(pump, "file3")
        with pytest.raises(PumpError, match="2 delivered files match"):
            await replay(pump, "data/file")
        assert len(await replay(pump, "data/file", several=True)) == 2
        await world.until(count=4)


@pytest.fixture
async def journal(tmp_path):
    async with open_journal(Settings(state=tmp_path)) as journal:
        yield journal


def flood(history, kind, count, name="flood"):
    for number in range(count):
        history.note(Event(kind, "f", f"{name}-{number}-{os.urandom(16).hex()}"))


async def found(history, shelf, text):
    return [event async for event in history.naming(shelf, text)]


async def size_of(journal):
    [(size,)] = await journal.database.read(lambda t: t.execute("SELECT sum(length(events)) FROM history"))
    return size or 0


async def test_a_flood_of_rejections_stays_within_the_size_and_spares_delivered_files(journal, tmp_path):
    history = History(journal, Settings(state=tmp_path, history_size="400kB"))
    flood(history, Kind.DELIVERED, 1, "precious")
    for wave in range(20):
        flood(history, Kind.REJECTED, 1000, f"wave{wave}")
        await history.flush()
    assert await size_of(journal) > 400_000
    await history.trim()
    assert await size_of(journal) < 100_000
    assert len(await found(history, TAKEN, "precious")) == 1
    assert len(await found(history, PASSED, "wave19-")) == 1000
    assert not await found(history, PASSED, "wave0-")


async def test_old_events_are_dropped(journal, tmp_path, monkeypatch):
    history = History(journal, Settings(state=tmp_path, history="1h"))
    flood(history, Kind.DELIVERED, 1)
    await history.flush()
    await history.trim()
    assert await size_of(journal)
    later = time.time_ns() + 3601 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    await history.trim()
    assert not await size_of(journal)


async def test_memory_is_bounded_while_the_journal_cannot_be_written(journal, tmp_path, monkeypatch):
    async def refuse(*_):
        raise UnavailableError("full")

    history = History(journal, Settings(state=tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(HistoryPages, "add", refuse)
        patch.setattr(module, "MOST_UNSAVED", 100_000)
        for wave in range(10):
            flood(history, Kind.REJECTED, 1000, f"wave{wave}")
            await history.flush()
    await history.flush()
    assert 0 < await size_of(journal) < 150_000  # of 250 kB
    assert len(await found(history, PASSED, "wave9-")) == 1000


async def test_a_name_that_is_not_utf8_costs_no_other_its_story(journal, tmp_path):
    history = History(journal, Settings(state=tmp_path))
    history.note(Event(Kind.DELIVERED, "f", "good"))
    history.note(Event(Kind.DELIVERED, "f", "url", path="caf\udce9"))
    assert len(await found(history, TAKEN, "good")) == len(await found(history, TAKEN, "caf\udce9")) == 1
