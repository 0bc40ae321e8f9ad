"""A directory tree on a server, read one directory at a time."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import msgspec

from pump.errors import TransientError
from pump.transfer.base import Entry
from pump.transfer.throttle import Throttle

MAX_DEPTH = 100
Folder = tuple[list[Entry], list[str]]  # its files, and the names of its subdirectories

_TEMPORARY = re.compile(r"\.pump-[0-9a-f]{24}\.upload")


class Link(Entry, frozen=True):
    """A symbolic link. It counts only if it leads to a file."""


class Untyped(Entry, frozen=True):
    """A name that may be a file's or a directory's."""


class Subdirectory(Entry, frozen=True):
    """An untyped name that has turned out to be a directory's."""


class Unreadable(Entry, frozen=True):
    """A path of which nothing is known. If the path is the directory's own, its listing may lack names."""

    reason: str = ""


class Tree:
    """The listing of a tree. Iterate over it for all its files, or `read` the directories that matter.

    Paths are relative to the top. A directory's is empty, or ends with a slash.
    """

    batch = 0  # how many entries `describe` takes for one request; 0 if listings leave nothing to ask
    shows_times = False  # whether `shown_time` can read the times of listings
    clock: float | None = None  # how far the server's clock is ahead of ours, if it has told

    def __init__(
        self, read: Callable[[str], Awaitable[Folder]], throttle: Throttle | None, *, recursive: bool
    ) -> None:
        self._read = read
        self._throttle = throttle
        self._recursive = recursive
        self._entries: AsyncIterator[Entry] | None = None

    async def read(self, directory: str) -> Folder:
        """Read a directory, with one request. An entry without an mtime is as the listing shows it."""
        if directory.count("/") > MAX_DEPTH:
            raise TransientError(f"directories are nested more than {MAX_DEPTH} deep: is there a loop?")
        found, subdirectories = await self._read(directory)
        entries = [
            msgspec.structs.replace(entry, path=directory + entry.path)
            for entry in found
            if (_is_name(entry.path) or isinstance(entry, Unreadable))
            and not _TEMPORARY.fullmatch(entry.path)
        ]
        return entries, [f"{directory}{name}/" for name in dict.fromkeys(subdirectories) if _is_name(name)]

    async def describe(self, entries: Sequence[Entry]) -> list[Entry | None]:
        """Ask for the exact kind, size and time of entries. None stands for what a listing leaves out."""
        return list(entries)

    def shown_time(self, entry: Entry) -> float | None:
        """The time that the listing shows, read as if its zone were UTC."""
        return None

    def is_generated(self, directory: str) -> bool:
        """Whether a directory's page has been the server's own index, so that no other page will do."""
        return False

    def expect_generated(self, directory: str) -> None:
        """Take no page for this directory but the server's own index, as an earlier run has seen it."""

    def __aiter__(self) -> AsyncIterator[Entry]:
        return self

    async def __anext__(self) -> Entry:
        self._entries = self._entries or self._walk()
        return await anext(self._entries)

    async def _walk(self) -> AsyncIterator[Entry]:
        waiting = [""]
        while waiting:
            async with self._throttle or contextlib.nullcontext():
                entries, subdirectories = await self.read(waiting.pop())
                entries = await self._complete(entries)
            for entry in entries:
                if isinstance(entry, Subdirectory):
                    subdirectories.append(f"{entry.path}/")
                else:
                    yield entry
            waiting += subdirectories if self._recursive else ()

    async def _complete(self, entries: list[Entry]) -> list[Entry]:
        """Ask about the entries whose changes would not show. Raise rather than leave a file out."""
        complete, vague = list[Entry](), list[Entry]()
        for entry in entries:
            shown = entry.mtime is not None or (self.shows_times and entry.tag) or not self.batch
            (complete if shown or isinstance(entry, Unreadable) else vague).append(entry)
        for entry, exact in zip(vague, await self.describe(vague), strict=True):
            if exact and not (isinstance(entry, Link) and isinstance(exact, Unreadable)):
                complete.append(exact)
        for entry in complete:
            if isinstance(entry, Unreadable):
                raise TransientError(entry.reason)
        return complete


def _is_name(name: str) -> bool:
    """A server's word is not taken for it: nothing in a listing may lead out of its directory."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name
