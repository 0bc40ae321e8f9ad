"""What the adapters have in common about paths, versions, listings and temporary names."""

import abc
import asyncio
import contextlib
import hashlib
import math
import os
import posixpath
import socket
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol, runtime_checkable

from pump.config.endpoint import Endpoint
from pump.errors import CutError, Interrupted, PermanentError, TransientError, UnavailableError
from pump.transfer.base import Entry, Fence, Sink
from pump.transfer.listing import Folder as Folder
from pump.transfer.listing import Tree
from pump.transfer.network import tell_size
from pump.transfer.throttle import Throttle

MAX_LISTING = 64 * 2**20
RENAME_PAUSE = 3600  # seconds for which nothing is sent to a server that has refused to rename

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
    if announced is None and size:
        tell_size(sink, size)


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


def walk(read: Callable[[str], Awaitable[Folder]], throttle: Throttle | None, *, recursive: bool) -> Tree:
    """List a tree. `read` takes a directory's relative path: "" or one that ends with a slash."""
    return Tree(read, throttle, recursive=recursive)


def is_refusal(error: BaseException) -> bool:
    """Whether the server has said no to one request, and is there for the next."""
    return isinstance(error, TransientError) and not isinstance(error, UnavailableError | CutError)


async def attempt(request: Awaitable[object]) -> TransientError | None:
    """Make a request that the server is free to refuse. Return its refusal, if it does."""
    try:
        await request
    except TransientError as error:
        if not is_refusal(error):
            raise
        return error
    return None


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


class NamedUploads(Protocol):
    """A destination whose uploads can be given their temporary name."""

    async def upload(
        self,
        url: str,
        chunks: AsyncIterable[bytes],
        *,
        mtime: float | None,
        fence: Fence | None = None,
        temporary: str | None = None,
    ) -> None:
        """`temporary` is a path from the file's directory. It may be the file's own name."""


class Rereadable(abc.ABC):
    """The chunks of an upload, if they can be read a second time, so that a client need not keep them."""

    size: int

    @abc.abstractmethod
    def __aiter__(self) -> AsyncIterator[bytes]: ...

    @abc.abstractmethod
    async def read_again(self, offset: int, size: int) -> bytes:
        """Return just so many bytes, or raise TransientError."""


@runtime_checkable
class RenamesFiles(Protocol):
    """A server on which a file can be given another name."""

    async def rename(self, url: str, new_url: str, *, replace: bool) -> None:
        """Without `replace`, have the server refuse a name that is taken, if its protocol can."""


@runtime_checkable
class Versions(Protocol):
    """A server that can delete a file on condition that it is one version."""

    async def find(self, url: str) -> Entry | None:
        """One file as a listing would show it, or None if it is not there."""

    async def remove_version(self, url: str, tag: str) -> None:
        """Remove a file if it still has this tag."""


class NotCreatedError(TransientError):
    """The server would not create the file of an upload, so there is nothing to clear away."""


class TemporaryNameError(UnavailableError):
    """The server does not let an upload be renamed, so each try would send it one more copy.

    Nothing may be sent for `pause` seconds, which may be infinite.
    """

    def __init__(self, message: str, pause: float) -> None:
        super().__init__(message)
        self.pause = pause


class Upload(NamedTuple):
    """An upload under way. Write to `temporary`, call `verify`, and only then rename it to the target."""

    target: Endpoint
    temporary: str
    fence: Fence | None

    @property
    def is_direct(self) -> bool:
        """Whether the file is written under its final name."""
        return self.temporary == self.target.path

    def not_created(self, refusal: TransientError) -> NotCreatedError:
        """The error for a server that refuses to create the file."""
        advice = (
            f"; if the server forbids the name {posixpath.basename(self.temporary)!r}, "
            'set temporary = "{name}.part", or false, in [[flow.send]]'
        )
        return NotCreatedError(f"{refusal}{'' if self.is_direct else advice}")

    async def verify(self, sent: int, stored: int | None) -> None:
        """Raise unless the temporary file is whole and this pump may still put it in place.

        It may have been cut short, or replaced by another process. `stored` is None if it is not known.
        """
        if stored not in (sent, None):
            raise TransientError(f"{self.target}: {sent} bytes were sent, but {stored} were stored")
        await self._check_claim()

    async def _check_claim(self) -> None:
        if self.fence:
            await self.fence.check()

    async def put_in_place(
        self,
        rename: Callable[[str, str], Awaitable[None]],
        is_file: Callable[[str], Awaitable[bool]],
        is_directory: Callable[[str], Awaitable[bool]],
        remove: Callable[[str], Awaitable[None]],
    ) -> None:
        """Give the file its final name, on a server whose refusals need not tell their cause."""
        if self.is_direct or not (refusal := await attempt(rename(self.temporary, self.target.path))):
            return
        await self._check_claim()  # a pump that takes over deletes the temporary file
        if await attempt(rename(self.temporary, self._other_name)):
            if not await is_directory(posixpath.dirname(self.temporary)):
                raise refusal  # somebody has removed it with all that it held, which no setting would help
            raise self._cannot_rename(refusal, still_there=await is_file(self.temporary))
        await rename(self._other_name, self.temporary)
        # Renaming works, so the old file is in the way. Its name is missing for a moment.
        if not await is_file(self.target.path):
            raise refusal
        await self._check_claim()
        await remove(self.target.path)
        await rename(self.temporary, self.target.path)

    @property
    def _other_name(self) -> str:
        """A path of the same form as the temporary one, which the server must treat alike."""
        directory, temporary = posixpath.split(self.temporary)
        name = posixpath.basename(self.target.path)
        if temporary.startswith(".pump-") or name not in temporary:
            return temporary_path(self.target, temporary)
        return posixpath.join(directory, temporary.replace(name, f"pump-{name}", 1))

    def _cannot_rename(self, refusal: TransientError, *, still_there: bool) -> TemporaryNameError:
        cause = "may not be renamed" if still_there else "was taken away before it could be renamed"
        return TemporaryNameError(
            f"{refusal}: the upload {cause}. Sending has stopped: set temporary = false in [[flow.send]], "
            'or a name that the server leaves alone, such as "{name}.part", and restart',
            RENAME_PAUSE if still_there else math.inf,
        )


@contextlib.asynccontextmanager
async def uploading(
    target: Endpoint,
    fence: Fence | None,
    remove: Callable[[Endpoint, str], Awaitable[None]],
    name: str | None = None,
) -> AsyncIterator[Upload]:
    """Frame an upload by way of a temporary name, or else a hidden one. If it fails, `remove` gets that."""
    async with temporary_for(target, fence) as hidden:
        path = posixpath.join(posixpath.dirname(target.path), name) if name else hidden
        upload = Upload(target, path, fence)
        if upload.is_direct and fence:
            await fence.check()
        try:
            yield upload
        except Exception as error:
            away = isinstance(error, UnavailableError) and not isinstance(error, TemporaryNameError)
            # Under its final name, the file may by now be that of a pump that has taken over.
            keep = isinstance(error, NotCreatedError) or (name and isinstance(error, Interrupted))
            if not (away or keep):  # else the next try clears it away
                with contextlib.suppress(TransientError):
                    await remove(target, path)
            raise
