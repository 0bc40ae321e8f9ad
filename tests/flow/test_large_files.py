"""One file over several connections, and going on with a file after a failure."""

import fcntl
import os
import random
import re
import socket
import time

import pytest

from pump import Kind
from pump.flow.download.pieces import Pieces, with_span
from pump.flow.download.resume import is_resumable
from pump.flow.download.widening import MOST, Widening
from pump.service.pump import runtime_of
from tests.faults.origin import Origin, status
from tests.service.test_steering import edited
from tests.support.feed import Feed, listing
from tests.support.process import PumpProcess
from tests.support.waiting import eventually_async

MIB = 2**20
CONTENT = random.Random(1).randbytes(12 * MIB)
OTHER = random.Random(2).randbytes(12 * MIB)
HALF = len(CONTENT) // 2
STEP = 64 * 1024


class Served:
    """Answers with ranges, at a speed for each connection, and only as far as `limit` for now."""

    def __init__(self, speed=None):
        self.speed, self.limit, self.etag = speed, None, '"1"'
        self.on_range = None  # answers a bounded range in its place
        self.stalls = False  # at the limit, rather than hang up and refuse
        self.starts, self.sent = [], 0

    def __call__(self, request, content):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if asked and asked[2] and self.on_range:
            return self.on_range(request, content)
        if request.headers.get("If-Range", self.etag) != self.etag:
            asked = None
        start, end = (int(asked[1]), int(asked[2] or len(content) - 1) + 1) if asked else (0, len(content))
        if self.limit and start >= self.limit:
            return status(403)(request, content)
        self.starts.append(start)
        headers = {"Content_Range": f"bytes {start}-{end - 1}/{len(content)}"} if asked else {}
        request.answer(b"", 206 if asked else 200, end - start, ETag=self.etag, **headers)
        for offset in range(start, end, STEP):
            if self.limit and offset >= self.limit:
                if self.stalls:
                    request.wait_until_mended()
                request.close_connection = True
                return None
            request.wfile.write(content[offset : min(end, offset + STEP)])
            self.sent += min(STEP, end - offset)
            time.sleep(STEP / self.speed if self.speed else 0)
        return None


@pytest.fixture
def origin(world):
    with Origin(world.feed.directory) as origin:
        world.feed = Feed(origin.directory, origin.url)
        yield origin


def transfers(pump):
    return runtime_of(pump).pipelines["f"].snapshot().transfers


def assert_landed(world, content=CONTENT):
    assert listing(world.data) == {"big"}
    assert (world.data / "big").read_bytes() == content


@pytest.mark.parametrize("fields", [{}, {"identity": None, "size": None}], ids=["announced", "unknown"])
async def test_a_file_that_one_connection_limits_comes_over_several(world, origin, fields):
    served = origin.faults["big"] = Served(speed=2 * MIB)
    file = world.post("big", CONTENT, **fields)
    async with world.pump(publish=world.output) as pump:
        [seen] = await eventually_async(lambda: [t for t in transfers(pump) if t.connections > 1])
        await world.until()
        assert not transfers(pump)
        assert runtime_of(pump).pipelines["f"].snapshot().received >= len(CONTENT)
    assert (seen.path, seen.size) == ("big", len(CONTENT)) and 0 < seen.received < seen.size
    assert_landed(world)
    assert [a.checksum.digest for a in world.republished()] == [file.sha512]
    assert len(served.starts) > 2 and not world.of_kind(Kind.RETRY)


def another_version(request, content):
    start, last = map(int, re.findall(r"\d+", request.headers["Range"]))
    request.answer(
        OTHER[start : last + 1], 206, ETag='"2"', Content_Range=f"bytes {start}-{last}/{len(OTHER)}"
    )


def another_range(request, content):
    request.answer(content[:MIB], 206, ETag='"1"', Content_Range=f"bytes 0-{MIB - 1}/{len(content)}")


def whole(request, content):
    request.answer(content, ETag='"1"')


@pytest.mark.parametrize("answer", [another_version, another_range, whole, status(403)])
async def test_a_bad_answer_on_a_further_connection_leaves_the_file_to_the_first(world, origin, answer):
    served = origin.faults["big"] = Served(speed=2 * MIB)

    def on_range(request, content):
        served.speed = None
        answer(request, content)

    served.on_range = on_range
    world.post("big", CONTENT, identity=None)
    async with world.pump():
        await world.until()
    assert_landed(world)
    assert served.speed is None


async def test_a_remote_with_one_connection_is_asked_once(world, origin):
    origin.faults["big"] = Served(speed=3 * MIB)
    world.post("big", CONTENT[: 5 * MIB])
    async with world.pump(top={"remote": {"url": origin.url, "connections": 1}}):
        await world.until()
    assert origin.asked["big"] == 1


