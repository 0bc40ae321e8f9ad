"""A pump that stops in the middle of a send, loses its claim, and goes on after a newer version was sent.

One pump plays both parts: the first send is held at the worst moment, and its claim is ended in the database.
"""

import asyncio
import os
import types

import pytest

from pump import Announcement, Kind, Operation, Pump, Settings
from pump.journal.outputs import sends
from tests.sources.conftest import *  # noqa: F403
from tests.sources.support import EVERYTHING, write
from tests.support.waiting import eventually_async
from tests.transfer.test_contract import LARGE

SCHEMES = ["file", "sftp", "ftp", "s3"]


class Host:
    """A pump on PostgreSQL that sends the file `a`, and can be frozen when it checks its claim."""

    def __init__(self, site, place, database, *, watched, **more):
        self.site, self._database, self._watched = site, database, watched
        flow = {"name": "f", "send": {"url": place.base}, "operations": EVERYTHING[:4], **more}
        if watched:
            flow |= {"download": False, "source": {"watch": site.inbox, "settle": "50ms"}}
        else:
            flow |= {"directory": site.data}
        state = site.directory / "state"
        self.settings = Settings(state=state, journal=database.url, flow=flow, remote=place.remote)
        self.pump = Pump(self.settings)
        self.freeze = ""  # "before" or "after" the next check
        self.frozen, self.wake, self.woke = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.held = None
        self.on_waking = None  # what the destination held after the late change, before any repair

    async def pause(self, send, moment):
        if self.freeze == moment:
            self.freeze, self.held = "", send
            self.frozen.set()
            await self.wake.wait()

    async def change(self, what):
        """Give `a` these bytes, make it a link to this text, or with None remove it."""
        path = self.site.inbox / "a"
        if self._watched:
            if isinstance(what, bytes):
                write(self.site.directory / "next", what).replace(path)
            else:
                path.symlink_to(what) if what else path.unlink()
        elif isinstance(what, bytes) and len(what) > 1000:
            write(path, what)
            await self.pump.announce(Announcement(base_url=self.site.inbox.as_uri(), rel_path="a"))
        else:
            how = (
                {"operation": Operation.LINK, "link_target": what}
                if what
                else {"operation": Operation.REMOVE}
            )
            how = {"content": what} if isinstance(what, bytes) else how
            await self.pump.announce(Announcement(base_url="https://origin.example/", rel_path="a", **how))

    async def lose_the_claim_in(self, what, moment):
        self.freeze = moment
        await self.change(what)
        await eventually_async(self.frozen.is_set, what=self.site.events)
        self.query("UPDATE pump.items SET owner = NULL RETURNING id")

    async def go_on(self):
        self.wake.set()
        await eventually_async(self.woke.is_set)

    def query(self, sql):
        return self._database.query(sql)

    async def until_idle(self):
        await eventually_async(lambda: not self.query("SELECT 1 FROM pump.items"), what=self.site.events)


@pytest.fixture
def host(site, place, database, monkeypatch, stack):
    def host(**settings):
        host = Host(site, place, database, **settings)
        check, end = sends.SendFence.check, sends.SendFence.end

        async def slow_check(send):
            await host.pause(send, "before")
            await check(send)
            await host.pause(send, "after")

        async def noted_end(send, **how):
            if send is host.held:
                host.on_waking = place.contents()
            await end(send, **how)
            if send is host.held:
                host.woke.set()

        monkeypatch.setattr(sends.SendFence, "check", slow_check)
        monkeypatch.setattr(sends.SendFence, "end", noted_end)
        stack.enter_context(host.pump.events.listening(site.events.append))
        return host

    # Two hosts share no lock.
    monkeypatch.setattr(
        "pump.transfer.files._uploads", types.SimpleNamespace(setdefault=lambda _, lock: lock)
    )
    return host


async def overtake(host, place):
    await host.change(b"new")
    await eventually_async(lambda: place.contents().get("a") == b"new", what=host.site.events)
    await host.until_idle()
    await host.go_on()


@pytest.mark.parametrize(("watched", "moment"), [(False, "before"), (False, "after"), (True, "after")])
@pytest.mark.parametrize("scheme", SCHEMES)
async def test_an_old_version_never_shows_at_the_destination(host, place, watched, moment):
    host = host(watched=watched)
    async with host.pump:
        await host.lose_the_claim_in(b"old", moment)
        await overtake(host, place)
        assert host.on_waking == {"a": b"new"}
        await host.until_idle()
    assert place.contents() == {"a": b"new"}


@pytest.mark.parametrize("scheme", ["file", "sftp"])
async def test_an_old_link_never_replaces_a_newer_file(host, place):
    host = host(watched=False)
    async with host.pump:
        await host.lose_the_claim_in("b", "after")
        await overtake(host, place)
        assert host.on_waking == {"a": b"new"}
    assert os.listdir(place.directory) == ["a"]


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_file_that_a_late_removal_deletes_is_sent_again(host, place, watched):
    host = host(watched=watched)
    async with host.pump:
        await host.change(b"old")
        await host.site.until(Kind.DELIVERED)
        await host.lose_the_claim_in(None, "after")
        await overtake(host, place)
        await host.until_idle()
    assert place.contents() == {"a": b"new"}
    assert not host.query("SELECT 1 FROM pump.sends")


@pytest.mark.parametrize("scheme", ["s3"])
async def test_a_file_that_a_late_upload_in_parts_replaces_is_sent_again(host, place, site):
    host = host(watched=False, origins=site.inbox.as_uri())
    async with host.pump:
        await host.lose_the_claim_in(LARGE, "after")
        await overtake(host, place)
        await host.until_idle()
    assert place.contents() == {"a": b"new"}


@pytest.mark.parametrize("scheme", ["file"])
async def test_a_host_that_ends_between_a_late_removal_and_its_repair_still_repairs(host, place, monkeypatch):
    async def die(send, **how):
        if send is not host.held:
            return await end(send, **how)
        return host.woke.set()

    host, end = host(watched=False), sends.SendFence.end
    monkeypatch.setattr(sends.SendFence, "end", die)
    async with host.pump:
        await host.lose_the_claim_in(None, "after")
        await overtake(host, place)
        assert place.contents() == {}
    async with Pump(host.settings):
        await eventually_async(lambda: place.contents() == {"a": b"new"})
