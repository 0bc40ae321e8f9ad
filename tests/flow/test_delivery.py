import asyncio
import errno
import hashlib
import os
import stat

import pytest

from pump import Kind, Reject
from pump.journal.items.admin import Selection
from pump.service.pump import runtime_of
from tests.flow.conftest import identity
from tests.support.feed import File, listing, missing


async def test_small_and_large_files_land_with_their_mtime_and_are_announced_onward(world):
    sizes = {"empty": 0, "a/small": 100, "a/middle": 200_000, "b/large": 3_000_000}
    files = [world.post(path, os.urandom(size), mtime="20200102T030405.5") for path, size in sizes.items()]
    async with world.pump(publish=world.output):
        await world.until(count=4)
    assert not missing(files, world.data)
    assert listing(world.data) == set(sizes)
    assert {(world.data / path).stat().st_mtime for path in sizes} == {1577934245.5}
    assert {(a.url, a.size, a.checksum.digest) for a in world.republished()} == {
        (f"https://here.example/{file.rel_path}", file.size, file.sha512) for file in files
    }


@pytest.mark.parametrize("size", [10, 1_000_000])
@pytest.mark.parametrize(
    ("lie", "cause"), [({"identity": identity(b"other")}, "checksum mismatch"), ({"size": 5}, "wrong size")]
)
async def test_a_file_that_is_not_as_announced_never_lands_and_ends_dead(world, size, lie, cause):
    world.post("x", b"." * size, **lie)
    async with world.pump(give_up=0.1, publish=world.output):
        [dead] = await world.until(Kind.DEAD)
    assert cause in dead.detail
    assert world.of_kind(Kind.RETRY)
    assert not listing(world.data)
    assert not world.republished()


@pytest.mark.parametrize("base_url", ["https://here.example/", None])
async def test_without_verification_the_true_digest_is_republished(world, base_url):
    file = world.post("x", identity=identity(b"other"), size=1)
    async with world.pump(verify="none", publish=world.output | {"base_url": base_url}):
        await world.until()
    assert [(a.size, a.checksum.digest) for a in world.republished()] == [(file.size, file.sha512)]


async def test_a_correct_file_on_disk_skips_only_the_transfer(world):
    world.data.mkdir()
    (world.data / "right").write_bytes(b"content")
    (world.data / "wrong").write_bytes(b"CONTENT")
    world.announce(File.of("right", b"content"))  # the origin does not even have it
    world.post("wrong")
    async with world.pump(publish=world.output):
        await world.until(count=2)
    assert (world.data / "wrong").read_bytes() == b"content"
    assert len(world.republished()) == 2


async def test_inline_content_needs_no_origin_and_bad_content_falls_back_to_it(world):
    world.announce(File.of("inline", b"hello"), content={"encoding": "utf-8", "value": "hello"})
    world.post("linked", b"hello", content={"encoding": "utf-8", "value": "jello"})
    async with world.pump():
        await world.until(count=2)
    assert (world.data / "inline").read_bytes() == (world.data / "linked").read_bytes() == b"hello"


async def test_a_b_a_ends_as_a_and_each_hook_sees_its_own_bytes(world):
    seen = []

    class Reader:
        async def after_work(self, item):
            await asyncio.sleep(0.02)
            seen.append(hashlib.sha512(item.path.read_bytes()).digest() == item.announcement.checksum.digest)

    for text in "ABA":
        world.announce(File.of("x", text.encode()), content={"encoding": "utf-8", "value": text})
    await world.pump(Reader(), max_messages=3).run()
    assert (world.data / "x").read_text() == "A"
    assert set(seen) == {True}


@pytest.mark.parametrize(("duplicates", "deliveries"), [("drop", 1), ("keep", 3)])
async def test_duplicates(world, duplicates, deliveries):
    file = world.post("x")
    world.announce(file)
    world.announce(file)
    async with world.pump(duplicates=duplicates, batch=3) as pump:
        await pump.drain()
    assert len(world.of_kind(Kind.DELIVERED)) == deliveries
    assert len(world.of_kind(Kind.DUPLICATE)) == 3 - deliveries


async def test_a_relay_passes_announcements_on_as_they_came(world):
    world.announce(File.of("a/x", b"never fetched"), custom={"kept": [1]})
    await world.pump(download=False, max_messages=1, publish=world.output | {"base_url": None}).run()
    [passed] = world.republished()
    assert (passed.url, passed.extra) == (f"{world.feed.base_url}a/x", {"custom": {"kept": [1]}})
    assert not world.data.exists()


async def test_what_is_published_is_true_of_a_file_that_a_hook_has_moved_and_changed(world):
    class Packer:
        def after_work(self, item):
            item.path = item.path.rename(item.path.with_suffix(".new"))
            item.path.write_bytes(b"CONTENT")

    world.post("x")
    await world.pump(Packer(), max_messages=1, publish=world.output).run()
    [announced] = world.republished()
    assert (announced.rel_path, announced.checksum.digest) == ("x.new", hashlib.sha512(b"CONTENT").digest())