async def fail_halfway(world, origin, **fields):
    served = origin.faults["big"] = Served()
    served.limit = 6 * MIB
    world.post("big", CONTENT, **fields)
    async with world.pump():
        await world.until(Kind.RETRY, 2)
    [part] = world.data.iterdir()
    served.limit, served.starts = None, []
    return served, part


@pytest.mark.parametrize("fields", [{}, {"identity": None, "size": None}], ids=["announced", "unknown"])
async def test_a_file_goes_on_after_failures_and_a_restart(world, origin, fields):
    served, _ = await fail_halfway(world, origin, **fields)
    async with world.pump():
        await world.until()
    assert_landed(world)
    assert min(served.starts) > 5 * MIB


async def test_the_pieces_beyond_a_gap_are_kept_too(world, origin):
    served = origin.faults["big"] = Served(speed=2 * MIB)

    def on_range(request, content):  # the first connection gets no further, while this one does
        served.speed, served.limit, served.stalls = None, 1, True
        further(request, content)

    further, served.on_range = Served(), on_range
    world.post("big", CONTENT)
    async with world.pump() as pump:
        await eventually_async(lambda: further.sent > 2 * MIB and transfers(pump)[0].connections == 1)
        origin.faults["big"] = status(403)
        await world.until(Kind.RETRY)
    served = origin.faults["big"] = Served()
    async with world.pump() as pump:
        await world.until()
        received = runtime_of(pump).pipelines["f"].snapshot().received
    assert_landed(world)
    assert 0 < received <= len(CONTENT) - 2 * MIB


async def test_a_file_that_has_changed_meanwhile_starts_again(world, origin):
    served, _ = await fail_halfway(world, origin, identity=None)
    served.etag = '"2"'
    world.feed.write("big", OTHER)
    async with world.pump():
        await world.until()
    assert_landed(world, OTHER)


@pytest.mark.parametrize("place", [MIB, len(CONTENT) + 10], ids=["bytes", "record"])
async def test_a_damaged_part_is_fetched_again(world, origin, place):
    served, part = await fail_halfway(world, origin)
    with open(part, "r+b") as file:
        os.pwrite(file.fileno(), b"damage", place)
    async with world.pump():
        await world.until()
    assert_landed(world)
    assert 0 in served.starts


