"""A mount behind a `file:` URL on which no call returns."""

# ruff: noqa: F811

import asyncio
import os
import threading

import pytest

from pump import Announcement, Pump, Settings
from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.testing.contracts.transfers import fetch
from pump.transfer import local
from pump.transfer.file_calls import FileCalls
from tests.sources.support import write
from tests.support.waiting import eventually_async
from tests.transfer.conftest import connect  # noqa: F401
from tests.transfer.support import chunks


class Mount:
    """A directory in which every lookup waits until the mount is back."""

    def __init__(self, path):
        self.path = path
        self.back = threading.Event()
        self.stuck = set()

    def hanging(self, call):
        def hang(path, *arguments, **keywords):
            if f"{path}/".startswith(f"{self.path}/") and not self.back.is_set():
                assert threading.current_thread() is not threading.main_thread()
                self.stuck.add(threading.get_ident())
                self.back.wait()
            return call(path, *arguments, **keywords)

        return hang


@pytest.fixture
def mount(tmp_path, monkeypatch):
    mount = Mount(tmp_path / "mount")
    for number in range(40):
        write(mount.path / f"{number}/a")
    for name in "stat", "lstat", "statvfs", "open":
        monkeypatch.setattr(os, name, mount.hanging(getattr(os, name)))
    # An announced file is opened one directory at a time, so no system call has its whole path.
    monkeypatch.setattr(local, "_open_without_links", mount.hanging(local._open_without_links))
    yield mount
    mount.back.set()


@pytest.mark.parametrize("role", ["origin", "destination"])
async def test_retries_leave_no_more_threads_behind(mount, connect, tmp_path, monkeypatch, role):
    monkeypatch.setattr("pump.transfer.file_calls.PROBE_TIMEOUT", 0)
    clients = connect({"url": "file:///", "timeout": 1})

    async def use(directory):
        url = f"{directory.as_uri()}/a"
        if role == "destination":
            await clients.get(Endpoint("file")).upload(url, chunks(b"content"), mtime=None)
        return await fetch(clients, url)

    for number in range(40):
        with pytest.raises(TransientError, match="no answer in time") as raised:
            await use(mount.path / str(number))
        assert isinstance(raised.value.__cause__, OSError)
        await eventually_async(lambda: len(mount.stuck) >= 2)
    assert len(mount.stuck) == 2  # the first call, and the one that looks for its mount
    write(tmp_path / "healthy/a")
    assert await use(tmp_path / "healthy") == b"content"

    async def works_again():
        return await asyncio.gather(use(mount.path / "7"), return_exceptions=True) == [b"content"]

    mount.back.set()
    await eventually_async(works_again)


async def test_other_flows_go_on(mount, tmp_path, monkeypatch):
    monkeypatch.setattr("pump.transfer.local.FileCalls", lambda timeout: FileCalls(3600))
    large, out = write(tmp_path / "healthy/large", os.urandom(2_000_000)), tmp_path / "out"
    origins = f"file://{tmp_path}"
    flows = [
        {"name": "hung", "directory": tmp_path / "a", "origins": origins},
        {"name": "well", "directory": tmp_path / "b", "origins": origins, "send": {"url": out.as_uri()}},
    ]
    async with Pump(Settings(state=tmp_path / "state", flow=flows)) as pump:
        for number in range(40):
            await pump.announce(
                Announcement(base_url=mount.path.as_uri(), rel_path=f"{number}/a"), flow="hung"
            )
        await eventually_async(lambda: len(mount.stuck) >= 16)
        await pump.announce(Announcement(base_url=large.parent.as_uri(), rel_path="large"), flow="well")
        await eventually_async((out / "large").exists)
        mount.back.set()
        await eventually_async(lambda: len([*(tmp_path / "a").glob("*/a")]) == 40)
    assert (out / "large").read_bytes() == large.read_bytes()
