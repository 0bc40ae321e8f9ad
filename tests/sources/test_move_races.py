"""delete_at_origin, when a file is replaced between the look at it and its deletion."""

import asyncio
import os
import time

import asyncssh
import pytest

from pump import Kind
from pump.flow.steps import delete_remote
from pump.transfer.ftp.client import FtpClient
from pump.transfer.s3 import S3Client
from pump.transfer.sftp import SftpClient
from tests.servers import odd
from tests.sources.support import OLD, snapshot, write

CHANGES = {"sftp": (SftpClient, "rename"), "ftp": (FtpClient, "rename"), "s3": (S3Client, "remove_version")}


@pytest.fixture(autouse=True)
def no_wait_for_the_clock(monkeypatch):
    monkeypatch.setattr(delete_remote, "CLOCK_STEP", 0)


def moving(site, remote):
    source = {"poll": remote["url"], "every": "50ms", "settle": "50ms"}
    return site.pump(source=source, remote=remote, delete_at_origin=True)


def around_first_change(monkeypatch, scheme, before, after=None):
    kind, name = CHANGES[scheme]
    change = getattr(kind, name)

    async def once(*arguments, **keywords):
        monkeypatch.setattr(kind, name, change)
        before()
        await change(*arguments, **keywords)
        if after:
            await after()

    monkeypatch.setattr(kind, name, once)


@pytest.mark.parametrize("scheme", CHANGES)
async def test_a_file_that_is_replaced_after_the_look_is_moved_in_its_turn(site, place, scheme, monkeypatch):
    place.put("a", b"one")
    around_first_change(monkeypatch, scheme, lambda: place.put("a", b"two", OLD + 9))
    async with moving(site, place.remote):
        await site.until(count=2)
    assert (place.contents(), snapshot(site.data)) == ({}, {"a": b"two"})


@pytest.mark.parametrize(("scheme", "last"), [("sftp", b"one"), ("ftp", b"newer")])
async def test_a_pump_that_ends_after_the_rename_loses_and_leaves_nothing(
    site, place, scheme, last, monkeypatch
):
    async def hang():
        renamed.set()
        await asyncio.Event().wait()

    renamed = asyncio.Event()
    place.put("a", b"one")
    around_first_change(monkeypatch, scheme, lambda: place.put("a", last), hang)
    running = asyncio.create_task(moving(site, place.remote).run())
    await renamed.wait()
    running.cancel()
    await asyncio.wait([running])
    assert [name[:6] for name in place.contents()] == [".pump-"]
    async with moving(site, place.remote):
        await site.until(count=len({b"one", last}))
    assert (place.contents(), snapshot(site.data)) == ({}, {"a": last})


class NoRenames(asyncssh.SFTPServer):
    def rename(self, old, new):
        raise asyncssh.SFTPPermissionDenied("no")

    posix_rename = rename


class RenamesByCopying(asyncssh.SFTPServer):
    def rename(self, old, new):
        super().rename(old, new)
        later = os.stat(self.map_path(new)).st_mtime + 5
        os.utime(self.map_path(new), (time.time(), later))

    posix_rename = rename


class HidesDotFiles(asyncssh.SFTPServer):
    def stat(self, path):
        if b"/.pump" in path:
            raise asyncssh.SFTPPermissionDenied("no")
        return super().stat(path)


@pytest.mark.parametrize(("files", "deliveries"), [(NoRenames, 1), (RenamesByCopying, 2), (HidesDotFiles, 1)])
async def test_a_move_works_where_a_rename_does_not(site, files, deliveries):
    write(site.inbox / "a", mtime=OLD)
    async with odd.odd_sftp(site.inbox, files) as remote, moving(site, remote):
        await site.until(count=deliveries)
    assert (snapshot(site.inbox), snapshot(site.data)) == ({}, {"a": b"content"})


async def test_a_file_that_may_not_be_deleted_keeps_its_name(site):
    class NoDeleting(asyncssh.SFTPServer):
        def remove(self, path):
            raise asyncssh.SFTPPermissionDenied("keep it")

    write(site.inbox / "a", mtime=OLD)
    async with odd.odd_sftp(site.inbox, NoDeleting) as remote, moving(site, remote):
        await site.until(Kind.RETRY, saying="keep it")
    assert snapshot(site.inbox) == {"a": b"content"}
