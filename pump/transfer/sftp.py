"""SFTP. A small file costs three round trips, and many files are under way on one connection."""

import asyncio
import contextlib
import dataclasses
import os
import posixpath
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import asyncssh
from asyncssh import SFTPAttrs, SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.base import Entry, Fence, RemoteFile, Sink, Write
from pump.transfer.files import Stat, Upload
from pump.transfer.listing import Folder, Link, Subdirectory, Tree, Unreadable, Untyped
from pump.transfer.ranges import ChangedError, NoRangesError, check_range
from pump.transfer.ssh import BROKEN, MissingError, SftpSession, SshConnection
from pump.transfer.throttle import Throttle

T = TypeVar("T")

SMALLEST_STEP = 32 * 2**10  # every server takes requests of this size
LARGEST_STEP = 2 * 2**20
_TYPES = {
    "-": asyncssh.FILEXFER_TYPE_REGULAR,
    "d": asyncssh.FILEXFER_TYPE_DIRECTORY,
    "l": asyncssh.FILEXFER_TYPE_SYMLINK,
}


@dataclasses.dataclass
class _Dialect:
    """What has been found out about a server's optional requests."""

    setstat_failures: int = 0  # in a row. On some servers the request spoils the upload, so two are enough
    syncs: bool = False


class SftpClient(SshConnection):
    """The client of an SFTP server."""

    def __init__(self, server: Endpoint, remote: Remote, *, declared: bool) -> None:
        super().__init__(server, remote, declared=declared)
        self._dialect = _Dialect()

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        async with self.session(source, policy) as session:
            opening = session.sftp.open(_path(source.path), "rb", block_size=0, max_requests=64)
            async with _closing(session, source, await session.call(source, opening)) as file:
                await _download(session, source, file, sink, size)

    async def fetch_range(
        self,
        url: str,
        write: Write,
        policy: UrlPolicy,
        start: int,
        end: int | None,
        *,
        pinned: RemoteFile | None = None,
    ) -> RemoteFile:
        source = files.parse(url)
        policy.check(source)
        async with self.session(source, policy) as session:
            opening = session.sftp.open(_path(source.path), "rb", max_requests=64)
            async with _closing(session, source, await session.call(source, opening)) as file:
                before = _as_stat(await session.call(source, _optional(file.stat())))
                if not before.size:  # some servers say 0 of every file
                    raise NoRangesError(f"{source}: the server does not give the size of an open file")
                found = RemoteFile(before.size, files.version_of(*before), before.mtime)
                end, step = check_range(source, found, pinned, start, end), _RequestSize()
                while start < end:
                    chunk = await session.call(source, _read(file, min(step.next(), end - start), start))
                    if not chunk:
                        break
                    await write(chunk)
                    start += len(chunk)
                after, _ = await session.call(source, asyncio.gather(file.stat(), _optional(file.close())))
        if start < end or _as_stat(after) != before:
            raise ChangedError(f"{source} changed while it was being read")
        return found

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        return _SftpTree(self, files.parse(url), throttle, recursive=recursive)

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
            self.session(target, UrlPolicy()) as session,
            files.uploading(target, fence, self._clear_up, temporary) as upload,
        ):
            async with _closing(session, target, await _create(session, upload)) as file:
                sent = await _write(session, target, file, chunks)
                await _seal(session, target, file, mtime, self._dialect)
            stored = await session.call(target, _optional(session.sftp.stat(_path(upload.temporary))))
            await upload.verify(sent, _as_stat(stored).size)
            await _put_in_place(session, upload)

    async def _clear_up(self, target: Endpoint, temporary: str) -> None:
        async with self.session(target, UrlPolicy()) as session:
            await _remove(session, target, temporary)

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await files.attempt(_remove(session, target, temporary))
            await _remove(session, target, target.path)

    async def remove_temporary(self, url: str, token: str) -> None:
        target = files.parse_target(url)
        async with self.session(target, UrlPolicy()) as session:
            await _remove(session, target, files.temporary_path(target, token))

    async def make_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await files.attempt(_remove(session, target, temporary))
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
                await _put_in_place(session, Upload(place, name, fence))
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


