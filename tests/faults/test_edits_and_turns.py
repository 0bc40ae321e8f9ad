"""No wrong or lost file when `directory` is edited, files share a path, or a hook fails halfway."""

import asyncio
import gzip
import json
import sqlite3
import time
from contextlib import closing

import pytest

from pump import Kind
from pump.fs.mounts import _is_as_before
from pump.service.pump import runtime_of
from tests.servers.base import HOST, free_port
from tests.support.feed import Feed, File, listing, v03
from tests.support.waiting import eventually_async

REMOVING = ["create", "remove", "rename"]


def contents(directory):
    return {name: (directory / name).read_bytes() for name in listing(directory)}


def soon():
    return time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() + 2))


class Gate:
    """Fails the items for which `shut` is true, and notes the others."""

    def __init__(self, shut=lambda item: False):
        self.shut, self.passed = shut, []

    async def after_work(self, item):
        if self.shut(item):
            raise RuntimeError("the database is away")
        self.passed.append(item.rel_path)


@pytest.fixture
def there(world):
    return world.directory / "there"


@pytest.fixture
def send(there):
    return {"url": f"file://{there}"}


async def until_ended(world, count):
    kinds = Kind.DELIVERED, Kind.SUPERSEDED, Kind.DECLINED, Kind.DEAD
    await eventually_async(
        lambda: sum(len(world.of_kind(kind)) for kind in kinds) >= count, what=world.events
    )


async def leave_waiting(world, count=1, **flow):
    async with world.pump(Gate(lambda item: True), **flow):
        await eventually_async(lambda: len({event.item for event in world.of_kind(Kind.RETRY)}) == count)


async def test_after_an_edit_an_old_version_is_not_sent_over_a_new_one(world, send, there):
    world.post("x", b"v1")
    await leave_waiting(world, send=send)
    world.post("x", b"newer")
    gate = Gate(lambda item: item.size == 2 and not world.of_kind(Kind.DELIVERED))
    async with world.pump(gate, send=send, directory=world.directory / "new"):
        await until_ended(world, 2)
    assert contents(there) == {"x": b"newer"}


async def test_after_an_edit_files_keep_their_paths_at_a_destination(world, send, there):
    def below(top):
        masks = [{"accept": f"/{name}/", "directory": str(top / name.upper())} for name in "ab"]
        return {"directory": top, "mirror": False, "mask": masks, "send": send}

    world.post("a/x", b"a")
    world.post("b/x", b"b")
    await leave_waiting(world, 2, **below(world.data))
    async with world.pump(Gate(), **below(world.directory / "new")):
        await until_ended(world, 2)
    assert contents(there) == {"A/x": b"a", "B/x": b"b"}


async def test_after_an_edit_files_with_one_path_keep_their_order(world, send, there):
    world.post("a/x", b"1")
    world.post("b/x", b"2")
    await leave_waiting(world, send=send, mirror=False)
    world.post("c/x", b"3")
    async with world.pump(gate := Gate(), send=send, mirror=False, directory=world.directory / "new"):
        await until_ended(world, 3)
    assert (gate.passed, contents(there)) == (["a/x", "b/x", "c/x"], {"x": b"3"})


async def test_after_an_edit_a_file_obeys_its_own_removal(world):
    file, new = world.post("x"), world.directory / "new"
    (world.feed.directory / "x").unlink()
    await leave_waiting(world, operations=REMOVING)
    world.feed.write("x", b"content")
    async with world.pump(operations=REMOVING, directory=new):
        await world.until()
        world.announce(file, fileOp={"remove": ""}, pubTime=soon())
        await until_ended(world, 2)
    assert not listing(new)


async def test_a_directory_that_was_moved_with_its_only_copies_is_followed(world, send, there):
    world.post("x", identity=None)
    await leave_waiting(world, send=send)
    (world.feed.directory / "x").unlink()
    async with world.pump(Gate(), send=send, directory=world.data.rename(world.directory / "new")):
        await world.until()
    assert contents(there) == {"x": b"content"}


async def test_items_from_before_there_were_turns_get_theirs(world):
    names = [f"s{number:02}/x" for number in range(12)]
    for number, name in enumerate(names):
        world.post(name, b"%d" % number, pubTime=f"20200101T0000{number:02}")
    async with world.pump(Gate(lambda item: True), mirror=False):
        await world.until(Kind.ACCEPTED, 12)
        await world.until(Kind.RETRY)
    with closing(sqlite3.connect(world.directory / "state/journal.sqlite")) as journal, journal:
        journal.execute("UPDATE items SET path = NULL, turn = NULL, file = NULL, step = ''")
        journal.execute("UPDATE routes SET due = 0")
        journal.execute("DELETE FROM notes")
    async with world.pump(gate := Gate(), mirror=False):
        await until_ended(world, 12)
    assert gate.passed == names


async def test_files_that_a_hook_puts_on_one_path_take_turns(world):
    class Latest:
        async def after_accept(self, item):
            item.path = "latest"

    names = [f"s{number:02}" for number in range(15)]
    for number, name in enumerate(names):
        world.post(name, bytes(3_000_000 if number % 5 == 0 else number), pubTime=f"20200101T0000{number:02}")
    async with world.pump(Latest(), gate := Gate()):
        await until_ended(world, 15)
    assert gate.passed == names


async def test_files_that_a_hook_gives_paths_of_their_own_wait_for_no_scan(world, monkeypatch):
    class Apart:
        async def after_accept(self, item):
            item.path = item.rel_path.replace("/", "_")

    monkeypatch.setattr("pump.flow.origins.scheduler.SCAN_INTERVAL", 600)
    for number in range(20):
        world.post(f"s{number}/x")
    async with world.pump(Apart(), mirror=False):
        await world.until(count=20)
    assert len(listing(world.data)) == 20


