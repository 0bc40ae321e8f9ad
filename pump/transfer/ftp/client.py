"""FTP and FTPS, in passive mode. Each transfer has a session to itself, and hands it on when it is done."""

import asyncio
import contextlib
import dataclasses
import posixpath
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import PurePosixPath

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import NotFoundError, TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files, network
from pump.transfer.base import Entry, Fence, Sink
from pump.transfer.files import Stat, Upload
from pump.transfer.ftp.listing import parse_size, parse_time
from pump.transfer.ftp.session import FtpDialect, FtpRefusedError, FtpSession
from pump.transfer.ftp.tree import FtpTree
from pump.transfer.throttle import Throttle

Check = Callable[[FtpSession], Awaitable[None]]


class FtpClient:
    """The client of an FTP or FTPS server."""

    def __init__(self, server: Endpoint, remote: Remote) -> None:
        self._server = server
        self._remote = remote
        self._dialect = FtpDialect()
        self._idle: dict[FtpSession, asyncio.TimerHandle] = {}

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        before: Stat | None = None
        offer: str | None = None

        async def look(session: FtpSession) -> None:
            """Ask for the data connection's port in the same round trip."""
            nonlocal before, offer
            passive = [self._dialect.passive] if self._dialect.passive else []
            size, mtime, *offers = await session.ask_all(source, [*_stat_commands(source.path), *passive])
            before, offer = Stat(parse_size(size), parse_time(mtime)), offers[0] if offers else None

        async with self._session(policy, look) as session, _naming_missing_files():
            if before is None:
                await look(session)
            assert before
            version = files.version_of(*before)
            offset = files.resume_at(sink, version)
            if offset and await session.ask_all(source, ["REST 0"], expected="3") == [None]:
                offset = 0  # this server cannot resume
            async with session.transfer(source, f"RETR {source.path}", offset, offer) as data:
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
        return FtpTree(lambda: self._session(UrlPolicy()), files.parse(url), throttle, recursive=recursive)

    async def upload(
        self,
        url: str,
        chunks: AsyncIterable[bytes],
        *,
        mtime: float | None,
        fence: Fence | None = None,
        temporary: str | None = None,
    ) -> None:
        target = files.parse_target(url)
        async with (
            files.uploading(target, fence, self._delete, temporary) as upload,
            self._session(UrlPolicy()) as session,
        ):
            sent = await _store(session, upload, chunks)
            await _set_time(session, target, upload.temporary, mtime)
            # To an FTP server, a connection that was cut looks like the end of the file.
            stored, _ = await _stat(session, target, upload.temporary)
            await upload.verify(sent, stored)
            await _put_in_place(session, upload, tells_sizes=stored is not None)

    async def _delete(self, about: Endpoint, path: str) -> None:
        async with self._session(UrlPolicy()) as session:
            await session.command(about, f"DELE {path}")

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self._session(UrlPolicy()) as session:
            await session.ask_all(target, [f"DELE {temporary}"])
            try:
                await session.command(target, f"DELE {target.path}")
            except FtpRefusedError as error:
                # One code stands both for "not there" and for "not allowed".
                if await _stat(session, target, target.path) != (None, None):
                    raise
                refusal = error
            else:
                return
        # Most codes may also mean that the file is busy, and so its size was refused as well.
        if refusal.code != "550" and await self._is_listed(target):
            raise refusal

    async def _is_listed(self, target: Endpoint) -> bool:
        directory, name = posixpath.split(target.path)
        top = dataclasses.replace(target, path=directory)
        try:
            entries, _ = await FtpTree(lambda: self._session(UrlPolicy()), top, None, recursive=False).read(
                ""
            )
        except NotFoundError:
            return False
        return any(entry.path == name for entry in entries)

    async def rename(self, url: str, new_url: str, *, replace: bool) -> None:
        """FTP leaves it to the server whether a name that is taken is replaced."""
        source, new = files.parse_target(url), files.parse_target(new_url)
        async with self._session(UrlPolicy()) as session:
            await _rename(session, source, source.path, new.path)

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
    async def _session(self, policy: UrlPolicy, check: Check | None = None) -> AsyncIterator[FtpSession]:
        """`check` is what to ask an idle session in place of NOOP, to see that it still works."""
        session = await self._reuse(policy, check) or await FtpSession.open(
            self._server, self._remote, policy, self._dialect
        )
        try:
            yield session
        finally:
            if session.in_step:
                loop = asyncio.get_running_loop()
                self._idle[session] = loop.call_later(network.IDLE, lambda: self._take(session).abort())
            else:
                session.abort()

    async def _reuse(self, policy: UrlPolicy, check: Check | None) -> FtpSession | None:
        if not self._idle:
            return None
        session = next(reversed(self._idle))
        policy.check_address(self._server.host, session.address)
        self._take(session)
        try:
            await (check(session) if check else session.command(self._server, "NOOP"))
        except BaseException as error:
            session.abort()
            if isinstance(error, TransientError):
                return None
            raise
        return session

    def _take(self, session: FtpSession) -> FtpSession:
        self._idle.pop(session).cancel()
        return session


