"""file: URLs. Every call runs in a thread, since the directory may be a slow network mount."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import stat
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import TypeVar

import aiofiles

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.durable import sync
from pump.errors import PermanentError, TransientError, unless_gone
from pump.routing.origins import Guard
from pump.transfer import files
from pump.transfer.base import Entry, Sink
from pump.transfer.files import Folder
from pump.transfer.throttle import Throttle

T = TypeVar("T")

CHUNK = 2**20
SYNC_EVERY = 32 * 2**20  # so that the last sync of a huge file meets its deadline too
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class LocalClient:
    def __init__(self, remote: Remote) -> None:
        self._timeout = remote.timeout

    async def fetch(self, url: str, sink: Sink, guard: Guard, *, size: int | None = None) -> None:
        source = _local(files.parse(url))
        guard.check(source)
        path, status, content = await self._in_thread(source, _look_at, source, guard)
        version = _version(status)
        offset = files.resume_at(sink, version) if content is None else 0
        await sink.start(offset=offset, version=version, mtime=status.st_mtime)
        if content is None:
            await self._stream(source, path, offset, version, sink)
        elif content:
            await sink.write(content)

    async def _stream(self, source: Endpoint, path: str, offset: int, version: str, sink: Sink) -> None:
        file = await self._call(source, aiofiles.open(path, "rb", buffering=0, opener=_open_without_links))
        try:
            await self._call(source, file.seek(offset))
            while chunk := await self._call(source, file.read(CHUNK)):
                await sink.write(chunk)
            if _version(await self._in_thread(source, os.fstat, file.fileno())) != version:
                raise files.changed(source)
        finally:
            await self._call(source, file.close())

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = _local(files.parse(url))
        return files.walk(
            lambda directory: self._in_thread(top, _read_folder, os.path.join(top.path, directory)),
            throttle,
            recursive=recursive,
        )

    async def upload(self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None) -> None:
        target = _local(files.parse_target(url))
        async with files.temporary_for(target) as temporary:
            try:
                sent = await self._write(target, temporary, chunks, mtime)
                files.check_stored(target, await self._in_thread(target, os.path.getsize, temporary), sent)
                await self._in_thread(target, _rename, temporary, target.path)
            except BaseException:
                with contextlib.suppress(TransientError):
                    await self._in_thread(target, _remove, temporary)
                raise

    async def _write(
        self, target: Endpoint, temporary: str, chunks: AsyncIterable[bytes], mtime: float | None
    ) -> int:
        file = await self._call(target, aiofiles.open(temporary, "xb", opener=_create))
        try:
            sent = synced = 0
            async for chunk in chunks:
                sent += await self._call(target, file.write(chunk))
                if sent - synced >= SYNC_EVERY:
                    await self._in_thread(target, os.fsync, file.fileno())
                    synced = sent
            await self._call(target, file.flush())
            await self._in_thread(target, _seal, file.fileno(), mtime)
            return sent
        finally:
            await self._call(target, file.close())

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

    async def link(self, url: str, target: str) -> None:
        place = _local(files.parse_target(url))
        async with files.temporary_for(place) as temporary:
            await self._in_thread(place, _link, temporary, place.path, target)

    async def is_link(self, url: str) -> bool:
        place = _local(files.parse_target(url))
        return await self._in_thread(place, os.path.islink, place.path)

    async def probe(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        """Nothing stays open between calls."""

    async def _in_thread(self, about: Endpoint, function: Callable[..., T], *arguments: object) -> T:
        return await self._call(about, asyncio.get_running_loop().run_in_executor(None, function, *arguments))

    async def _call(self, about: Endpoint, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                return await call
        except OSError as error:
            raise TransientError(f"{about}: {error.strerror or 'no answer in time'}") from None


def _local(endpoint: Endpoint) -> Endpoint:
    if endpoint.host not in ("", "localhost") or not endpoint.path.startswith("/"):
        raise PermanentError(f"{endpoint}: a file: URL must hold an absolute path, like file:///data/a.txt")
    return endpoint


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _look_at(source: Endpoint, guard: Guard) -> tuple[str, os.stat_result, bytes | None]:
    """A file's real path and status, and its content if it is small: one trip to a thread for most."""
    real = _real(source)
    if real != source:
        # An origin may itself be reached through a link.
        origins = tuple(_real(origin) for origin in guard.origins if origin.scheme == "file")
        try:
            dataclasses.replace(guard, origins=origins).check(real)
        except PermanentError:
            raise PermanentError(f"{source} leads out of the flow's origins") from None
    with open(real.path, "rb", opener=_open_without_links) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise PermanentError(f"{source} is not a regular file")
        if status.st_size > CHUNK:
            return real.path, status, None
        content = file.read(status.st_size + 1)
        if len(content) > status.st_size or _version(os.fstat(file.fileno())) != _version(status):
            raise files.changed(source)
        return real.path, status, content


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


def _create(path: str, flags: int) -> int:
    _make_directory(os.path.dirname(path))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    return os.open(path, flags, 0o666)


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


def _link(temporary: str, path: str, target: str) -> None:
    _make_directory(os.path.dirname(path))
    _remove(temporary)
    os.symlink(target, temporary)
    try:
        _rename(temporary, path)
    finally:
        _remove(temporary)


def _seal(descriptor: int, mtime: float | None) -> None:
    if mtime is not None:
        os.utime(descriptor, (mtime, mtime))
    os.fsync(descriptor)


def _rename(temporary: str, path: str) -> None:
    os.replace(temporary, path)
    sync(os.path.dirname(path))


def _remove(path: str) -> None:
    with unless_gone():
        os.unlink(path)
        sync(os.path.dirname(path))
