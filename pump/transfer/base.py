"""What pump needs of a file server. Adapters raise the errors of `pump.errors`, never their library's."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol, runtime_checkable

import msgspec

from pump.routing.origins import UrlPolicy
from pump.transfer.throttle import Throttle

Write = Callable[[bytes], Awaitable[None]]


class Sink(Protocol):
    """Receives a download. What it raises passes through the adapter unchanged."""

    @property
    def offset(self) -> int:
        """How many bytes it holds from a transfer that was cut."""

    @property
    def version(self) -> str | None:
        """The version that those bytes came from, as it was given to `start`."""

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        """The server has answered. `offset` is the sink's own if the same version goes on, else 0.

        `media_type` is what the server calls the body, such as "text/html", if its protocol can say.
        """

    async def write(self, chunk: bytes) -> None: ...


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A file in a listing."""

    path: str  # literal, relative to the listed URL
    size: int | None = None
    mtime: float | None = None
    tag: str | None = None  # anything else that changes when the file does


class Client(Protocol):
    """Talks to one server over kept-alive connections, with a deadline on every call. URLs are quoted."""

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        """Read the file to its end, never only to an expected size.

        `size`, the announced one, only tells whether a body that is labelled as compressed is the file.
        """

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        """The files in a directory. A listing that cannot be completed raises: it is never just shorter.

        Each directory counts as one request to the throttle.
        """

    async def probe(self) -> None:
        """Connect and log in, or raise UnavailableError."""

    async def close(self) -> None: ...


class RemoteFile(msgspec.Struct, frozen=True, gc=False):
    """One version of a file on a server."""

    size: int
    version: str | None  # as a `Sink` is given it; None if a change could go unnoticed
    mtime: float | None = None


@runtime_checkable
class Ranges(Protocol):
    """A client that can read part of a file."""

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
        """Pass the bytes from `start` up to `end`, or with None to the file's end, to `write`, in order.

        Return what they came from: give that as `pinned` to read more of the same version. What `write`
        raises passes through. A call is one request, so take the remote's throttle around it.

        Raise ChangedError if the file is not the pinned one or too short, NoRangesError, before any write,
        if the server only gives it whole, and CutError if the bytes so far are good but not all.
        """


@runtime_checkable
class MultipleRanges(Protocol):
    """A client that can ask for several parts of a file in one request."""

    async def fetch_ranges(
        self,
        url: str,
        write: Callable[[int, bytes], Awaitable[None]],
        policy: UrlPolicy,
        spans: Sequence[tuple[int, int]],
        *,
        pinned: RemoteFile | None = None,
    ) -> RemoteFile:
        """Like `fetch_range`, but `write` is told each chunk's offset, and may get more or less than asked.

        Raise NoRangesError if the server does not do this. It may still give one range at a time.
        """


class Fence(Protocol):
    """Keeps a pump that has lost its claim from changing a destination. Only a shared journal needs one."""

    @property
    def token(self) -> str:
        """What makes the temporary name unique, so that the pump that takes over can delete just that one."""

    async def check(self) -> None:
        """Raise Interrupted if the claim has ended.

        Call it last before the change shows, and after the temporary file is made: if the claim ends any
        later, the next claimant deletes that file, and the rename fails.
        """


@runtime_checkable
class Uploads(Protocol):
    """A client that can also write."""

    async def upload(
        self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None, fence: Fence | None = None
    ) -> None:
        """Write a file, making its directories. Nobody sees it under its name until it is whole."""

    async def remove(self, url: str) -> None:
        """Remove a file, and what a crash left of its upload. One that is not there is no error."""

    async def remove_temporary(self, url: str, token: str) -> None:
        """Remove the temporary file of an upload or link that was made with this token, if there is one."""


@runtime_checkable
class Directories(Protocol):
    """A destination on which a directory can be empty."""

    async def make_directory(self, url: str) -> None:
        """With those above it, and in place of what a crash left of an upload. It may be there already."""

    async def remove_directory(self, url: str) -> None:
        """Remove an empty directory. If nothing is there, or something else, that is no error."""


@runtime_checkable
class Links(Protocol):
    """A destination that has symbolic links."""

    async def link(self, url: str, target: str, *, fence: Fence | None = None) -> None:
        """Make a link, and its directories, in place of any file or link."""

    async def is_link(self, url: str) -> bool: ...


@runtime_checkable
class Index(Protocol):
    """A client whose listings round sizes and times."""

    async def describe(self, url: str, entry: Entry) -> Entry:
        """Ask the server about one file of a listing."""
