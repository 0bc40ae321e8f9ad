"""A feed that names more origins than a flow has pools for. No request leaves the process."""

import asyncio
import collections
import time

import pytest

from pump import Kind
from pump.errors import UnavailableError
from pump.flow.origins import scheduler
from pump.service.pump import runtime_of
from pump.transfer.http.client import HttpClient
from tests.support.feed import File, missing
from tests.support.waiting import eventually_async


class Servers:
    """Stands in for every HTTP server."""

    def __init__(self, world, count):
        self.urls = [f"https://host{n}.invalid/" for n in range(count)]
        self.files = [File.of(f"file{n}", b"content") for n in range(count)]
        self.origins = [*self.urls, world.feed.base_url]
        self.asked = collections.Counter()
        self.open = self.most_open = 0
        self.refusal = None
        self._world = world

    def announce(self):
        for file, url in zip(self.files, self.urls, strict=True):
            self._world.announce(file, baseUrl=url)

    async def fetch(self, url, sink, guard, size=None):
        self.asked[url] += 1
        if self.refusal:
            raise self.refusal
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        await asyncio.sleep(0.1)
        self.open -= 1
        await sink.start(offset=0, version=None, mtime=None)
        await sink.write(b"content")


@pytest.fixture
def servers(world, monkeypatch):
    servers = Servers(world, 60)
    monkeypatch.setattr(scheduler, "MANY_POOLS", 4)
    monkeypatch.setattr(scheduler, "MOST_POOLS", 20)
    monkeypatch.setattr(HttpClient, "fetch", servers.fetch)
    return servers


async def test_origins_beyond_the_limit_wait_for_their_turn(world, servers):
    servers.announce()
    async with world.pump(origins=servers.origins):
        await world.until(count=60)
    assert not missing(servers.files, world.data)
    assert servers.most_open <= 20


async def test_a_crowd_of_absent_origins_holds_up_no_other_and_is_caught_up(world, servers):
    servers.refusal = UnavailableError("connection refused")
    servers.announce()
    async with world.pump(origins=servers.origins):
        await eventually_async(lambda: len(servers.asked) == 60 and min(servers.asked.values()) > 1)
        healthy = world.post("healthy")
        await world.until()
        servers.refusal = None
        await world.until(count=61)
    assert not missing([healthy, *servers.files], world.data)
    assert len(world.of_kind(Kind.ORIGIN_PAUSED)) == 60


async def test_an_origin_without_a_pool_is_still_left_alone_for_as_long_as_it_asked(world, servers):
    servers.refusal = UnavailableError("429", retry_after=600)
    servers.announce()
    async with world.pump(origins=servers.origins) as pump:
        await world.until(Kind.ORIGIN_PAUSED, 60)
        await eventually_async(lambda: len(runtime_of(pump).pipelines["f"]._scheduler._pools) <= 4)
        world.post("healthy")
        await world.until()
        breakers = runtime_of(pump).pipelines["f"]._scheduler._idle_breakers.values()
        assert min(breaker.next_probe for breaker in breakers) > time.monotonic() + 500
    assert set(servers.asked.values()) == {1}
