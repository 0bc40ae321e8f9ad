"""FTP and FTPS, in passive mode. Each transfer has a session to itself, and hands it on when it is done."""

import asyncio
import contextlib
import dataclasses
import os
import posixpath
import time
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import PurePosixPath

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files, network
from pump.transfer.base import Entry, Fence, Sink
from pump.transfer.files import Folder, Stat
from pump.transfer.ftp.listing import Row, parse_list, parse_mlsd, parse_size, parse_time
from pump.transfer.ftp.session import FtpSession, RefusedError
from pump.transfer.throttle import Throttle

_UNKNOWN_COMMAND = ("500", "502", "504")


class FtpClient:
    """The client of an FTP or FTPS server."""

    def __init__(self, server: Endpoint, remote: Remote) -> None:
        self._server = server
        self._remote = remote
        self._idle: dict[FtpSession, asyncio.TimerHandle] = {}

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        async with self._session(policy) as session:
            before = await _stat(session, source, source.path)
            version = files.version_of(*before)
            offset = files.resume_at(sink, version)
            if offset and await session.ask_all(source, ["REST 0"], expected="3") == [None]:
                offset = 0  # this server cannot resume
            async with session.transfer(source, f"RETR {source.path}", offset) as data:
                await sink.start(offset=offset, version=version, mtime=before.mtime)
                files.expect(sink, before.size, announced=size)
                while chunk := await data.read():
                    await sink.write(chunk)
                    offset += len(chunk)
            after = Stat()
            with contextlib.suppress(TransientError):  # the server has confirmed the transfer already
                after = await _stat(session, source, source.path)
            files.check_read(source, offset, before, after)

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = files.parse(url)

        async def read(directory: str) -> Folder:
            place = dataclasses.replace(top, path=posixpath.join(top.path or "/", directory))
            async with self._session(UrlPolicy()) as session:
                return await _read_folder(session, place)

        return files.walk(read, throttle, recursive=recursive)

    async def upload(
        self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None, fence: Fence | None = None
    ) -> None:
        target = files.parse_target(url)
        async with (
            files.uploading(target, fence, self._delete) as upload,
            self._session(UrlPolicy()) as session,
        ):
            sent = await _store(session, target, upload.temporary, chunks)
            await _set_time(session, target, upload.temporary, mtime)
            # To an FTP server, a connection that was cut looks like the end of the file.
            stored, _ = await _stat(session, target, upload.temporary)
            await upload.verify(sent, stored)
            await _replace(session, target, upload.temporary)

    async def _delete(self, about: Endpoint, path: str) -> None:
        async with self._session(UrlPolicy()) as session:
            await session.command(about, f"DELE {path}")

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self._session(UrlPolicy()) as session:
            await session.ask_all(target, [f"DELE {temporary}"])
            try:
                await session.command(target, f"DELE {target.path}")
            except RefusedError as error:
                # 550 stands both for "not there" and for "not allowed".
                if error.code != "550" or await _stat(session, target, target.path) != (None, None):
                    raise

    async def remove_temporary(self, url: str, token: str) -> None:
        target = files.parse_target(url)
        async with self._session(UrlPolicy()) as session:
            await session.ask_all(target, [f"DELE {files.temporary_path(target, token)}"])

    async def make_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self._session(UrlPolicy()) as session:
            await session.ask_all(target, [f"DELE {temporary}"])
            await _make_directories(session, target, target.path)
            await session.command(target, f"CWD {target.path}")

    async def remove_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with self._session(UrlPolicy()) as session:
            # Again one code stands for every refusal. Some servers keep a directory that a session is in.
            _, removed = await session.ask_all(target, ["CWD /", f"RMD {target.path}"])
            if removed is None and await session.ask_all(target, [f"CWD {target.path}"]) != [None]:
                raise TransientError(f"{target}: the directory is not empty, or may not be removed")

    async def probe(self) -> None:
        async with self._session(UrlPolicy()):
            pass

    async def close(self) -> None:
        for session in [*self._idle]:
            self._take(session).abort()

    @contextlib.asynccontextmanager
    async def _session(self, policy: UrlPolicy) -> AsyncIterator[FtpSession]:
        session = await self._reuse(policy) or await FtpSession.open(self._server, self._remote, policy)
        try:
            yield session
        finally:
            if session.in_step:
                loop = asyncio.get_running_loop()
                self._idle[session] = loop.call_later(network.IDLE, lambda: self._take(session).abort())
            else:
                session.abort()

    async def _reuse(self, policy: UrlPolicy) -> FtpSession | None:
        if not self._idle:
            return None
        session = next(reversed(self._idle))
        policy.check_address(self._server.host, session.address)
        self._take(session)
        try:
            await session.command(self._server, "NOOP")
        except BaseException as error:
            session.abort()
            if isinstance(error, TransientError):
                return None
            raise
        return session

    def _take(self, session: FtpSession) -> FtpSession:
        self._idle.pop(session).cancel()
        return session