async def test_discard_deletes_the_copy_only_after_every_step(world):
    read = []

    class Loader:
        def after_post(self, item):
            read.append(item.path.read_bytes())
            if len(read) == 1:
                raise OSError("the database is away")

    file = world.post("x")
    async with world.pump(Loader(), discard=True):
        await world.until()
    assert read == [b"content"] * 2
    assert not listing(world.data)
    assert file.is_in(world.feed.directory)


async def test_a_file_that_vanishes_before_any_step_has_seen_it_is_fetched_again(world):
    class Careless:
        tries = 0

        def after_work(self, item):
            self.tries += 1
            if self.tries == 1:
                item.path.unlink()
                raise OSError("gone")
            assert item.path.read_bytes() == b"content"

    world.post("x")
    async with world.pump(Careless()):
        await world.until()
    assert len(world.of_kind(Kind.LANDED)) == 2


async def test_a_link_in_the_directory_cannot_lead_a_file_out_of_it(world):
    (outside := world.directory / "outside").mkdir()
    world.data.mkdir()
    (world.data / "out").symlink_to(outside)
    world.post("out/deeper/small")
    world.post("out/large", b"." * 2_000_000)
    async with world.pump():
        dead = await world.until(Kind.DEAD, 2)
    assert all("leads out of" in event.detail for event in dead)
    assert not list(outside.iterdir())


async def test_a_bad_message_is_kept_and_can_be_judged_again(world):
    world.upstream.post(b"{not json")
    world.post("x")
    async with world.pump(origins="https://elsewhere.example/") as pump:
        await world.until(Kind.REFUSED, 2)
        retries = runtime_of(pump).context.journal.admin
        assert (await retries.find(Selection(), 10))[0].message == "{not json"
    async with world.pump() as pump:
        await runtime_of(pump).context.journal.admin.revive(Selection(), 0)
        await world.until()
    assert listing(world.data) == {"x"}


async def test_operations_that_the_flow_does_not_obey_are_skipped(world):
    file = world.post("x")
    world.announce(file, fileOp={"remove": ""})
    async with world.pump():
        await world.until()
        await world.until(Kind.SKIPPED)
    assert file.is_in(world.data)


async def test_a_young_file_waits_and_is_not_lost(world):
    file = world.post("x", mtime="29990101T000000")
    async with world.pump(min_file_age=0.3):
        [delivered] = await world.until()
    assert delivered.time - world.of_kind(Kind.ACCEPTED)[0].time > 0.2
    assert file.is_in(world.data)


@pytest.mark.parametrize(("flow", "most"), [({}, 100), ({"overflow": "journal", "spool": 300}, 300)])
async def test_a_stuck_hook_stops_intake(world, flow, most):
    release = asyncio.Event()

    class Stuck:
        async def after_work(self, item):
            await release.wait()
            raise Reject("enough")

    for number in range(500):
        world.announce(File.of(f"{number}", b""), content={"encoding": "utf-8", "value": ""})
    async with world.pump(Stuck(), batch=10, **flow):
        await world.until(Kind.LANDED, 20)
        await world.until(Kind.ACCEPTED, most if flow else 20)
        await asyncio.sleep(0.3)  # time to take too many
        assert len(world.of_kind(Kind.ACCEPTED)) <= most
        release.set()
        await world.until(Kind.DECLINED, 500)


@pytest.mark.parametrize(
    "base_url", ["http://[::1]@]/", f"http://{'é' * 400}@example.org/"], ids=["odd", "long"]
)
async def test_a_server_that_the_journal_cannot_keep_is_refused(world, base_url):
    world.post("bad", baseUrl=base_url)
    world.post("good")
    await world.pump(max_messages=1).run()
    assert "the base URL" in world.of_kind(Kind.REFUSED)[0].detail
    assert listing(world.data) == {"good"}


async def test_a_message_that_breaks_the_masks_is_dead_and_the_next_proceeds(world):
    world.post("bad", pubTime="99991230T000000")
    world.post("good")
    await world.pump(filename="{published[+9d]:%Y}", max_messages=1).run()
    assert "out of range" in world.of_kind(Kind.REFUSED)[0].detail
    assert len(world.of_kind(Kind.DELIVERED)) == 1


async def test_files_land_where_directories_cannot_be_synced(world, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    world.post("a/x")
    await world.pump(max_messages=1).run()
    assert len(world.of_kind(Kind.DELIVERED)) == 1


async def test_a_write_that_fails_only_at_its_close_is_retried(world, monkeypatch):
    real_close, failures = os.close, [OSError(errno.EDQUOT, "Disk quota exceeded")]

    def close(descriptor):
        is_temporary = os.readlink(f"/proc/self/fd/{descriptor}").endswith(".part")
        real_close(descriptor)
        if is_temporary and failures:
            raise failures.pop()

    monkeypatch.setattr(os, "close", close)
    world.post("x")
    async with world.pump():
        await world.until()
    assert [event.detail for event in world.of_kind(Kind.RETRY)] == ["Disk quota exceeded"]
    assert listing(world.data) == {"x"}