async def test_an_origin_that_is_down_does_not_hold_a_path_against_another(world, origin, monkeypatch):
    monkeypatch.setattr("pump.journal.items.turns.PASS_AFTER", 0.1)
    down, feed = f"http://{HOST}:{free_port()}/", Feed(origin.directory, origin.url)
    world.upstream.post(v03(File.of("a/x", b"a"), down).body)
    world.upstream.post(v03(feed.write("b/x", b"b"), origin.url).body)
    async with world.pump(mirror=False, origins=[origin.url, down]):
        await world.until()
    assert contents(world.data) == {"x": b"b"}


@pytest.mark.parametrize("first", [[], [Gate()]], ids=["first hook", "second hook"])
async def test_a_hook_that_fails_with_its_file_half_written_gets_a_new_copy(world, send, there, first):
    class Upper:
        calls = 0

        def after_work(self, item):
            content = item.path.read_bytes().upper()
            self.calls += 1
            item.path.write_bytes(content if self.calls > 3 else content[:2])
            if self.calls <= 3:
                raise OSError(28, "No space left on device")

    world.post("x")
    async with world.pump(*first, Upper(), send=send):
        await world.until()
    assert contents(there) == {"x": b"CONTENT"}


async def test_a_file_that_a_hook_has_taken_away_is_not_missed(world):
    class Archiver:
        failed = False

        def after_work(self, item):
            item.path.rename(world.directory / "archived")
            (world.feed.directory / "x").unlink()

        def after_post(self, item):
            if not self.failed:
                self.failed = True
                raise RuntimeError("once")

    world.post("x")
    async with world.pump(Archiver()):
        await world.until()
    assert len(world.of_kind(Kind.LANDED)) == 1


async def test_two_files_that_end_at_one_name_do_not_fetch_each_other_for_ever(world, send, there):
    task = {"name": "t", "command": ["gunzip", "--force", "{path}"], "match": r"\.gz$", "result": "{stem}"}
    there.write_text("in the way")
    world.post("x", b"plain")
    async with world.pump(tasks=["t"], top={"task": [task]}, send=send):
        await world.until(Kind.RETRY)
        world.post("x.gz", gzip.compress(b"packed"))
        await eventually_async(lambda: any("changed again" in e.detail for e in world.of_kind(Kind.RETRY)))


async def test_a_hook_that_is_cut_short_twice_while_it_rewrites_its_file_still_ends(
    world, send, there, monkeypatch
):
    monkeypatch.setattr("pump.flow.pipeline.STOP_TIMEOUT", 0.05)

    class Upper:
        calls = 0

        async def after_work(self, item):
            content = item.path.read_bytes()
            self.calls += 1
            item.path.write_bytes(content.upper() if self.calls > 2 else content[:2])
            if self.calls <= 2:
                await asyncio.Event().wait()

    hook = Upper()
    world.post("x")
    for calls in (1, 2):
        async with world.pump(hook, send=send):
            await eventually_async(lambda calls=calls: hook.calls == calls)
    async with world.pump(hook, send=send):
        await world.until()
    assert contents(there) == {"x": b"CONTENT"}


async def test_a_rename_never_takes_another_files_bytes(world):
    world.post("a/x", b"aaa")
    world.post("b/x", b"bbb")
    rename = {"baseUrl": world.feed.base_url, "relPath": "a/y", "fileOp": {"rename": "a/x"}}
    async with world.pump(mirror=False, operations=REMOVING):
        await world.until(count=2)
        world.upstream.post(json.dumps(rename | {"pubTime": soon()}))
        await eventually_async(lambda: world.of_kind(Kind.RETRY) or (world.data / "y").exists())
        (world.feed.directory / "a/x").rename(world.feed.directory / "a/y")
        await until_ended(world, 4)
    assert contents(world.data) == {"x": b"bbb", "y": b"aaa"}


async def test_a_removal_that_comes_after_remember_spares_another_file(world):
    flow = {"mirror": False, "operations": REMOVING, "remember": 0.01}
    first = world.post("a/x", b"a")
    world.post("b/x", b"b")
    async with world.pump(**flow):
        await world.until(count=2)
    async with world.pump(**flow) as pump:
        await runtime_of(pump).prune()
        world.announce(first, fileOp={"remove": ""}, pubTime=soon())
        await until_ended(world, 3)
    assert contents(world.data) == {"x": b"b"}


@pytest.mark.parametrize(
    ("before", "now", "same"),
    [
        ("ext4 /", "ext4 /", True),
        ("ext4 /", None, False),
        ("nfs4 /", "ext4 /", False),
        ("ext4 /", "ext4 /mnt/disk", False),
        ("ext4 /data", "ext4 /mnt/disk/data", False),
        ("ext4 /pods/1/volume", "ext4 /pods/2/volume", True),
    ],
)
def test_a_volume_whose_disk_is_missing_on_the_host_is_told_from_a_new_container(before, now, same):
    assert _is_as_before(now, before) == same


async def test_a_renamed_flow_misses_the_disk_that_it_had(world, monkeypatch):
    table = {str(world.data): "ext4 /"}
    monkeypatch.setattr("pump.fs.mounts._read_table", lambda: dict(table))
    world.post("a")
    async with world.pump():
        await world.until()
    table.clear()
    async with world.pump(name="renamed") as pump:
        world.post("b")
        await eventually_async(lambda: "not mounted" in str(world.events) or (world.data / "b").exists())
        assert not (await pump.status()).healthy
    assert listing(world.data) == {"a"}