def _stat_commands(path: str) -> list[str]:
    return [f"SIZE {path}", f"MDTM {path}"]


async def _stat(session: FtpSession, about: Endpoint, path: str) -> Stat:
    size, mtime = await session.ask_all(about, _stat_commands(path))
    return Stat(parse_size(size), parse_time(mtime))


@contextlib.asynccontextmanager
async def _naming_missing_files() -> AsyncIterator[None]:
    try:
        yield
    except FtpRefusedError as error:
        raise (NotFoundError(str(error)) if error.code == "550" else error) from None


async def _make_directories(session: FtpSession, about: Endpoint, path: str) -> None:
    directories = [*reversed(PurePosixPath(path).parents), path][1:]
    await session.ask_all(about, [f"MKD {directory}" for directory in directories])


async def _store(session: FtpSession, upload: Upload, chunks: AsyncIterable[bytes]) -> int:
    target, directory = upload.target, posixpath.dirname(upload.temporary)
    # A temporary file is always a new one: a session that was given up may still write to its own.
    clearing = [] if upload.is_direct else [f"DELE {upload.temporary}"]
    if (await session.ask_all(target, [*clearing, f"CWD {directory}"]))[-1] is None:
        await _make_directories(session, target, directory)
    sent, created = 0, False
    try:
        async with session.transfer(target, f"STOR {upload.temporary}") as data:
            created = True
            async for chunk in chunks:
                await data.write(chunk)
                sent += len(chunk)
    except TransientError as error:
        if created or not files.is_refusal(error):
            raise
        raise upload.not_created(error) from None
    return sent


async def _set_time(session: FtpSession, target: Endpoint, path: str, mtime: float | None) -> None:
    """Servers know one of two commands for it, or neither."""
    if mtime is not None:
        stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(mtime))
        await session.ask_all(target, [f"MFMT {stamp} {path}", f"MDTM {stamp} {path}"])


async def _rename(session: FtpSession, about: Endpoint, old: str, new: str) -> None:
    await session.command(about, f"RNFR {old}", "3")
    await session.command(about, f"RNTO {new}")


async def _put_in_place(session: FtpSession, upload: Upload, *, tells_sizes: bool) -> None:
    target = upload.target

    async def is_file(path: str) -> bool:
        if tells_sizes:
            return await session.ask_all(target, [f"SIZE {path}"]) != [None]
        return await session.ask_all(target, [f"RNFR {path}"], expected="3") != [None]

    async def is_directory(path: str) -> bool:
        # A server that refuses every CWD says nothing by refusing this one.
        top, entered = await session.ask_all(target, ["CWD /", f"CWD {path}"])
        return top is None or entered is not None

    async def remove(path: str) -> None:
        await session.command(target, f"DELE {path}")

    await upload.put_in_place(partial(_rename, session, target), is_file, is_directory, remove)
