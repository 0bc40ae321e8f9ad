import asyncio
import subprocess
import sys
import threading
import time

import pytest

from pump import Announcement, Kind, PumpError
from pump.background import in_thread
from pump.item import Refusal
from pump.journal.items.admission import RefusedArrival
from pump.routing.origins import Trust
from pump.service.pump import runtime_of
from tests.servers.base import PROJECT
from tests.support.feed import File, listing
from tests.support.waiting import eventually_async


async def test_max_messages_admits_that_many_and_leaves_the_rest_on_the_broker(world):
    for number in range(8):
        world.post(f"{number}")
    await world.pump(batch=1, max_messages=5).run()
    assert listing(world.data) == set("01234")
    pump = world.pump(max_messages=3)
    await pump.run()
    assert listing(world.data) == set("01234567")
    assert pump.left == 0


async def test_max_messages_stops_when_each_item_has_failed_once(world):
    world.post("good")
    world.announce(File.of("absent", b"x"))
    for number in range(40):
        world.announce(File.of(f"{number}", b"x"), baseUrl="http://127.0.0.1:1/")
    pump = world.pump(max_messages=42, origins=[world.feed.base_url, "http://127.0.0.1:1/"])
    await pump.run()
    assert (pump.left, listing(world.data)) == (41, {"good"})


async def test_max_messages_does_not_answer_for_what_another_pump_has_admitted(world):
    class Neighbour:
        async def after_work(self, item):
            items = runtime_of(pump).context.journal.items(pump.settings.flow[0])
            await items.admit(
                [], [RefusedArrival(Refusal(Trust.OWN), "theirs", "it is no message")], time.time()
            )

    world.post("ours")
    pump = world.pump(Neighbour(), max_messages=1)
    await pump.run()
    assert (pump.left, len(world.of_kind(Kind.DELIVERED))) == (0, 1)


async def test_a_file_is_done_when_the_loop_asks_for_the_next(world):
    for name in "abc":
        world.post(name)
    seen = []
    async with world.pump(files=True) as pump:
        async for item in pump.files():
            seen.append(item.rel_path)
            if len(seen) == 2:
                break
    assert [event.path for event in world.of_kind(Kind.DELIVERED)] == [str(world.data / seen[0])]
    again = []
    async with world.pump(files=True) as pump:
        async for item in pump.files():
            again.append(item.rel_path)
            if len(again) == 2:
                pump.stop()
    assert sorted([seen[0], *again]) == ["a", "b", "c"]
    assert len(world.of_kind(Kind.DELIVERED)) == len(world.of_kind(Kind.LANDED)) == 3


async def test_the_loop_ends_with_max_messages(world):
    for name in "abc":
        world.post(name)
    async with world.pump(files=True, max_messages=2) as pump:
        assert len([item async for item in pump.files()]) == 2


async def test_announce_commits_straight_to_the_journal(world):
    world.feed.write("a b", b"1")
    announcement = Announcement(base_url=world.feed.base_url, rel_path="late")
    async with world.pump(source=[], strip=99) as pump:
        verdicts = await pump.announce(f"{world.feed.base_url}a%20b", announcement, announcement)
        assert [event.kind for event in verdicts] == [Kind.ACCEPTED, Kind.ACCEPTED, Kind.DUPLICATE]
        with pytest.raises(PumpError, match="base URL"):
            await pump.announce(Announcement(base_url="", rel_path="x"))
    with pytest.raises(PumpError, match="not running"):
        await pump.announce(announcement)
    world.feed.write("late", b"2")
    async with world.pump(source=[]):
        await world.until(count=2)
    assert listing(world.data) == {"a b", "late"}


@pytest.fixture
async def short_idle_timeout(monkeypatch):
    """Idle threads end soon. Those of earlier tests each get one more call, and so start a new wait."""
    monkeypatch.setattr("pump.background.THREAD_IDLE_TIMEOUT", 0.1)
    together = threading.Barrier(threading.active_count())
    await asyncio.gather(*(in_thread(together.wait) for _ in range(together.parties)))


@pytest.mark.usefixtures("short_idle_timeout")
@pytest.mark.parametrize("how", ["exit", "cancel"])
async def test_it_leaves_no_task_or_thread_behind(world, how):
    class Hook:
        def after_work(self, item): ...

    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())  # an earlier test's hook may be stuck
    world.post("x")
    pump = world.pump(Hook(), publish=world.output)
    if how == "exit":
        async with pump:
            await world.until()
    else:
        task = asyncio.create_task(pump.run())
        await world.until()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert asyncio.all_tasks() == tasks
    await eventually_async(
        lambda: not any(t.name.startswith("pump") for t in {*threading.enumerate()} - threads)
    )


async def test_a_second_pump_on_the_same_state_is_refused(world):
    async with world.pump():
        with pytest.raises(PumpError, match="another pump is already running"):
            await world.pump().run()
        world.post("x")
        await world.until()


QUIET = """
import asyncio, logging, signal, warnings
from pump import Kind, Pump, Settings

def process_state():
    with warnings.catch_warnings(action="ignore"):  # policies are deprecated since Python 3.14
        return *map(signal.getsignal, (signal.SIGTERM, signal.SIGINT)), asyncio.get_event_loop_policy()

async def main():
    sources = [{"url": "amqp://127.0.0.1:1"}, {"url": "mqtt://127.0.0.1:1"}]
    before = process_state()
    flow = {"name": "f", "directory": "data", "source": sources, "max_messages": 1}
    async with Pump(Settings(state="state", flow=flow), files=True) as pump:
        await pump.announce("http://127.0.0.1:1/x")
        assert [item async for item in pump.files()] == []
        assert process_state() == before
    assert pump.left == 1 and not logging.root.handlers

asyncio.run(main(), debug=False)
"""


def test_it_prints_nothing_and_takes_nothing_over_even_when_all_goes_wrong(tmp_path):
    command = [sys.executable, "-X", "dev", "-c", QUIET]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": PROJECT}, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
