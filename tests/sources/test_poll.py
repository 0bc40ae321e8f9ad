import time
import uuid

import pytest

from pump import Kind, MemoryBroker
from tests.sources.support import snapshot, write
from tests.support.waiting import eventually_async

QUICKLY = {"every": "50ms", "settle": "50ms"}


async def test_a_listing_that_fails_removes_nothing_and_is_tried_again(site, nginx):
    write(nginx.directory / "d" / "a")
    async with site.pump(source={"poll": nginx.url + "d", **QUICKLY}, operations=["create", "remove"]):
        await site.until()
        (nginx.directory / "d").rename(nginx.directory / "away")
        await site.until(Kind.DISCONNECTED, saying="404")
        assert snapshot(site.data) == {"a": b"content"}
        write(nginx.directory / "away" / "b")
        (nginx.directory / "away").rename(nginx.directory / "d")
        await site.until(count=2)
    assert site.announced() == ["a", "b"]


async def test_a_rewrite_that_an_index_page_does_not_show_is_found(site, nginx):
    minute = time.time() // 60 * 60
    write(nginx.directory / "a", b"one", minute + 1)
    async with site.pump(source={"poll": nginx.url, **QUICKLY}):
        await site.until()
        write(nginx.directory / "a", b"two", minute + 2)
        await site.until_holding({"a": b"two"})


async def test_a_growing_file_is_not_announced_until_it_stops(site, nginx):
    file, listings = write(nginx.directory / "a", b""), 0

    def grow():
        nonlocal listings
        with file.open("ab") as opened:
            opened.write(b"x")
        listings = len(nginx.requests())
        return listings > 12

    async with site.pump(source={"poll": nginx.url, "every": "100ms", "settle": "1s"}):
        await eventually_async(grow)
        assert site.announced() == []
        await site.until()
    assert (site.data / "a").read_bytes() == file.read_bytes()


async def test_a_spool_that_is_emptied_is_no_error_for_a_flow_that_removes_nothing(site, nginx):
    file = write(nginx.directory / "a")
    async with site.pump(source={"poll": nginx.url, **QUICKLY}):
        await site.until()
        file.unlink()
        before = len(nginx.requests())
        await eventually_async(lambda: len(nginx.requests()) > before + 3)
    assert not site.of_kind(Kind.DISCONNECTED)


@pytest.mark.parametrize("scheme", ["ftp", "http"])
async def test_a_password_in_the_url_is_used_but_never_passed_on(site, place, scheme):
    server, name = place.server, uuid.uuid4().hex
    broker = MemoryBroker.named(name)
    place.put("a", b"x")
    address = f"127.0.0.1:{place.port}"
    path = place.base.partition(address)[2]
    url = f"{scheme}://{server.user}:{server.password}@{address}{'/basic' * (scheme == 'http')}{path}"
    async with site.pump(source={"poll": url, **QUICKLY}, publish={"url": f"memory://{name}"}):
        await site.until()
    [message] = broker.messages
    assert server.password not in f"{message.body}{[(e.subject, e.detail, e.source) for e in site.events]}"
