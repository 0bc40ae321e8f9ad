"""SFTP. A small file costs three round trips, and many files are under way on one connection."""

import asyncio
import contextlib
import dataclasses
import posixpath
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from typing import TypeVar

import asyncssh
from asyncssh import SFTPAttrs, SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.base import Entry, Fence, Sink
from pump.transfer.files import Folder, Stat
from pump.transfer.ssh import MissingError, SftpSession, SshConnection
from pump.transfer.throttle import Throttle

T = TypeVar("T")

SMALLEST_STEP = 32 * 2**10  # every server takes requests of this size
LARGEST_STEP = 2 * 2**20


class SftpClient(SshConnection):
    """The client of an SFTP server."""

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        async with self.session(source, policy) as session:
            opening = session.sftp.open(_path(source.path), "rb", block_size=0, max_requests=64)
            async with _closing(session, source, await session.call(source, opening)) as file:
                await _download(session, source, file, sink, size)

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = files.parse(url)

        async def read(directory: str) -> Folder:
            place = dataclasses.replace(top, path=posixpath.join(top.path or "/", directory))
            async with self.session(top, UrlPolicy()) as session:
                return await _read_folder(session, place)

        return files.walk(read, throttle, recursive=recursive)

    async def upload(
        self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None, fence: Fence | None = None
    ) -> None:
        target = files.parse_target(url)

        async def remove(target: Endpoint, temporary: str) -> None:
            await session.call(target, session.sftp.remove(_path(temporary)))

        async with (
            self.session(target, UrlPolicy()) as session,
            files.uploading(target, fence, remove) as upload,
        ):
            temporary = _path(upload.temporary)
            async with _closing(session, target, await _create(session, target, temporary)) as file:
                sent = await _write(session, target, file, chunks, mtime)
            await upload.verify(sent, (await session.call(target, session.sftp.stat(temporary))).size)
            await session.call(target, _replace(session.sftp, temporary, _path(target.path)))

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await _remove(session, target, temporary)
            await _remove(session, target, target.path)

    async def remove_temporary(self, url: str, token: str) -> None:
        target = files.parse_target(url)
        async with self.session(target, UrlPolicy()) as session:
            await _remove(session, target, files.temporary_path(target, token))

    async def make_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await _remove(session, target, temporary)
            await session.call(target, session.sftp.makedirs(_path(target.path), exist_ok=True))
            if await _type_of(session, target) != asyncssh.FILEXFER_TYPE_DIRECTORY:
                raise TransientError(f"{target}: a link is in the way")

    async def remove_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with self.session(target, UrlPolicy()) as session:
            if await _type_of(session, target) == asyncssh.FILEXFER_TYPE_DIRECTORY:
                await session.call(target, session.sftp.rmdir(_path(target.path)))

    async def link(self, url: str, target: str, *, fence: Fence | None = None) -> None:
        place = files.parse_target(url)
        async with files.temporary_for(place, fence) as name, self.session(place, UrlPolicy()) as session:
            sftp, temporary = session.sftp, _path(name)
            await session.call(place, sftp.makedirs(posixpath.dirname(temporary), exist_ok=True))
            await _remove(session, place, name)
            await session.call(place, sftp.symlink(target, temporary))
            try:
                if fence:
                    await fence.check()
                await session.call(place, _replace(sftp, temporary, _path(place.path)))
            except Exception:
                await _remove(session, place, name)
                raise

    async def is_link(self, url: str) -> bool:
        place = files.parse_target(url)
        async with self.session(place, UrlPolicy()) as session:
            return await _type_of(session, place) == asyncssh.FILEXFER_TYPE_SYMLINK


async def _remove(session: SftpSession, about: Endpoint, path: str) -> None:
    with contextlib.suppress(MissingError):
        await session.call(about, session.sftp.remove(_path(path)))


async def _type_of(session: SftpSession, place: Endpoint) -> int | None:
    try:
        return (await session.call(place, session.sftp.lstat(_path(place.path)))).type
    except MissingError:
        return None


class _RequestSize:
    """How much to ask for at once: much on a fast link, and on a slow one little enough for the deadline."""

    def __init__(self) -> None:
        self._size = SMALLEST_STEP
        self._began = time.monotonic()

    def next(self) -> int:
        now = time.monotonic()
        size = self._size * 2 if now - self._began < 0.5 else self._size // 2
        self._size = max(SMALLEST_STEP, min(size, LARGEST_STEP))
        self._began = now
        return self._size


def _path(path: str) -> str:
    """A path is absolute, unless it starts with /~/ for the login's own directory."""
    return "." + path[2:] if path.startswith("/~/") else "/" + path.lstrip("/")


@contextlib.asynccontextmanager
async def _closing(
    session: SftpSession, about: Endpoint, file: SFTPClientFile
) -> AsyncIterator[SFTPClientFile]:
    """Close the file if its user fails. One that is cancelled does not wait for a stalled server."""
    try:
        yield file
    except Exception:
        with contextlib.suppress(TransientError):
            await session.call(about, file.close())
        raise
    except asyncio.CancelledError:
        with contextlib.suppress(OSError, asyncssh.Error):
            async with asyncio.timeout(0):  # long enough to send the request
                await file.close()
        raise