async def test_a_part_that_another_process_still_has_open_is_not_taken_up(world, origin):
    _, part = await fail_halfway(world, origin)
    with open(part, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        async with world.pump():
            await world.until()
        file.write(b"a late write")
    assert_landed(world)


async def test_a_part_goes_when_its_item_is_given_up(world, origin):
    served, _ = await fail_halfway(world, origin)
    served.limit = 6 * MIB
    async with world.pump(give_up=0.01):
        await world.until(Kind.DEAD)
    assert not listing(world.data)


async def test_a_part_goes_when_a_newer_version_lands(world, origin):
    served, _ = await fail_halfway(world, origin)
    served.limit = 6 * MIB
    async with world.pump():
        world.post("big", b"newer")
        await world.until(Kind.SUPERSEDED)
    assert_landed(world, b"newer")


@pytest.mark.parametrize("end", ["kill", "stop"])
async def test_a_running_transfer_goes_on_after_the_process_ends(world, origin, end):
    origin.faults["big"] = status(403)
    world.post("big", CONTENT)
    async with world.pump():
        await world.until(Kind.RETRY)
    served = origin.faults["big"] = Served(speed=4 * MIB)
    served.limit, served.stalls = 8 * MIB, True
    settings = f"""
        state = "state"
        remote = [{{ url = "{origin.url}", connections = 1 }}]
        [[flow]]
        name = "f"
        directory = "data"
        source = [{{ url = "memory://nothing" }}]
    """
    with PumpProcess(world.directory, settings) as pump:
        pump.eventually(lambda: any(map(is_resumable, world.data.glob(".pump-*"))))
        getattr(pump, end)()
    served = origin.faults["big"] = Served()
    async with world.pump():
        await world.until()
    assert_landed(world)
    assert min(served.starts) >= MIB


class Halted(Served):
    """Stalls the first request halfway, until the test ends, and answers all later ones."""

    def __call__(self, request, content):
        if self.starts:
            return super().__call__(request, content)
        first = Served(self.speed)
        first.limit, first.stalls, self.starts, self.speed = HALF, True, [0], None
        return first(request, content)

    @property
    def resumed_at(self):
        return min(self.starts[1:])


@pytest.fixture
def halted(world, origin, monkeypatch):
    monkeypatch.setattr("pump.flow.pipeline.STOP_TIMEOUT", 0.1)
    halted = origin.faults["big"] = Halted()
    world.top = {"remote": {"url": origin.url, "connections": 1}}
    return halted


async def until_halfway(pump):
    await eventually_async(lambda: [each for each in transfers(pump) if each.received == HALF])


@pytest.mark.parametrize("change", ["flow", "remote"])
async def test_a_running_transfer_goes_on_after_a_reload(world, halted, change):
    world.post("big", CONTENT)
    async with world.pump(top=world.top) as pump:
        await until_halfway(pump)
        flow, remote = ({"batch": 7}, {}) if change == "flow" else ({}, {"timeout": 100})
        assert await pump.reload(edited(pump.settings, flow, remote=world.top["remote"] | remote)) == ["f"]
        await world.until()
    assert_landed(world)
    assert halted.resumed_at >= HALF - 2 * MIB and not world.of_kind(Kind.RETRY)


async def test_a_reload_that_moves_the_directory_leaves_no_part_in_the_old_one(world, halted):
    world.post("big", CONTENT)
    old, world.data = world.data, world.directory / "new"
    async with world.pump(top=world.top, directory=old) as pump:
        await until_halfway(pump)
        await pump.reload(edited(pump.settings, {"directory": world.data}))
        await world.until()
    assert_landed(world)
    assert not listing(old)


def pump_on(host, world, database, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    pump = world.pump(top=world.top | {"journal": database.url})
    pump.settings = edited(pump.settings, state=world.directory / f"state of {host}")
    return pump


async def test_another_host_goes_on_with_the_transfer_of_one_that_stops(world, halted, database, monkeypatch):
    world.post("big", CONTENT)
    async with pump_on("first", world, database, monkeypatch) as first:
        await until_halfway(first)
        async with pump_on("second", world, database, monkeypatch):
            first.stop()
            await world.until()
    assert_landed(world)
    assert halted.resumed_at >= HALF - 2 * MIB


@pytest.mark.parametrize("is_same_host", [True, False], ids=["same host", "another host"])
async def test_the_part_of_a_killed_instance_is_taken_up_only_where_its_lock_shows(
    world, origin, halted, database, monkeypatch, is_same_host
):
    monkeypatch.setattr("pump.journal.leases.RENEWAL", 0.1)
    halted.speed = 4 * MIB  # so that the pump has time to note what it holds
    origin.faults["big"] = status(403)
    world.post("big", CONTENT)
    async with world.pump(top={"journal": database.url}):
        await world.until(Kind.RETRY)
    origin.faults["big"] = halted
    settings = f"""
        state = "state of the killed"
        journal = "{database.url}"
        remote = [{{ url = "{world.feed.base_url}", connections = 1 }}]
        [[flow]]
        name = "f"
        directory = "data"
        source = [{{ url = "memory://nothing" }}]
    """
    with PumpProcess(world.directory, settings) as killed:
        killed.eventually(lambda: any(map(is_resumable, world.data.glob(".pump-*"))))
        killed.kill()
    database.query("UPDATE leases SET expires = 0")
    async with pump_on(socket.gethostname() if is_same_host else "other", world, database, monkeypatch):
        await world.until()
    assert_landed(world)
    assert halted.resumed_at >= MIB if is_same_host else halted.resumed_at == 0


def test_spans_join_where_they_touch():
    assert with_span([(0, 2), (5, 6), (9, 10)], 2, 5) == [(0, 6), (9, 10)]
    assert with_span([(5, 6)], 0, 1) == [(0, 1), (5, 6)]


def test_pieces_cover_the_gaps_once_and_what_is_left_of_one_comes_back():
    pieces = Pieces(100, [(0, 10), (50, 60)])
    taken = list(iter(lambda: pieces.take(20), None))
    assert [(piece.start, piece.end) for piece in taken] == [(10, 30), (30, 50), (60, 80), (80, 100)]
    taken[1].start = 45
    pieces.release(taken[1])
    assert (pieces.missing, pieces.free) == (65, 5)
    assert pieces.take(20, at=30) is None


@pytest.mark.parametrize(("link", "expected"), [(10, 1), (40, 4), (1000, MOST)])
def test_connections_grow_until_the_link_is_the_limit(link, expected):
    widening, received, used = Widening(), 0, []
    for tick in range(2000):
        received += min(link, 10 * widening.wanted) * MIB // 20
        widening.observe(tick / 20, received, 2**50, widening.wanted)
        used.append(widening.wanted)
    assert used.count(expected) > 0.95 * len(used)


def test_a_file_that_the_remotes_bandwidth_limits_stays_on_one_connection():
    widening = Widening(bandwidth=8 * MIB)
    for second in range(20):
        widening.observe(second, second * 8 * MIB, 2**50, 1)
        assert widening.wanted == 1
