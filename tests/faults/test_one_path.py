"""Different files that the masks put on one local path."""

import asyncio
import time

import pytest

from pump import Kind
from tests.faults.origin import status
from tests.support.feed import Feed, listing, v03


class Reader:
    def __init__(self):
        self.seen = []
        self.failing = set()

    async def after_work(self, item):
        await asyncio.sleep(0.002)
        if item.rel_path in self.failing:
            raise RuntimeError("the database is away")
        self.seen.append(item.path.read_text())


def stations(world, numbers):
    for number in numbers:
        world.post(f"station{number}/obs.csv", str(number).encode(), pubTime=f"20200101T0000{number:02}")
    return [str(number) for number in numbers]


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
@pytest.mark.parametrize("placement", [{"mirror": False}, {"mirror": False, "filename": "latest"}])
async def test_each_has_its_steps_in_order_and_the_last_stays(world, request, engine, placement):
    top = {"journal": request.getfixturevalue("database").url} if engine == "postgresql" else {}
    expected, reader, there = stations(world, range(30)), Reader(), world.directory / "there"
    async with world.pump(reader, top=top, send={"url": f"file://{there}"}, batch=7, **placement):
        await world.until(count=30)
    assert reader.seen == expected
    assert [file.read_text() for file in (*world.data.iterdir(), *there.iterdir())] == ["29", "29"]
    assert not world.of_kind(Kind.SUPERSEDED) + world.of_kind(Kind.RETRY)


async def test_later_ones_wait_while_an_earlier_one_retries_a_step_even_over_a_restart(world):
    expected, reader = stations(world, range(5)), Reader()
    reader.failing.add("station1/obs.csv")
    async with world.pump(reader, mirror=False):
        await world.until(Kind.RETRY, 3)
    assert (reader.seen, (world.data / "obs.csv").read_text()) == (["0"], "1")
    reader.failing.clear()
    async with world.pump(reader, mirror=False):
        await world.until(count=5)
    assert reader.seen == expected


async def test_a_run_with_max_messages_does_not_wait_for_those_behind_a_failure(world):
    stations(world, range(3))
    reader = Reader()
    reader.failing.add("station0/obs.csv")
    pump = world.pump(reader, mirror=False, max_messages=3)
    await pump.run()
    assert pump.left == 3


async def test_one_that_fails_to_come_for_a_moment_keeps_its_turn(world, origin):
    feed, reader = Feed(origin.directory, origin.url), Reader()
    origin.faults["a/x"] = status(404)
    for name in "ab":
        world.upstream.post(v03(feed.write(f"{name}/x", name.encode()), origin.url).body)
    async with world.pump(reader, mirror=False, origins=origin.url):
        await world.until(Kind.RETRY, 2)
        origin.faults.clear()
        await world.until(count=2)
    assert reader.seen == ["a", "b"]


async def test_one_that_keeps_failing_is_passed_and_is_dead_when_it_comes(world, monkeypatch):
    monkeypatch.setattr("pump.journal.items.turns.PASS_AFTER", 0.1)
    stations(world, range(3))
    (world.feed.directory / "station0/obs.csv").unlink()
    async with world.pump(mirror=False):
        await world.until(count=2)
        world.feed.write("station0/obs.csv", b"0")
        [dead] = await world.until(Kind.DEAD)
    assert "station0" in dead.subject and "published later" in dead.detail
    assert (world.data / "obs.csv").read_text() == "2"


@pytest.mark.parametrize("duplicates", ["drop", "keep"])
@pytest.mark.parametrize(("discard", "ending"), [(False, Kind.DEAD), (True, Kind.DELIVERED)])
async def test_one_that_is_announced_late_has_a_turn_only_where_nothing_stays(
    world, duplicates, discard, ending
):
    stations(world, [2])
    async with world.pump(Reader(), mirror=False, discard=discard, duplicates=duplicates):
        await world.until()
        stations(world, [1])
        ended = await world.until(ending, 1 + discard)
    assert "station1" in ended[-1].subject
    assert [file.read_text() for file in world.data.iterdir()] == ([] if discard else ["2"])


async def test_the_removal_of_one_does_not_delete_another(world):
    first = world.post("a/x", b"a")
    second = world.post("b/x", b"b")
    async with world.pump(mirror=False, operations=["create", "remove"]):
        await world.until(count=2)
        world.announce(
            first, fileOp={"remove": ""}, pubTime=time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + 2))
        )
        await world.until(Kind.DECLINED)
        assert (world.data / "x").read_text() == "b"
        world.announce(
            second,
            fileOp={"remove": ""},
            pubTime=time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + 2)),
        )
        await world.until(count=3)
    assert not listing(world.data)
