"""A remote directory, listed again and again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote

from pump.background import Thread
from pump.config.flow import Flow
from pump.config.sources import PollSettings, with_password
from pump.errors import PermanentError, TransientError, UnavailableError
from pump.sources.base import SourceContext
from pump.sources.directory.loops import outputs_in
from pump.sources.directory.source import (
    CONSENT,
    Alarms,
    DirectorySource,
    FileDetails,
    is_ours,
    suspect_unmounted,
)
from pump.sources.directory.tracker import Change, ChangeTracker, EntryStat, EntryType, Listing
from pump.transfer import Clients, Entry, Index

LONGEST_RETRY = 30.0
TIME_UNCERTAINTY = 120.0  # an index page's minute, and as much again for the server's clock
YIELD_EVERY = 2000  # entries


class PollLister:
    """Lists a remote directory at intervals."""

    files_settle = True

    def __init__(
        self, settings: PollSettings, flow: Flow, outputs: tuple[str, ...], clients: Clients, alarms: Alarms
    ) -> None:
        self.name = f"poll {settings.poll}"
        self.base_url = settings.base_url
        self.settle = min(max(settings.every, 2), 30) if settings.settle is None else settings.settle
        self._settings = settings
        self._url = with_password(f"{str(settings.poll).removesuffix('/')}/", settings.poll.password)
        self._removes = "remove" in flow.operations
        self._outputs = outputs
        self._clients = clients
        self._alarms = alarms
        self._next_listing = 0.0
        self._may_look_early = False
        self._retry_at = 0.0
        self._listed_at: float | None = None

    @contextlib.asynccontextmanager
    async def opened(self, thread: Thread, notes: Mapping[str, bytes]) -> AsyncIterator[None]:
        await asyncio.sleep(max(0, self._retry_at - time.monotonic()))
        yield

    async def wait(self, due: float) -> None:
        """Between two regular listings there is at most one more, to see what has settled."""
        until = min(due, self._next_listing) if self._may_look_early else self._next_listing
        self._may_look_early = False
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def look(self, tracker: ChangeTracker) -> Listing:
        regular, began = time.monotonic() >= self._next_listing, time.time()
        try:
            listing = await self._list(tracker)
        except (PermanentError, TransientError) as error:
            asked = error.retry_after if isinstance(error, UnavailableError) else None
            self._retry_at = time.monotonic() + max(asked or 0, min(self._settings.every, LONGEST_RETRY))
            raise TransientError(str(error)) from None
        if regular:
            self._next_listing, self._may_look_early = time.monotonic() + self._settings.every, True
        self._listed_at = began
        return listing

    def read(self, change: Change) -> FileDetails:
        return FileDetails()

    async def _list(self, tracker: ChangeTracker) -> Listing:
        place, marker = self._settings.poll, self._settings.marker
        client, throttle = self._clients.get(place), self._clients.throttle(place)
        if self._listed_at is None:
            self._listed_at = max((note.entry_stat.mtime or 0 for note in tracker.notes.values()), default=0)
        listing, names = Listing(), set[str]()
        async for entry in client.list(self._url, recursive=self._settings.recursive, throttle=throttle):
            names.add(entry.path)
            if len(names) % YIELD_EVERY == 0:
                await asyncio.sleep(0)
            if is_ours(entry.path, self._outputs) or (marker and entry.path.endswith(marker)):
                continue
            if self._alarms.allows(entry.path):
                listing.found[entry.path] = await self._entry_stat(entry, tracker)
        if marker:
            listing.unready = {path for path in listing.found if path + marker not in names}
        if tracker.notes and not listing.found and CONSENT not in names:
            if self._removes:
                raise suspect_unmounted(str(place), "lists no files any more")
            # A spool is often empty. The notes stay, in case it is a disk that will come back.
            return Listing(whole=False, paths=set(tracker.unsettled) - tracker.notes.keys())
        return listing

    async def _entry_stat(self, entry: Entry, tracker: ChangeTracker) -> EntryStat:
        """An index page rounds sizes and times, so the server is asked about a file that may be changing."""
        place = self._settings.poll
        if entry.mtime is not None or not isinstance(client := self._clients.get(place), Index):
            return EntryStat(EntryType.FILE, entry.size, entry.mtime, entry.tag)
        note = tracker.notes.get(entry.path)
        known = note.entry_stat if note and note.entry_stat.cue == entry.tag else None
        if (
            known
            and entry.path not in tracker.unsettled
            and (known.mtime or 0) < (self._listed_at or 0) - TIME_UNCERTAINTY
        ):
            return known
        try:
            async with self._clients.throttle(place):
                exact = await client.describe(self._url + quote(entry.path), entry)
        except UnavailableError:
            raise
        except (PermanentError, TransientError):  # one file must not hold up the rest
            return known or EntryStat(EntryType.FILE, entry.size, None, entry.tag, cue=entry.tag)
        tag = exact.tag if exact.mtime else f"{entry.tag} {exact.tag}"
        return EntryStat(EntryType.FILE, exact.size, exact.mtime, tag, cue=entry.tag)


def open_poll(settings: PollSettings, context: SourceContext) -> DirectorySource:
    flow, alarms = context.flow, Alarms(context.flow, context.events)
    lister = PollLister(settings, flow, outputs_in(flow, settings.poll), context.clients, alarms)
    return DirectorySource(lister, flow, context.store(f"poll {flow.name} {settings.poll}"), alarms)
