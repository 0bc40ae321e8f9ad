"""file: URLs. Every call runs in a thread, since the directory may be a slow network mount."""

import contextlib
import dataclasses
import errno
import os
import stat
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import BinaryIO, TypeVar

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import PermanentError, TransientError, unless_gone
from pump.fs import atomic
from pump.fs.atomic import seal, sync
from pump.routing.origins import Trust, UrlPolicy
from pump.transfer import files
from pump.transfer.base import Entry, Fence, RemoteFile, Sink, Write
from pump.transfer.file_calls import FileCalls, close_quietly
from pump.transfer.files import Folder, Stat
from pump.transfer.ranges import ChangedError, check_range
from pump.transfer.throttle import Throttle

T = TypeVar("T")

CHUNK = 2**20
SYNC_EVERY = 32 * 2**20  # so that the last sync of a huge file meets its deadline too
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class LocalClient:
    """The client of `file:` URLs."""

    def __init__(self, remote: Remote) -> None:
        self._calls = FileCalls(remote.timeout)

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = _local(files.parse(url))
        policy.check(source)
        status, content = await self._in_thread(source, _look_at, source, policy)
        if isinstance(content, bytes):
            await sink.start(offset=0, version=_version(status), mtime=status.st_mtime)
            files.expect(sink, status.st_size, announced=size)
            if content:
                await sink.write(content)
            return
        try:
            await self._stream(source, content, status, sink, size)
        finally:
            await self._calls.close(source.path, content)

    async def _stream(
        self, source: Endpoint, file: BinaryIO, status: os.stat_result, sink: Sink, announced: int | None
    ) -> None:
        offset = files.resume_at(sink, _version(status))
        await sink.start(offset=offset, version=_version(status), mtime=status.st_mtime)
        files.expect(sink, status.st_size, announced=announced)
        await self._in_thread(source, file.seek, offset)
        while chunk := await self._in_thread(source, file.read, CHUNK):
            await sink.write(chunk)
            offset += len(chunk)
        try:
            await self._in_thread(source, _check_read, source, file, status, offset)
        except TransientError as error:
            if not isinstance(error.__cause__, TimeoutError):
                raise
            files.check_read(source, offset, Stat(status.st_size), Stat())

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
        source = _local(files.parse(url))
        policy.check(source)
        status, content = await self._in_thread(source, _look_at, source, policy)
        found = RemoteFile(status.st_size, _version(status), status.st_mtime)
        if isinstance(content, bytes):
            await write(content[start : check_range(source, found, pinned, start, end)])
            return found
        try:
            end = check_range(source, found, pinned, start, end)
            for offset in range(start, end, CHUNK):
                size = min(CHUNK, end - offset)
                await write(await self._in_thread(source, _read_part, source, content, status, offset, size))
        finally:
            await self._calls.close(source.path, content)
        return found

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = _local(files.parse(url))

        async def read(directory: str) -> Folder:
            place = dataclasses.replace(top, path=os.path.join(top.path, directory))
            return await self._in_thread(place, _read_folder, place.path)

        return files.walk(read, throttle, recursive=recursive)

    async def upload(
        self,
        url: str,
        chunks: AsyncIterable[bytes],
        *,
        mtime: float | None,
        fence: Fence | None = None,
        temporary: str | None = None,
    ) -> None:
        target = _local(files.parse_target(url))
        async with files.uploading(target, fence, self._clear_up, temporary) as upload:
            sent = await self._write(target, upload.temporary, chunks, mtime)
            await upload.verify(sent, await self._in_thread(target, os.path.getsize, upload.temporary))
            await self._in_thread(target, atomic.replace, upload.temporary, target.path)

    async def _write(
        self, target: Endpoint, temporary: str, chunks: AsyncIterable[bytes], mtime: float | None
    ) -> int:
        file = await self._in_thread(target, _create, temporary)
        try:
            sent = synced = 0
            async for chunk in chunks:
                sent += await self._in_thread(target, file.write, chunk)
                if sent - synced >= SYNC_EVERY:
                    await self._in_thread(target, os.fsync, file.fileno())
                    synced = sent
            await self._in_thread(target, _seal, file, mtime)
            return sent
        except BaseException:
            await self._calls.close(target.path, file)
            raise

    async def _put_in_place(self, target: Endpoint, temporary: str, fence: Fence | None) -> None:
        if fence:
            await fence.check()
        await self._in_thread(target, atomic.replace, temporary, target.path)

    async def _clear_up(self, target: Endpoint, temporary: str) -> None:
        """Remove a temporary file after a failure. If its mount hangs, that is left to the next try."""
        if not self._calls.is_hung(target.path):
            with contextlib.suppress(TransientError):
                await self._in_thread(target, _remove, temporary)

    async def remove_temporary(self, url: str, token: str) -> None:
        target = _local(files.parse_target(url))
        await self._in_thread(target, _remove, files.temporary_path(target, token))

    async def remove(self, url: str) -> None:
        target = _local(files.parse_target(url))
        await self._forget_upload(target)
        await self._in_thread(target, _remove, target.path)

    async def _forget_upload(self, target: Endpoint) -> None:
        async with files.temporary_for(target) as temporary:
            await self._in_thread(target, _remove, temporary)

    async def make_directory(self, url: str) -> None:
        target = _local(files.parse_target(url))
        await self._forget_upload(target)
        await self._in_thread(target, _make_real_directory, target.path)

    async def remove_directory(self, url: str) -> None:
        target = _local(files.parse_target(url))
        await self._in_thread(target, _remove_directory, target.path)

    async def link(self, url: str, target: str, *, fence: Fence | None = None) -> None:
        place = _local(files.parse_target(url))
        async with files.temporary_for(place, fence) as temporary:
            try:
                await self._in_thread(place, _link, temporary, target)
                await self._put_in_place(place, temporary, fence)
            except BaseException:
                await self._clear_up(place, temporary)
                raise

    async def is_link(self, url: str) -> bool:
        place = _local(files.parse_target(url))
        return await self._in_thread(place, os.path.islink, place.path)

    async def probe(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        """Nothing stays open between calls."""

    async def _in_thread(self, about: Endpoint, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await self._calls.run(about.path, function, *arguments)
        except OSError as error:
            raise TransientError(f"{about}: {error.strerror or 'no answer in time'}") from error


def _local(endpoint: Endpoint) -> Endpoint:
    if endpoint.host not in ("", "localhost") or not endpoint.path.startswith("/"):
        raise PermanentError(f"{endpoint}: a file: URL must hold an absolute path, like file:///data/a.txt")
    return endpoint


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _look_at(source: Endpoint, policy: UrlPolicy) -> tuple[os.stat_result, bytes | BinaryIO]:
    """A file's status, and its content if it is small, else the open file: one trip to a thread for most."""
    file = _open(source, policy)
    with contextlib.ExitStack() as unless_large:
        unless_large.callback(close_quietly, file)
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise PermanentError(f"{source} is not a regular file")
        if status.st_size > CHUNK:
            unless_large.pop_all()
            return status, file
        content = file.read(status.st_size + 1)
        if len(content) > status.st_size:
            raise files.changed(source)
        _check_read(source, file, status, len(content))
        return status, content


def _open(source: Endpoint, policy: UrlPolicy) -> BinaryIO:
    """Open a file, unless a link leads it out of the origins."""
    if policy.trust is Trust.OWN:  # it may lead anywhere
        return open(source.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
    if os.path.normpath(source.path) == source.path:
        with contextlib.suppress(OSError):  # most paths hold no link, and need no second walk
            return open(source.path, "rb", opener=_open_without_links)
    real = _real(source)
    if real != source:
        # An origin may itself be reached through a link.
        origins = tuple(_real(origin) for origin in policy.origins if origin.scheme == "file")
        try:
            dataclasses.replace(policy, origins=origins).check(real)
        except PermanentError:
            raise PermanentError(f"{source} leads out of the flow's origins") from None
    return open(real.path, "rb", opener=_open_without_links)


def _check_read(source: Endpoint, file: BinaryIO, before: os.stat_result, received: int) -> None:
    """Raise TransientError unless the file was read whole, and did not change meanwhile."""
    try:
        after = os.fstat(file.fileno())
    except OSError:  # on a network mount, a file that was deleted has no status
        return files.check_read(source, received, Stat(before.st_size), Stat())
    if _version(after) != _version(before):
        raise files.changed(source)
    return None


def _read_part(source: Endpoint, file: BinaryIO, before: os.stat_result, offset: int, size: int) -> bytes:
    file.seek(offset)
    part = file.read(size)
    if len(part) < size or _version(os.fstat(file.fileno())) != _version(before):
        raise ChangedError(f"{source} changed while it was being read")
    return part


def _real(endpoint: Endpoint) -> Endpoint:
    return dataclasses.replace(endpoint, path=os.path.realpath(endpoint.path))


def _open_without_links(path: str, flags: int) -> int:
    """Open a real path step by step, so that a link put there since it was checked is not followed."""
    *directories, name = path.split("/")[1:]
    parent = os.open("/", _PASS_THROUGH)
    try:
        for directory in directories:
            parent, grandparent = os.open(directory, _PASS_THROUGH, dir_fd=parent), parent
            os.close(grandparent)
        # Without O_NONBLOCK, opening a named pipe would hold the thread for ever.
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    finally:
        os.close(parent)


def _read_folder(path: str) -> Folder:
    entries, subdirectories = [], []
    with os.scandir(path) as found:
        for child in found:
            with unless_gone():  # removed a moment ago, or a link that leads nowhere
                if child.is_dir(follow_symlinks=False):
                    subdirectories.append(child.name)
                elif child.is_file():
                    status = child.stat()
                    entries.append(Entry(child.name, status.st_size, status.st_mtime))
    return entries, subdirectories


def _create(path: str) -> BinaryIO:
    _make_directory(os.path.dirname(path))
    with unless_gone():
        os.unlink(path)
    return open(atomic.create(path), "wb")


def _make_directory(path: str) -> None:
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        _make_directory(parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        sync(parent)


def _make_real_directory(path: str) -> None:
    _make_directory(path)
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        raise FileExistsError(errno.EEXIST, "a file or link is in the way")


def _remove_directory(path: str) -> None:
    with unless_gone():
        os.rmdir(path)
        sync(os.path.dirname(path))


def _link(temporary: str, target: str) -> None:
    _make_directory(os.path.dirname(temporary))
    _remove(temporary)
    os.symlink(target, temporary)


def _seal(file: BinaryIO, mtime: float | None) -> None:
    file.flush()
    seal(file.fileno(), mtime)
    file.close()


def _remove(path: str) -> None:
    with unless_gone():
        os.unlink(path)
        sync(os.path.dirname(path))