async def _download(
    session: SftpSession, source: Endpoint, file: SFTPClientFile, sink: Sink, announced: int | None
) -> None:
    """Read an open file to its end, and close it."""
    first = min(SMALLEST_STEP, session.sftp.limits.max_read_len)
    of_handle, chunk = await session.call(
        source, asyncio.gather(_optional(file.stat()), _read(file, first, 0))
    )

    def stat() -> Awaitable[SFTPAttrs | None]:
        """Some servers refuse FSTAT, and describe a file only by its name."""
        return _optional(file.stat() if of_handle else session.sftp.stat(_path(source.path)))

    before = _as_stat(of_handle or await session.call(source, stat()))
    version = files.version_of(*before) if of_handle else None  # the name may be another file's by now
    offset = files.resume_at(sink, version)
    await sink.start(offset=offset, version=version, mtime=before.mtime)
    files.expect(sink, before.size, announced=announced)
    if chunk and not offset:
        await sink.write(chunk)
        offset = len(chunk)
    file.read_len = session.sftp.limits.max_read_len  # from here on, a read is many requests at once
    step = _RequestSize()
    while chunk and offset != before.size:
        left = (before.size or 0) - offset
        wanted = min(step.next(), left) if left > 0 else SMALLEST_STEP
        if chunk := await session.call(source, _read(file, wanted, offset)):
            await sink.write(chunk)
            offset += len(chunk)

    # Stopping at the size saved a round trip. One more byte shows a file that grew, even with no stat.
    file.read_len = 0  # so that the request goes out before the close
    beyond = _read(file, 1, offset) if chunk and offset >= first else asyncio.sleep(0, b"")
    more, after = asyncio.ensure_future(_optional(beyond)), asyncio.ensure_future(stat())
    with contextlib.suppress(TransientError):  # every byte is here, and the server may have no other copy
        await session.call(source, asyncio.gather(more, after, _optional(file.close())))
    if _answer(more):
        raise files.changed(source)
    files.check_read(source, offset, before, _as_stat(_answer(after)))


def _answer(request: asyncio.Future[T]) -> T | None:
    """The result of a request, or None if it got none."""
    return (
        request.result() if request.done() and not request.cancelled() and not request.exception() else None
    )


async def _optional(request: Awaitable[T]) -> T | None:
    """The answer to a request, or None if it fails. A lost connection shows at the next request."""
    try:
        return await request
    except asyncssh.SFTPError:
        return None


def _as_stat(attributes: SFTPAttrs | None) -> Stat:
    return Stat(attributes.size, attributes.mtime) if attributes else Stat()


def _read(file: SFTPClientFile, size: int, offset: int) -> Awaitable[bytes]:
    return file.read(size, offset)


async def _read_folder(session: SftpSession, place: Endpoint) -> Folder:
    entries, subdirectories = [], []
    names = aiter(session.sftp.scandir(_path(place.path)))
    while found := await session.call(place, anext(names, None)):
        name, attributes = str(found.filename), found.attrs
        if attributes.type == asyncssh.FILEXFER_TYPE_DIRECTORY:
            subdirectories.append(name)
            continue
        if attributes.type == asyncssh.FILEXFER_TYPE_SYMLINK:
            try:
                attributes = await session.call(place, session.sftp.stat(_path(place.path + name)))
            except MissingError:
                continue
        if attributes.type == asyncssh.FILEXFER_TYPE_REGULAR:
            entries.append(Entry(name, attributes.size, attributes.mtime))
    return entries, subdirectories


async def _create(session: SftpSession, target: Endpoint, temporary: str) -> SFTPClientFile:
    """Always a new file: a session that was given up may still write to the one it left."""
    sftp = session.sftp
    try:
        return await session.call(target, sftp.open(temporary, "xb"))
    except MissingError:
        await session.call(target, sftp.makedirs(posixpath.dirname(temporary), exist_ok=True))
    except TransientError:
        with contextlib.suppress(MissingError):
            await session.call(target, sftp.remove(temporary))
    return await session.call(target, sftp.open(temporary, "xb"))


async def _write(
    session: SftpSession,
    target: Endpoint,
    file: SFTPClientFile,
    chunks: AsyncIterable[bytes],
    mtime: float | None,
) -> int:
    step = _RequestSize()
    sent = 0
    async for chunk in chunks:
        sent += len(chunk)
        done = 0
        while done < len(chunk):
            done += await session.call(target, file.write(chunk[done : done + step.next()]))
    await session.call(target, _seal(file, mtime))
    return sent


async def _seal(file: SFTPClientFile, mtime: float | None) -> None:
    if mtime is not None and 0 <= mtime < 2**32:  # the protocol's range
        with contextlib.suppress(asyncssh.SFTPOpUnsupported, asyncssh.SFTPPermissionDenied):
            await file.setstat(SFTPAttrs(atime=int(mtime), mtime=int(mtime)))
    with contextlib.suppress(asyncssh.SFTPOpUnsupported):
        await file.fsync()
    await file.close()


async def _replace(sftp: asyncssh.SFTPClient, temporary: str, path: str) -> None:
    try:
        await sftp.posix_rename(temporary, path)
    except asyncssh.SFTPOpUnsupported:
        # The plain rename does not replace, so here the name is missing for a moment.
        await sftp.lstat(temporary)  # if another pump has taken over and deleted it, the file must stay
        with contextlib.suppress(asyncssh.SFTPNoSuchFile):
            await sftp.remove(path)
        await sftp.rename(temporary, path)
