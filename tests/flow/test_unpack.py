"""`unpack`, and `download_link`: files that take more than reading their URL."""

import bz2
import gzip
import hashlib
import json
import lzma
import random

import pytest

from pump import Announcement, Kind
from pump.announcement import Operation
from tests.servers.nginx import Nginx
from tests.support.waiting import eventually_async

FORMATS = {"gz": lambda data: gzip.compress(data, 1), "BZ2": bz2.compress, "xz": lzma.compress}
NOISE = random.Random(0).randbytes(300_000)


def landed(world):
    return {file.name: file.read_bytes() for file in world.data.glob("*")}


@pytest.mark.parametrize("suffix", FORMATS)
async def test_a_file_is_verified_packed_and_lands_and_is_announced_unpacked(world, suffix):
    pack = FORMATS[suffix]
    wanted = {"small": b"text", "empty": b"", "large": NOISE + bytes(3 * 2**20), "two": b"ab", "plain": b"p"}
    async with world.pump(unpack=True, publish=world.output):
        for name in "small", "empty", "large":
            world.post(f"{name}.{suffix}", pack(wanted[name]), contentType="application/gzip")
        world.post(f"two.{suffix}", pack(b"a") + pack(b"b") + bytes(8))
        world.post("plain", b"p")
        await world.until(count=5)
    assert landed(world) == wanted
    assert {
        a.rel_path: (a.size, a.checksum.digest, a.extra.get("contentType")) for a in world.republished()
    } == {name: (len(content), hashlib.sha512(content).digest(), None) for name, content in wanted.items()}


@pytest.mark.parametrize("suffix", FORMATS)
async def test_a_damaged_file_or_one_past_the_limit_leaves_nothing(world, suffix):
    pack = FORMATS[suffix]
    good = pack(NOISE)
    bad = {"cut": good[:-9], "plain": b"text" * 9, "empty": b"", "tail": good + b"x" + good[1:]}
    bad |= {"flipped": good[:999] + bytes([good[999] ^ 1]) + good[1000:], "bomb": pack(bytes(2**21))}
    async with world.pump(unpack=True, max_unknown_size="1MiB"):
        for name, content in bad.items():
            world.post(f"{name}.{suffix}", content)
        dead = await world.until(Kind.DEAD, len(bad))
    for event in dead:
        assert (
            "more than 1,048,576 bytes" if "bomb" in event.subject else "cannot be unpacked"
        ) in event.detail
    assert not landed(world)


async def test_a_damaged_file_with_no_checksum_is_tried_again(world):
    world.feed.write("a.gz", gzip.compress(NOISE)[:1000])
    async with world.pump(unpack=True, mirror=False) as pump:
        await pump.announce(world.feed.base_url + "a.gz")
        await world.until(Kind.RETRY)
        world.feed.write("a.gz", gzip.compress(NOISE))
        await world.until()
    assert landed(world) == {"a": NOISE}


async def test_a_waiting_item_that_moves_to_a_new_directory_is_unpacked_as_its_new_name_says(world):
    async with world.pump(mirror=False, directory=world.directory / "old") as pump:
        await pump.announce(world.feed.base_url + "a.gz")
        await world.until(Kind.RETRY)
    world.feed.write("a.gz", gzip.compress(b"a"))
    async with world.pump(mirror=False, unpack=True):
        await world.until()
    assert landed(world) == {"a": b"a"}


async def test_a_mask_may_unpack_and_a_removal_finds_the_unpacked_file(world):
    masks = [{"accept": "keep"}, {"accept": "", "unpack": True}]
    async with world.pump(mask=masks, operations=["create", "remove"]) as pump:
        world.post("keep.gz", packed := gzip.compress(b"a"))
        world.post("a.gz", packed)
        await world.until(count=2)
        assert landed(world) == {"keep.gz": packed, "a": b"a"}
        await pump.announce(
            Announcement(base_url=world.feed.base_url, rel_path="a.gz", operation=Operation.REMOVE)
        )
        await world.until(count=3)
    assert landed(world) == {"keep.gz": packed}


async def test_a_link_is_exchanged_at_each_attempt_and_the_key_stays_with_its_remote(world, nginx, stack):
    store = stack.enter_context(Nginx())
    (store.directory / "b").write_bytes(b"file")
    answer = nginx.directory / "a"
    remote = {"url": nginx.url, "headers": {"Authorization": "key"}, "download_link": "data.url"}
    async with world.pump(origins=(), top={"remote": remote}) as pump:
        answer.write_text('{"error": "no such file"}')
        await pump.announce(nginx.url + "a")
        assert 'with a URL in "data.url"' in (await world.until(Kind.RETRY))[0].detail
        answer.write_text(json.dumps({"data": {"url": f"{store.url}expired?signature=secret"}}))
        await eventually_async(lambda: "404" in world.of_kind(Kind.RETRY)[-1].detail)
        answer.write_text(json.dumps({"data": {"url": f"{store.url}b?signature=secret"}}))
        [event] = await world.until()
    assert (landed(world), event.subject) == ({"a": b"file"}, nginx.url + "a")
    assert {each.authorization for each in nginx.requests()} == {"key"}
    assert {each.authorization for each in store.requests()} == {""}
    assert "secret" not in repr(world.events)
    assert not any(b"signature=" in file.read_bytes() for file in (world.directory / "state").glob("*"))


@pytest.mark.parametrize(
    "cause", ['"file:" URL', "larger than the limit", "not under any of the flow's origins"]
)
async def test_a_link_that_may_not_be_followed_is_dead(world, nginx, cause):
    link = {'"': world.feed.base_url, "l": "x" * 2**20, "n": nginx.tls_url}[cause[0]]
    (nginx.directory / "a").write_text(json.dumps({"url": link}))
    async with world.pump(
        origins=nginx.url, top={"remote": {"url": nginx.url, "download_link": "url"}}
    ) as pump:
        await pump.announce(nginx.url + "a")
        assert cause in (await world.until(Kind.DEAD))[0].detail
