"""What holds for every watched or polled place."""

import pytest

from pump import Kind
from tests.sources.support import OLD, snapshot, write

pytestmark = pytest.mark.parametrize("kind", ["watch", "http", "sftp", "ftp", "s3"])


@pytest.fixture
def scheme(kind):
    return "file" if kind == "watch" else kind


@pytest.fixture
def reading(site, place, kind):
    def reading(source=None, **flow):
        if kind == "watch":
            return site.watching(watch={"watch": place.directory} | (source or {}), **flow)
        source = {"poll": place.base, "every": "50ms", "settle": "50ms"} | (source or {})
        return site.pump(source=source, remote=place.remote, **flow)

    return reading


def remove(place, name):
    place.store.delete(name) if hasattr(place, "store") else (place.directory / name).unlink()


async def test_each_version_is_announced_once_whatever_its_mtime_and_across_restarts(site, place, reading):
    place.put("deep/é #1?.txt", b"first", OLD + 500)
    place.put("deep/.pump-1-2-3.part", b"half")
    async with reading(remember=0):
        await site.until()
        place.put("older", b"moved in", OLD)
        await site.until(count=2)
    place.put("while down", b"oldest", OLD - 500)
    place.put("older", b"MOVED IN", OLD - 100)
    async with reading(remember=0):
        await site.until(count=4)
        await site.let_it_look(place.put)
    assert site.announced() == ["%C3%A9%20%231%3F.txt", "older", "older", "while%20down"]
    expected = {"deep/é #1?.txt": b"first", "older": b"MOVED IN", "while down": b"oldest"}
    assert expected.items() <= snapshot(site.data).items()


async def test_a_file_waits_for_its_marker(site, place, reading):
    place.put("a", b"half")
    async with reading({"marker": ".done"}):
        await site.let_it_look(
            lambda name, content: (place.put(name, content), place.put(f"{name}.done", b""))
        )
        assert site.announced() == []
        place.put("a", b"half and half")
        place.put("a.done", b"")
        await site.until(count=3)
    assert site.announced() == ["a"]
    assert (site.data / "a").read_bytes() == b"half and half"


async def test_a_removal_is_announced_only_to_a_flow_that_obeys_it(site, place, reading):
    for name in "abc":
        place.put(name, b"x")
    async with reading():
        await site.until(count=3)
        remove(place, "a")
        await site.let_it_look(place.put)
    async with reading(operations=["create", "remove"]):
        remove(place, "b")
        await site.until(count=6)
    assert site.announced() == ["a", "b", "b", "c"]
    assert [name for name in "abc" if (site.data / name).exists()] == ["a", "c"]


async def test_subdirectories_can_be_left_out(site, place, reading):
    place.put("below/a", b"x")
    async with reading({"recursive": False}):
        await site.let_it_look(place.put)
    assert site.announced() == []


async def test_a_place_that_has_lost_everything_removes_nothing_without_consent(site, place, reading, kind):
    place.put("a", b"x")
    async with reading(operations=["create", "remove"]):
        await site.until()
    remove(place, "a")
    if kind == "watch":
        place.directory.rmdir()
        place.directory.mkdir()
    async with reading(operations=["create", "remove"]):
        await site.until(Kind.DISCONNECTED, saying="Nothing is removed")
        assert snapshot(site.data) == {"a": b"x"}
        if kind == "watch":
            write(place.directory / ".pump-here")
        else:
            place.put(".pump-here" if kind != "http" else "b", b"")  # index pages hide such names
        await site.until_holding({"b": b""} if kind == "http" else {})
