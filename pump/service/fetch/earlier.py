"""What earlier runs of `pump fetch` have left in a directory, so that the next one goes on from there."""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence

import msgspec

from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.errors import Interrupted, PumpError, UnavailableError
from pump.item import FileStat
from pump.journal import Journal
from pump.journal.database import ROWS_PER_STATEMENT
from pump.journal.items.admin import Selection
from pump.routing.origins import UrlPolicy
from pump.service.commands.retries import drop_items
from pump.service.control import CommandContext
from pump.service.fetch.urls import File
from pump.transfer import Clients, Ranges
from pump.transfer.ranges import ChangedError, NoRangesError

LOOK_TIMEOUT = 5.0  # after this, the pipeline finds out what is wrong with the server
AT_ONCE = 64
_INCOMPLETE = ""  # the entry that is there until a run has all its files; no path is empty


class _Record(msgspec.Struct, frozen=True, array_like=True):
    """What a path was last asked to hold."""

    signature: bytes
    stamp: FileStat | None = None  # as it landed, unless that run was killed before it could tell


class EarlierRuns:
    """The journal's notes on one directory's files."""

    def __init__(self, journal: Journal) -> None:
        self._store = journal.store("fetch")

    async def prepare(self, context: CommandContext, files: Sequence[File]) -> "Landed":
        """Before the pump starts: revive the unfinished items that are wanted again, and drop the others."""
        entries = await self._store.read()
        known = {f: msgspec.msgpack.decode(entries[f.path], type=_Record) for f in files if f.path in entries}
        alike = {file.path: record for file, record in known.items() if record.signature == file.signature}
        admin = context.journal.admin
        unfinished = await admin.find(Selection(), 2**31 - 1)
        unwanted = [item for item in unfinished if item.path not in alike]
        # A path is forgotten before anything else can land there, and before its item goes.
        forgotten = [item.path for item in unwanted if item.path]
        forgotten += [file.path for file in known if file.path not in alike]
        await self._store.write({**dict.fromkeys(forgotten), _INCOMPLETE: b""})
        for start in range(0, len(unwanted), ROWS_PER_STATEMENT):
            ids = tuple(item.id for item in unwanted[start : start + ROWS_PER_STATEMENT])
            await drop_items(context, selection=Selection(ids=ids))
        await admin.revive(Selection(), time.time())
        for item in unfinished:
            alike.pop(item.path or "", None)
        return Landed(alike, was_incomplete=_INCOMPLETE in entries)

    async def on_admitted(self, files: Sequence[File]) -> None:
        await self._store.write(
            {file.path: msgspec.msgpack.encode(_Record(file.signature)) for file in files}
        )

    async def on_fetched(self, files: Sequence[File]) -> None:
        await self._store.write(
            {
                file.path: msgspec.msgpack.encode(_Record(file.signature, stamp)) if stamp else None
                for file, stamp in zip(files, await in_thread(_stamps, files), strict=True)
            }
        )

    async def on_complete(self) -> None:
        await self._store.write({_INCOMPLETE: None})


class Landed:
    """The files that earlier runs have fetched from the same URLs, in the same way."""

    def __init__(self, records: dict[str, _Record], *, was_incomplete: bool) -> None:
        self._landed = records
        self._was_incomplete = was_incomplete
        self._away: set[str] = set()  # origins

    async def still_there(self, files: Sequence[File], clients: Clients) -> set[File]:
        """Return the files that were fetched before, and have changed neither here nor at their origins."""
        found: set[File] = set()

        async def look() -> None:
            for file, stamp in waiting:
                if file.origin not in self._away and await self._is_unchanged(file, stamp, clients):
                    found.add(file)

        known = [file for file in files if file.path in self._landed]
        waiting = (
            (file, stamp)
            for file, stamp in zip(known, await in_thread(_stamps, known), strict=True)
            if stamp and stamp.is_same_file(self._landed[file.path].stamp or stamp)
        )
        await asyncio.gather(*(look() for _ in known[:AT_ONCE]))
        return found

    async def _is_unchanged(self, file: File, stamp: FileStat, clients: Clients) -> bool:
        """A file lands with its origin's time. If that gives none, only an incomplete run is continued."""
        endpoint = Endpoint.parse(file.url)
        if clients.remotes.find(endpoint).download_link:
            return self._was_incomplete
        try:
            async with clients.throttle(endpoint), asyncio.timeout(LOOK_TIMEOUT):
                size, mtime = await _describe(file.url, clients)
        except (TimeoutError, UnavailableError):
            self._away.add(file.origin)
            return False
        except (PumpError, Interrupted):
            return False
        if file.is_copy and size not in (None, stamp.size):
            return False
        return self._was_incomplete if mtime is None else abs(mtime - stamp.mtime_ns / 1e9) < 0.001


def _stamps(files: Sequence[File]) -> list[FileStat | None]:
    def stamp(path: str) -> FileStat | None:
        with contextlib.suppress(OSError):
            return FileStat.of(os.stat(path))
        return None

    return [stamp(file.path) for file in files]


class _Started(Exception):
    """Ends a transfer that was only begun to learn the file's time."""


class _Look:
    """A `Sink` that takes none of the file."""

    offset = 0
    version = None
    mtime: float | None = None

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        self.mtime = mtime
        raise _Started

    async def write(self, chunk: bytes) -> None:
        pass


async def _describe(url: str, clients: Clients) -> tuple[int | None, float | None]:
    """A remote file's size and time, as a download would be told them."""
    client, look = clients.get(Endpoint.parse(url)), _Look()
    if isinstance(client, Ranges):  # one byte leaves the connection fit for the next file
        with contextlib.suppress(NoRangesError, ChangedError):
            found = await client.fetch_range(url, look.write, UrlPolicy(), 0, 1)
            return found.size, found.mtime
    with contextlib.suppress(_Started):
        await client.fetch(url, look, UrlPolicy())
    return None, look.mtime
