"""What downloads, listings and uploads have in common about SFTP requests."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

import asyncssh
from asyncssh import SFTPAttrs, SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.errors import TransientError
from pump.transfer import files
from pump.transfer.files import Stat
from pump.transfer.ssh import MissingError, SftpSession

T = TypeVar("T")

SMALLEST_STEP = 32 * 2**10  # every server takes requests of this size
LARGEST_STEP = 2 * 2**20
LEAST_SHARE = 256 * 2**10  # of each transfer, in what all of them may have under way

_closed = weakref.WeakSet[SFTPClientFile]()


class RequestSize:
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


def wire_path(path: str) -> str:
    """A path is absolute, unless it starts with /~/ for the login's own directory."""
    return "." + path[2:] if path.startswith("/~/") else "/" + path.lstrip("/")


async def close(file: SFTPClientFile) -> None:
    """Ask only once, whatever came of it: by the second time, the handle may be another file's."""
    if file not in _closed:
        _closed.add(file)
        await file.close()


async def abandon(file: SFTPClientFile) -> None:
    """Close a file, and do not wait for the answer."""
    with contextlib.suppress(OSError, asyncssh.Error):
        async with asyncio.timeout(0):  # long enough to send the request
            await close(file)


@contextlib.asynccontextmanager
async def closing(
    session: SftpSession, about: Endpoint, file: SFTPClientFile
) -> AsyncIterator[SFTPClientFile]:
    """Close the file if its user fails. One that is cancelled does not wait for a stalled server."""
    try:
        yield file
    except Exception:
        with contextlib.suppress(TransientError):
            await session.call(about, close(file))
        raise
    except asyncio.CancelledError:
        await abandon(file)
        raise


async def optional(request: Awaitable[T]) -> T | None:
    """The answer to a request, or None if it fails. A lost connection shows at the next request."""
    try:
        return await request
    except asyncssh.SFTPError:
        return None


def as_stat(attributes: SFTPAttrs | None) -> Stat:
    return Stat(attributes.size, attributes.mtime) if attributes else Stat()


async def remove_file(session: SftpSession, about: Endpoint, path: str) -> None:
    with contextlib.suppress(MissingError):
        await session.call(about, session.sftp.remove(wire_path(path)))


async def rename_file(
    session: SftpSession, about: Endpoint, old: str, new: str, *, replace: bool = True
) -> None:
    """The protocol's own rename refuses a name that is taken. Only an extension replaces, in one step."""
    sftp, paths = session.sftp, (wire_path(old), wire_path(new))
    if not replace or await files.attempt(session.call(about, sftp.posix_rename(*paths))):
        await session.call(about, sftp.rename(*paths))