async def _stat(session: FtpSession, about: Endpoint, path: str) -> Stat:
    size, mtime = await session.ask_all(about, [f"SIZE {path}", f"MDTM {path}"])
    return Stat(parse_size(size), parse_time(mtime))


async def _read_folder(session: FtpSession, place: Endpoint) -> Folder:
    # LIST would read a path as a pattern, and take one that is missing for an empty directory.
    await session.command(place, f"CWD {place.path}")
    rows = await _read_rows(session, place)
    entries = [Entry(row.name, row.size, row.mtime) for row in rows if row.kind == "file" and row.mtime]
    # The times of LIST are too coarse to show a change, and change their form after half a year.
    vague = [row for row in rows if row.kind == "file" and not row.mtime]
    times = await session.ask_all(place, [f"MDTM {place.path}{row.name}" for row in vague])
    for row, mtime in zip(vague, map(parse_time, times), strict=True):
        entries.append(Entry(row.name, row.size, mtime, None if mtime else row.when))
    for row in rows:
        if row.kind == "link":
            size, mtime = await _stat(session, place, place.path + row.name)
            entries += [] if size is None else [Entry(row.name, size, mtime)]
    return entries, [row.name for row in rows if row.kind == "directory"]


async def _read_rows(session: FtpSession, place: Endpoint) -> list[Row]:
    try:
        lines, parse = await _read_lines(session, place, "MLSD"), parse_mlsd
    except RefusedError as error:
        if error.code not in _UNKNOWN_COMMAND:
            raise
        lines, parse = await _read_lines(session, place, "LIST -a"), parse_list
    try:
        return [parse(line) for line in lines]
    except ValueError as error:
        raise TransientError(f"{place}: cannot read a line of the listing: {str(error)[:200]!r}") from None


async def _read_lines(session: FtpSession, place: Endpoint, command: str) -> list[str]:
    listing = bytearray()
    async with session.transfer(place, command) as data:
        while chunk := await data.read():
            listing += chunk
            files.check_listing_size(len(listing), place)
    return [os.fsdecode(line) for line in bytes(listing).splitlines() if line]


async def _make_directories(session: FtpSession, about: Endpoint, path: str) -> None:
    directories = [*reversed(PurePosixPath(path).parents), path][1:]
    await session.ask_all(about, [f"MKD {directory}" for directory in directories])


async def _store(session: FtpSession, target: Endpoint, temporary: str, chunks: AsyncIterable[bytes]) -> int:
    # Always a new file: a session that was given up may still write to the one it left.
    _, entered = await session.ask_all(target, [f"DELE {temporary}", f"CWD {posixpath.dirname(temporary)}"])
    if entered is None:
        await _make_directories(session, target, posixpath.dirname(temporary))
    sent = 0
    async with session.transfer(target, f"STOR {temporary}") as data:
        async for chunk in chunks:
            await data.write(chunk)
            sent += len(chunk)
    return sent


async def _set_time(session: FtpSession, target: Endpoint, path: str, mtime: float | None) -> None:
    """Servers know one of two commands for it, or neither."""
    if mtime is not None:
        stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(mtime))
        await session.ask_all(target, [f"MFMT {stamp} {path}", f"MDTM {stamp} {path}"])


async def _replace(session: FtpSession, target: Endpoint, temporary: str) -> None:
    await session.command(target, f"RNFR {temporary}", "3")
    try:
        await session.command(target, f"RNTO {target.path}")
    except RefusedError as error:
        # Servers on Windows do not replace. After any other refusal, the old file must stay.
        if "already exists" not in error.text.lower():
            raise
        await session.command(target, f"DELE {target.path}")
        await session.command(target, f"RNFR {temporary}", "3")
        await session.command(target, f"RNTO {target.path}")
