import asyncio
import sqlite3
import threading
from collections import Counter

import pytest

from pump import Kind, PumpError, Reject, SettingsError, batched
from pump.errors import PermanentError
from tests.support.feed import listing
from tests.support.waiting import eventually_async


@pytest.mark.parametrize("stage", ["after_accept", "after_work", "after_post"])
@pytest.mark.parametrize(
    "error", [ValueError("no"), SystemExit(1), asyncio.CancelledError(), StopIteration(), GeneratorExit()]
)
async def test_a_failure_resumes_at_the_step_that_failed(world, stage, error):
    calls = Counter()

    def method(name):
        def call(self, item):
            calls[name] += 1
            if name == stage and calls[name] == 1:
                raise error

        return call

    hook = type("Flaky", (), {name: method(name) for name in ("after_accept", "after_work", "after_post")})
    world.post("x")
    async with world.pump(hook(), publish=world.output):
        await world.until()
    assert calls == {"after_accept": 1, "after_work": 1, "after_post": 1} | {stage: 2}
    assert [event.step for event in world.of_kind(Kind.RETRY)] == [f"{stage} Flaky"]
    assert len(world.of_kind(Kind.LANDED)) == len(world.republished()) == 1


async def test_after_accept_rejects_and_moves_within_the_root(world):
    class Sorter:
        def after_accept(self, item):
            if item.size == 0:
                raise Reject("empty")
            item.path = item.path.parent / ("../escaped" if item.rel_path == "bad" else "sorted/x")

    for name, content in {"empty": b"", "bad": b"1", "good": b"2"}.items():
        world.post(name, content)
    await world.pump(Sorter(), max_messages=3).run()
    assert listing(world.data) == {"sorted/x"}
    assert "empty" in world.of_kind(Kind.DECLINED)[0].detail
    assert "must stay within" in world.of_kind(Kind.DEAD)[0].detail


async def test_async_hooks_run_concurrently(world):
    together = asyncio.Barrier(5)

    class Meeting:
        async def after_work(self, item):
            await together.wait()

    for number in range(5):
        world.post(f"{number}")
    async with world.pump(Meeting()):
        assert len(await world.until(count=5)) == 5


async def test_plain_methods_share_one_thread_from_construction_to_stop(world):
    loaded = []

    class Loader:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")  # refuses any other thread

        def on_start(self):
            self.database.execute("CREATE TABLE files (name)")

        def after_work(self, item):
            self.database.execute("INSERT INTO files VALUES (?)", [item.rel_path])

        def on_stop(self):
            loaded.extend(name for (name,) in self.database.execute("SELECT name FROM files"))
            self.database.close()

    for name in "abc":
        world.post(name)
    await world.pump(Loader, max_messages=3).run()
    assert sorted(loaded) == ["a", "b", "c"]


async def test_a_plain_call_that_overruns_is_reported_and_never_overlapped(world):
    release, calls = threading.Event(), []

    class Slow:
        def after_work(self, item):
            calls.append("begin")
            release.wait()
            calls.append("end")

    world.post("a")
    world.post("b")
    async with world.pump(Slow(), hook_timeout=0.2):
        [retry] = await world.until(Kind.RETRY)
        assert "time limit" in retry.detail
        release.set()
        await world.until(count=2)
    assert calls == ["begin", "end"] * 3


async def test_an_async_call_that_overruns_is_cancelled_and_retried(world):
    class Hanging:
        async def after_work(self, item):
            if not item.attempts:
                await asyncio.Event().wait()

    world.post("x")
    async with world.pump(Hanging(), hook_timeout=0.05):
        await world.until()
    assert "time limit" in world.of_kind(Kind.RETRY)[0].detail


async def test_a_batched_hook_takes_many_items_and_only_the_bad_one_is_retried(world):
    calls, loaded = [], []

    class Loader:
        @batched
        async def after_work(self, items):
            calls.append(len(items))
            await eventually_async(lambda: len(world.of_kind(Kind.LANDED)) == 30)
            if any(item.rel_path == "20" and not item.attempts for item in items):
                raise ValueError("a bad row")
            loaded.extend(item.rel_path for item in items)

    for number in range(30):
        world.post(f"{number}")
    async with world.pump(Loader()):
        await world.until(count=30)
    assert max(calls) >= 10
    assert sorted(loaded, key=int) == [f"{number}" for number in range(30)]
    assert [event.path for event in world.of_kind(Kind.RETRY)] == [str(world.data / "20")]


async def test_housekeeping_reports_and_a_failure_there_stops_nothing(world):
    class Sloppy:
        def on_housekeeping(self):
            raise KeyError("oops")

    async with world.pump(Sloppy(), top={"housekeeping": 0.05}):
        await world.until(Kind.HOOK_FAILED, 2)
        world.post("x")
        await world.until()
    assert any(
        "delivered 1" in line.detail and "lag" in line.detail for line in world.of_kind(Kind.HOUSEKEEPING)
    )


async def test_a_hook_that_cannot_start_stops_the_start(world):
    class Broken:
        def on_start(self):
            raise OSError("no database")

    with pytest.raises(PumpError, match=r'"Broken" could not start: OSError: no database'):
        await world.pump(Broken()).run()


async def test_an_object_with_no_hook_method_is_refused(world):
    class Misspelt:
        def afterwork(self, item): ...

    with pytest.raises(SettingsError, match="has none of these methods"):
        await world.pump(Misspelt()).run()


async def test_what_a_hook_adds_to_an_announcement_is_kept_as_text(world):
    class Noter:
        def after_accept(self, item):
            item.announcement.extra["seen_at"] = item.path

        def after_work(self, item):
            if not item.attempts:
                raise ValueError("once, so that the item is stored")

    world.post("x")
    async with world.pump(Noter(), publish=world.output):
        await world.until()
    assert world.republished()[0].extra["seen_at"] == str(world.data / "x")


@pytest.mark.parametrize("error", [Reject, PermanentError])
@pytest.mark.parametrize("user", ["me", "me@example.org"])
async def test_no_event_shows_the_password_of_a_url(world, user, error):
    class Teller:
        def after_accept(self, item):
            raise error(f"not wanted: {item.url}")

    world.post("x", baseUrl=f"sftp://{user}:it's-hunter2@example.org/")
    await world.pump(Teller(), download=False, max_messages=1).run()
    texts = [f"{event.subject} {event.detail}" for event in world.events]
    assert any(f"not wanted: sftp://{user}@example.org/x" in text for text in texts)
    assert not any("hunter2" in text for text in texts)
