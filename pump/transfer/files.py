"""What the adapters have in common about paths, versions, listings and temporary names."""

import asyncio
import contextlib
import hashlib
import os
import posixpath
import re
import socket
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import msgspec

from pump.config.endpoint import Endpoint
from pump.errors import CutError, PermanentError, TransientError, UnavailableError
from pump.transfer.base import Entry, Fence, Sink
from pump.transfer.network import SizedSink
from pump.transfer.throttle import Throttle

MAX_DEPTH = 100
MAX_LISTING = 64 * 2**20
Folder = tuple[list[Entry], list[str]]  # its files, and the names of its subdirectories

_TEMPORARY = re.compile(r"\.pump-[0-9a-f]{24}\.upload")
_uploads = weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]()


class Stat(NamedTuple):
    """What a server says of a file. None stands for what it would not say."""

    size: int | None = None
    mtime: float | None = None


def parse(url: str) -> Endpoint:
    """Take apart a URL whose path is to be a file's name."""
    try:
        endpoint = Endpoint.parse(url)
    except ValueError as error:
        raise PermanentError(str(error)) from None
    if "\0" in endpoint.path:
        raise PermanentError(f"{endpoint}: a path cannot hold a NUL character")
    return endpoint


def parse_target(url: str) -> Endpoint:
    """The same for a file that is to be written or removed."""
    endpoint = parse(url)
    parts = endpoint.path.split("/")
    if ".." in parts or parts[-1] in ("", "."):
        raise PermanentError(f'{endpoint}: a destination must name a file, with no ".." in its path')
    return endpoint


def version_of(size: int | None, mtime: float | None) -> str | None:
    """A version from a clock that counts seconds. A file just written could change again unseen."""
    if size is None or mtime is None or abs(time.time() - mtime) < 2:
        return None
    return f"{size} {mtime}"


def resume_at(sink: Sink, version: str | None) -> int:
    return sink.offset if version is not None and version == sink.version else 0


def expect(sink: Sink, size: int | None, *, announced: int | None) -> None:
    """Tell a sink the size that the server gives, so that the limit for unknown sizes does not apply."""
    if announced is None and size and isinstance(sink, SizedSink):
        sink.expect(size)


def changed(endpoint: Endpoint) -> TransientError:
    return TransientError(f"{endpoint} changed while it was being read")


def check_read(source: Endpoint, received: int, before: Stat, after: Stat) -> None:
    """Raise TransientError if the stats show that a file changed, or that only part of it was read.

    A stat that failed shows nothing: some servers delete a file once it is fetched, so this is the only copy.
    """
    if any(None not in pair and pair[0] != pair[1] for pair in zip(before, after, strict=True)):
        raise changed(source)
    size = before.size or after.size or 0  # some servers say 0 of every file
    if received < size:
        raise CutError(f"{source}: the transfer ended after {received} of {size} bytes")
    if received > size > 0 and before.size != after.size:
        raise changed(source)


def check_listing_size(size: int, place: object) -> None:
    if size > MAX_LISTING:
        raise TransientError(f"{place}: the listing is larger than {MAX_LISTING >> 20} MiB")


async def walk(
    read: Callable[[str], Awaitable[Folder]], throttle: Throttle | None, *, recursive: bool
) -> AsyncIterator[Entry]:
    """List a tree. `read` takes a directory's relative path: "" or one that ends with a slash."""
    waiting = [""]
    while waiting:
        directory = waiting.pop()
        if directory.count("/") > MAX_DEPTH:
            raise TransientError(f"directories are nested more than {MAX_DEPTH} deep: is there a loop?")
        async with throttle or contextlib.nullcontext():
            files, subdirectories = await read(directory)
        for entry in files:
            if _is_name(entry.path) and not _TEMPORARY.fullmatch(entry.path):
                yield msgspec.structs.replace(entry, path=directory + entry.path)
        if recursive:
            waiting += [f"{directory}{name}/" for name in subdirectories if _is_name(name)]


def _is_name(name: str) -> bool:
    """A server's word is not taken for it: nothing in a listing may lead out of its directory."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def temporary_path(target: Endpoint, token: str) -> str:
    """A hidden name beside the target. It is short, so that the longest names have one too."""
    directory, name = posixpath.split(target.path)
    mark = hashlib.sha256(os.fsencode(f"{token}/{name}")).hexdigest()[:24]
    return posixpath.join(directory, f".pump-{mark}.upload")


@contextlib.asynccontextmanager
async def temporary_for(target: Endpoint, fence: Fence | None = None) -> AsyncIterator[str]:
    """The path to upload to before the rename, held for one upload at a time.

    Without a fence it is the same at each try, so a retry clears away what a crash left, and it differs
    between machines, which share no lock.
    """
    key = (asyncio.get_running_loop(), f"{target.host}:{target.port}/{target.path.lstrip('/')}")
    async with _uploads.setdefault(key, asyncio.Lock()):
        yield temporary_path(target, fence.token if fence else socket.gethostname())


class Upload(NamedTuple):
    """An upload under way. Write to `temporary`, call `verify`, and only then rename it to the target."""

    target: Endpoint
    temporary: str
    fence: Fence | None

    async def verify(self, sent: int, stored: int | None) -> None:
        """Raise unless the temporary file is whole and this pump may still put it in place.

        It may have been cut short, or replaced by another process. `stored` is None if it is not known.
        """
        if stored not in (sent, None):
            raise TransientError(f"{self.target}: {sent} bytes were sent, but {stored} were stored")
        if self.fence:
            await self.fence.check()


@contextlib.asynccontextmanager
async def uploading(
    target: Endpoint, fence: Fence | None, remove: Callable[[Endpoint, str], Awaitable[None]]
) -> AsyncIterator[Upload]:
    """Frame an upload by way of a temporary name. If it fails, `remove` is given that name."""
    async with temporary_for(target, fence) as temporary:
        try:
            yield Upload(target, temporary, fence)
        except UnavailableError:
            raise  # the next try clears it away
        except Exception:
            with contextlib.suppress(TransientError):
                await remove(target, temporary)
            raise
