"""Reads an open file, with many requests under way, and notices if it changes."""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable
from typing import TypeVar

from asyncssh import SFTPAttrs, SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.transfer import files
from pump.transfer.base import RemoteFile, Sink, Write
from pump.transfer.ranges import ChangedError, NoRangesError, check_range
from pump.transfer.sftp.requests import (
    LEAST_SHARE,
    SMALLEST_STEP,
    RequestSize,
    abandon,
    as_stat,
    close,
    optional,
    wire_path,
)
from pump.transfer.ssh import SftpSession

T = TypeVar("T")

MOST_ASKED = 8 * 2**20  # bytes, by all downloads together: an answer is held several times over in memory

_readers = weakref.WeakSet[RequestSize]()


def _next_size(step: RequestSize) -> int:
    _readers.add(step)
    return min(step.next(), max(LEAST_SHARE, MOST_ASKED // len(_readers)))


async def download(
    session: SftpSession, source: Endpoint, file: SFTPClientFile, sink: Sink, announced: int | None
) -> None:
    """Read an open file to its end, and close it."""
    first = min(SMALLEST_STEP, session.sftp.limits.max_read_len)
    of_handle, chunk, after_first = await session.call(
        source, asyncio.gather(optional(file.stat()), _read(file, first, 0), optional(file.stat()))
    )

    def stat() -> Awaitable[SFTPAttrs | None]:
        """Some servers refuse FSTAT, and describe a file only by its name."""
        return optional(file.stat() if of_handle else session.sftp.stat(wire_path(source.path)))

    before = as_stat(of_handle or await session.call(source, stat()))
    version = files.version_of(*before) if of_handle else None  # the name may be another file's by now
    offset = files.resume_at(sink, version)
    await sink.start(offset=offset, version=version, mtime=before.mtime)
    files.expect(sink, before.size, announced=announced)
    if chunk and not offset:
        await sink.write(chunk)
        offset = len(chunk)
        if offset == before.size and offset < first and as_stat(after_first) == before:
            await abandon(file)  # it has all come, unchanged, so the answer would tell nothing
            return
    file.read_len = session.sftp.limits.max_read_len  # from here on, a read is many requests at once
    step = RequestSize()
    while chunk and offset != before.size:
        left = (before.size or 0) - offset
        wanted = min(_next_size(step), left) if left > 0 else SMALLEST_STEP
        if chunk := await session.call(source, _read(file, wanted, offset)):
            await sink.write(chunk)
            offset += len(chunk)

    # Stopping at the size saved a round trip. One more byte shows a file that grew, even with no stat.
    file.read_len = 0  # so that the request goes out before the close
    beyond = _read(file, 1, offset) if chunk and offset >= first else asyncio.sleep(0, b"")
    more, after = asyncio.ensure_future(optional(beyond)), asyncio.ensure_future(stat())
    with contextlib.suppress(TransientError):  # every byte is here, and the server may have no other copy
        await session.call(source, asyncio.gather(more, after, optional(close(file))))
    if _answer(more):
        raise files.changed(source)
    files.check_read(source, offset, before, as_stat(_answer(after)))


def _answer(request: asyncio.Future[T]) -> T | None:
    """The result of a request, or None if it got none."""
    return (
        request.result() if request.done() and not request.cancelled() and not request.exception() else None
    )


async def download_range(
    session: SftpSession,
    source: Endpoint,
    file: SFTPClientFile,
    write: Write,
    start: int,
    end: int | None,
    pinned: RemoteFile | None,
) -> RemoteFile:
    """Read part of an open file, and close it."""
    before = as_stat(await session.call(source, optional(file.stat())))
    if not before.size:  # some servers say 0 of every file
        raise NoRangesError(f"{source}: the server does not give the size of an open file")
    found = RemoteFile(before.size, files.version_of(*before), before.mtime)
    end, step = check_range(source, found, pinned, start, end), RequestSize()
    while start < end:
        chunk = await session.call(source, _read(file, min(_next_size(step), end - start), start))
        if not chunk:
            break
        await write(chunk)
        start += len(chunk)
    after, _ = await session.call(source, asyncio.gather(file.stat(), optional(close(file))))
    if start < end or as_stat(after) != before:
        raise ChangedError(f"{source} changed while it was being read")
    return found


def _read(file: SFTPClientFile, size: int, offset: int) -> Awaitable[bytes]:
    return file.read(size, offset)
