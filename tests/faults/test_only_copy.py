"""Origins that delete what has been fetched, or will not describe it."""

# ruff: noqa: F811

import asyncio
import errno
import os
import socket
import struct

import asyncssh
import pytest

from pump.errors import CutError, TransientError
from pump.testing.contracts.transfers import OLD, RecordingSink, fetch
from tests.servers.base import HOST
from tests.transfer.conftest import connect, no_proxy_from_the_environment  # noqa: F401
from tests.transfer.test_contract import HUGE, ftp, place, ssh  # noqa: F401
from tests.transfer.test_sftp import home, serve  # noqa: F401

CONTENT = os.urandom(1_200_000)


@pytest.mark.parametrize("scheme", ["sftp", "ftp", "ftps", "file"])
async def test_a_file_that_is_deleted_while_it_is_read_is_kept(place, connect):
    place.put("a", HUGE)
    sink = RecordingSink((place.directory / "a").unlink)
    assert await fetch(connect(place.remote), place.url("a"), sink) == HUGE


class NoFstat(asyncssh.SFTPServer):
    def fstat(self, file):
        raise asyncssh.SFTPOpUnsupported("no")


class Mailbox(NoFstat):
    def open(self, path, flags, attributes):
        file = super().open(path, flags, attributes)
        os.unlink(path)
        return file


class GoneOnceRead(asyncssh.SFTPServer):
    """Answers one FSTAT, and then says that the file is gone, even to the close."""

    asked = False

    def fstat(self, file):
        if self.asked:
            raise asyncssh.SFTPNoSuchFile("gone")
        self.asked = True
        return super().fstat(file)

    def close(self, file):
        super().close(file)
        raise asyncssh.SFTPNoSuchFile("gone")


class HangsUp(asyncssh.SFTPServer):
    def close(self, file):
        super().close(file)
        self.channel.get_connection().abort()


@pytest.mark.parametrize("size", [0, 3000, 2**15, len(CONTENT)])
@pytest.mark.parametrize("server", [NoFstat, Mailbox, GoneOnceRead, HangsUp])
async def test_an_sftp_file_that_was_read_whole_is_kept(serve, connect, home, server, size):
    remote = await serve(server)
    (home / "a").write_bytes(CONTENT[:size])
    assert await fetch(connect(remote), f"{remote['url']}{home}/a") == CONTENT[:size]


async def test_an_sftp_file_is_kept_when_its_close_gets_no_answer(serve, connect, home):
    thaw = asyncio.Event()

    class Silent(asyncssh.SFTPServer):
        async def close(self, file):
            super().close(file)
            await thaw.wait()

    remote = await serve(Silent)
    assert await fetch(connect(remote | {"timeout": 3}), f"{remote['url']}{home}/a") == b"a"
    thaw.set()


@pytest.mark.parametrize("size", [100_000, 2_000_000])
@pytest.mark.parametrize("server", [NoFstat, GoneOnceRead])
async def test_an_sftp_file_that_shrinks_or_grows_fails_without_a_second_fstat(
    serve, connect, home, server, size
):
    remote = await serve(server)
    (home / "a").write_bytes(CONTENT)
    with pytest.raises(TransientError, match=r"changed|ended after"):
        await fetch(
            connect(remote), f"{remote['url']}{home}/a", RecordingSink(lambda: os.truncate(home / "a", size))
        )


@pytest.fixture
async def odd_ftp():
    """`odd_ftp(before, after)` serves CONTENT, and gives these replies to SIZE. None hangs up."""
    listeners = []

    async def start(before, after, *, sends=CONTENT, reset=False):
        connections = asyncio.Queue()
        data = await asyncio.start_server(lambda _, writer: connections.put_nowait(writer), HOST, 0)
        replies = {"USER": "230 in", "TYPE": "200 ok", "SIZE": before, "MDTM": "550 no", "RETR": "226 done"}
        replies["EPSV"] = f"229 (|||{data.sockets[0].getsockname()[1]}|)"

        async def control(reader, writer):
            writer.write(b"220 hello\r\n")
            async for line in reader:
                verb = line.decode().split()[0]
                if verb == "RETR":
                    writer.write(b"150 here\r\n")
                    await send(await connections.get())
                    replies["SIZE"] = after
                if replies[verb] is None:
                    break
                writer.write(f"{replies[verb]}\r\n".encode())
            writer.close()

        async def send(writer):
            writer.write(sends)
            await writer.drain()
            if reset:
                linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                writer.transport.abort()
            writer.close()

        listeners.extend([data, await asyncio.start_server(control, HOST, 0)])
        return f"ftp://{HOST}:{listeners[-1].sockets[0].getsockname()[1]}/a"

    yield start
    for listener in listeners:
        listener.close()


SIZE = f"213 {len(CONTENT)}"


@pytest.mark.parametrize("after", ["550 gone", "450 gone", "421 bye", None])
async def test_an_ftp_file_that_was_read_whole_is_kept(odd_ftp, connect, after):
    assert await fetch(connect(), await odd_ftp(SIZE, after)) == CONTENT


@pytest.mark.parametrize("sends", [CONTENT[:-1], CONTENT + b"x"], ids=["less", "more"])
async def test_an_ftp_file_of_another_size_fails_though_it_is_gone(odd_ftp, connect, sends):
    with pytest.raises(TransientError, match=r"changed|ended after"):
        await fetch(connect(), await odd_ftp(SIZE, "550 gone", sends=sends))


async def test_an_ftp_data_connection_that_is_reset_is_a_cut_whatever_the_server_says(odd_ftp, connect):
    with pytest.raises(CutError):
        await fetch(connect(), await odd_ftp("550 no", "550 no", sends=CONTENT[:5000], reset=True))


@pytest.fixture
def stale_after_one_stat(tmp_path, monkeypatch):
    """A file that acts like one deleted on an NFS server just after it was opened."""
    (file := tmp_path / "stale").touch()
    inode, fstat, asked = file.stat().st_ino, os.fstat, []

    def stale(descriptor):
        status = fstat(descriptor)
        if status.st_ino == inode:
            asked.append(descriptor)
            if len(asked) > 1:
                raise OSError(errno.ESTALE, "Stale file handle")
        return status

    monkeypatch.setattr(os, "fstat", stale)
    return file


@pytest.mark.parametrize("size", [3000, len(CONTENT)])
async def test_a_local_file_that_was_read_whole_is_kept(stale_after_one_stat, connect, size):
    stale_after_one_stat.write_bytes(CONTENT[:size])
    os.utime(stale_after_one_stat, (OLD, OLD))
    assert await fetch(connect(), stale_after_one_stat.as_uri()) == CONTENT[:size]


async def test_a_local_file_that_shrinks_fails_without_a_second_stat(stale_after_one_stat, connect):
    stale_after_one_stat.write_bytes(CONTENT)
    sink = RecordingSink(lambda: os.truncate(stale_after_one_stat, 10))
    with pytest.raises(TransientError, match="ended after"):
        await fetch(connect(), stale_after_one_stat.as_uri(), sink)