class _SftpTree(Tree):
    """A tree on an SFTP server. Links, and names whose kind is not given, take a STAT."""

    batch = 64

    def __init__(
        self, connection: SshConnection, top: Endpoint, throttle: Throttle | None, *, recursive: bool
    ) -> None:
        super().__init__(self._read_folder, throttle, recursive=recursive)
        self._connection = connection
        self._top = top

    def _place(self, path: str) -> Endpoint:
        return dataclasses.replace(self._top, path=posixpath.join(self._top.path or "/", path))

    async def _read_folder(self, directory: str) -> Folder:
        place, entries, subdirectories = self._place(directory), list[Entry](), []
        async with self._connection.session(self._top, UrlPolicy()) as session:
            names = aiter(session.sftp.scandir(_path(place.path)))
            while found := await session.call(place, anext(names, None)):
                name, attributes, kind = str(found.filename), found.attrs, found.attrs.type
                if kind == asyncssh.FILEXFER_TYPE_UNKNOWN:  # the line that `ls` would print may still tell
                    kind = _TYPES.get(os.fsdecode(found.longname or "")[:1], kind)
                if kind == asyncssh.FILEXFER_TYPE_DIRECTORY:
                    subdirectories.append(name)
                elif kind == asyncssh.FILEXFER_TYPE_REGULAR:
                    entries.append(Entry(name, attributes.size, attributes.mtime))
                elif kind == asyncssh.FILEXFER_TYPE_SYMLINK:
                    entries.append(Link(name))
                elif kind == asyncssh.FILEXFER_TYPE_UNKNOWN:
                    entries.append(Untyped(name, attributes.size))
        return entries, subdirectories

    async def describe(self, entries: Sequence[Entry]) -> list[Entry | None]:
        if not entries:
            return []
        async with self._connection.session(self._top, UrlPolicy()) as session:
            asking = (self._describe(session.sftp, entry) for entry in entries)
            return await session.call(self._top, asyncio.gather(*asking))

    async def _describe(self, sftp: asyncssh.SFTPClient, entry: Entry) -> Entry | None:
        place = self._place(entry.path)
        try:
            attributes = await sftp.stat(_path(place.path))
        except BROKEN:
            raise
        except asyncssh.SFTPError as error:
            if not isinstance(entry, Untyped):
                return Unreadable(entry.path, reason=f"{place}: the server says {error.reason!r}")
            attributes = SFTPAttrs(size=entry.size)
        kind = attributes.type
        if kind == asyncssh.FILEXFER_TYPE_UNKNOWN and isinstance(entry, Untyped | Link):
            kind = await _type_by_listing(sftp, _path(place.path))
        if kind == asyncssh.FILEXFER_TYPE_DIRECTORY:
            return None if isinstance(entry, Link) else Subdirectory(entry.path)
        is_file = kind in (asyncssh.FILEXFER_TYPE_REGULAR, asyncssh.FILEXFER_TYPE_UNKNOWN)
        return Entry(entry.path, attributes.size, attributes.mtime) if is_file else None


async def _type_by_listing(sftp: asyncssh.SFTPClient, path: str) -> int:
    """What can be listed is a directory."""
    listed = await _optional(sftp.listdir(path))
    return asyncssh.FILEXFER_TYPE_REGULAR if listed is None else asyncssh.FILEXFER_TYPE_DIRECTORY


async def _create(session: SftpSession, upload: Upload) -> SFTPClientFile:
    """A temporary file is always a new one: a session that was given up may still write to its own."""
    sftp, target, path = session.sftp, upload.target, _path(upload.temporary)
    try:
        return await session.call(target, sftp.open(path, "wb" if upload.is_direct else "xb"))
    except TransientError as error:
        if not files.is_refusal(error):
            raise
    if not upload.is_direct:
        await files.attempt(session.call(target, sftp.remove(path)))
    # Not every server says which directory is missing, or lets pump look.
    for directory in [*reversed(PurePosixPath(path).parents)][1:]:
        await files.attempt(session.call(target, sftp.mkdir(str(directory))))
    try:
        return await session.call(target, sftp.open(path, "wb"))  # some refuse an exclusive one
    except TransientError as error:
        raise (upload.not_created(error) if files.is_refusal(error) else error) from None


async def _write(
    session: SftpSession, target: Endpoint, file: SFTPClientFile, chunks: AsyncIterable[bytes]
) -> int:
    step = _RequestSize()
    sent = 0
    async for chunk in chunks:
        sent += len(chunk)
        done = 0
        while done < len(chunk):
            done += await session.call(target, file.write(chunk[done : done + step.next()]))
    return sent


async def _seal(
    session: SftpSession, target: Endpoint, file: SFTPClientFile, mtime: float | None, dialect: _Dialect
) -> None:
    """Set the time and sync, as far as the server does, and close the file."""
    if mtime is not None and 0 <= mtime < 2**32 and dialect.setstat_failures < 2:  # the protocol's range
        try:
            await session.call(target, file.setstat(SFTPAttrs(atime=int(mtime), mtime=int(mtime))))
            dialect.setstat_failures = 0
        except TransientError as error:
            dialect.setstat_failures += 1
            if not files.is_refusal(error):
                raise
    refusal = await files.attempt(session.call(target, file.fsync()))
    if refusal and dialect.syncs:  # then it is the disk that has failed
        raise refusal
    dialect.syncs = not refusal
    await session.call(target, file.close())


async def _put_in_place(session: SftpSession, upload: Upload) -> None:
    sftp, target = session.sftp, upload.target

    async def rename(old: str, new: str) -> None:
        if await files.attempt(session.call(target, sftp.posix_rename(_path(old), _path(new)))):
            await session.call(target, sftp.rename(_path(old), _path(new)))

    async def is_file(path: str) -> bool:
        try:
            found = await session.call(target, sftp.lstat(_path(path)))
        except TransientError as error:
            if not files.is_refusal(error):
                raise
            return not isinstance(error, MissingError)
        return found.type != asyncssh.FILEXFER_TYPE_DIRECTORY

    async def is_directory(path: str) -> bool:
        return not isinstance(
            await files.attempt(session.call(target, sftp.stat(_path(f"{path}/")))), MissingError
        )

    await upload.put_in_place(rename, is_file, is_directory, lambda path: _remove(session, target, path))
