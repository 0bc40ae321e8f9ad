"""A remote directory, listed again and again."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from msgspec.structs import replace

from pump.background import Thread
from pump.config.flow import Flow
from pump.config.sources import PollSettings, with_password
from pump.errors import NotFoundError, PermanentError, TransientError, UnavailableError
from pump.sources.base import SourceContext, Store
from pump.sources.directory.loops import outputs_in
from pump.sources.directory.source import (
    Alarms,
    DirectorySource,
    FileDetails,
    announces_removals,
    is_ours,
    suspect_unmounted,
)
from pump.sources.directory.survey import Surveyed, Surveyor
from pump.sources.directory.tracker import Change, ChangeTracker, Listing, busy_settle
from pump.transfer import Client, Clients
from pump.transfer.listing import Folder, Tree

SINCE = "/since"  # in the store: the dated directories before this time are done with
GENERATED = "/generated"  # in the store: the top directories have had the server's own index pages
LONGEST_RETRY = 30.0
MOST_DIRECTORIES = 64  # under way at once; the remote's throttle may allow fewer


@dataclass(slots=True)
class _Round:
    """One listing of the place. It outlasts a failure, and then goes on where it was."""

    tops: list[str]
    only: set[str] | None  # the directories to read, if it is just to see what has settled
    holds_back: bool  # whether nothing is announced before the end
    began: float = field(default_factory=time.time)
    started: float = field(default_factory=time.monotonic)
    waiting: deque[str] = field(default_factory=deque)
    listing: Listing = field(default_factory=lambda: Listing(whole=False))  # what has not been handed on
    seen: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # of the dated directories
    consents: bool = False
    has_read: bool = False


class PollLister:
    """Lists a remote directory at intervals, many subdirectories at once, and hands on each as it comes."""

    files_settle = True

    def __init__(
        self,
        settings: PollSettings,
        flow: Flow,
        outputs: tuple[str, ...],
        clients: Clients,
        store: Store,
        alarms: Alarms,
    ) -> None:
        self.name = f"poll {settings.shown}"
        self.base_url = settings.base_url
        self.settle = settings.settle_time
        self._settings = settings
        self._removes = announces_removals(flow)
        self._moves = flow.delete_at_origin
        self._give_up = flow.give_up
        self._outputs = outputs
        self._clients = clients
        self._alarms = alarms
        self._store = store
        self._since = 0.0
        self._generated = False
        self._surveyor = Surveyor(settings, flow, outputs, clients.throttle(settings.url), alarms)
        self._round: _Round | None = None
        self._reading: dict[asyncio.Task[Surveyed], str] = {}
        self._next_listing = 0.0
        self._early_looks: list[float] = []
        self._retry_at = 0.0

    @property
    def unread(self) -> int:
        first = self._round if self._surveyor.is_first else None
        return len(first.waiting) + len(self._reading) if first else 0

    @contextlib.asynccontextmanager
    async def opened(self, thread: Thread, notes: Mapping[str, bytes]) -> AsyncIterator[None]:
        await asyncio.sleep(max(0, self._retry_at - time.monotonic()))
        self._since = self._since or float(notes.get(SINCE, 0))
        self._tree = tree_of(self._clients.get(self._settings.url), self._settings)
        self._generated = GENERATED in notes
        if self._generated and self._removes:  # else a maintenance page at the start would empty the mirror
            for top in self._settings.directories(self._since, time.time()):
                self._tree.expect_generated(top)
        try:
            yield
        finally:
            reading, self._reading = self._reading, {}
            for task, directory in reading.items():
                task.cancel()
                if self._round:
                    self._round.waiting.append(directory)
            await asyncio.gather(*reading, return_exceptions=True)

    async def wait(self, due: float) -> None:
        """Between two regular listings, look once at busy files, and once at what has settled."""
        if self._round:
            return
        until = self._next_listing
        while self._early_looks:
            if (moment := self._early_looks.pop(0)) >= due:
                until = min(until, moment)
                break
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def look(self, tracker: ChangeTracker) -> Listing:
        """Return the next directories that have been read. With the last come the paths that have gone."""
        if self._settings.dated and not self._round:
            await self._move_window(tracker)
        this = self._round = self._round or self._begin(tracker)
        try:
            await self._read_some(this, tracker)
            while this.holds_back and (this.waiting or self._reading):
                await self._read_some(this, tracker)
            if not (this.waiting or self._reading):
                self._round = None
                self._finish(this, tracker)
                await self._note_generated(this.tops)
        except (PermanentError, TransientError) as error:
            asked = error.retry_after if isinstance(error, UnavailableError) else None
            self._retry_at = time.monotonic() + max(asked or 0, min(self._settings.every, LONGEST_RETRY))
            if not this.has_read:  # nothing would be lost, and the dated directories may be others by then
                self._round = None
            raise TransientError(str(error)) from None
        listing, this.listing = this.listing, Listing(whole=False)
        return listing

    def read(self, change: Change) -> FileDetails:
        return FileDetails()

    async def _note_generated(self, tops: list[str]) -> None:
        if (generated := any(map(self._tree.is_generated, tops))) != self._generated:
            await self._store.write({GENERATED: b"1" if generated else None})
            self._generated = generated

    async def _move_window(self, tracker: ChangeTracker) -> None:
        """Leave a dated directory only once it has been listed after its time, and all in it has settled."""
        now, directories = time.time(), self._settings.directories
        since = self._since or now if self._surveyor.is_first else self._surveyor.listed_at
        tops = tuple(directories(since, now))
        moves = not self._since or tops[0] != directories(self._since, now)[0]
        # What could not be read is waited for, but not for ever, or the window would only grow.
        unread = (path for path, began in self._surveyor.failing.items() if now - began < self._give_up)
        if moves and all(path.startswith(tops) for path in (*tracker.unsettled, *unread)):
            await self._store.write({SINCE: repr(since).encode()})
            self._since = since

    def _begin(self, tracker: ChangeTracker) -> _Round:
        if self._surveyor.is_first:
            times = (note.entry_stat.mtime or 0 for note in tracker.notes.values())
            self._surveyor.listed_at = min(max(times, default=0), time.time())
        early = time.monotonic() < self._next_listing and not self._surveyor.is_first
        only = _directories_above(tracker.unsettled) if early else None
        # In a mirror, a file must go before a directory of its name can come, so all changes go together.
        this = _Round(
            self._settings.directories(self._since, time.time()), only, self._removes and bool(tracker.notes)
        )
        self._enter(this, this.tops)
        return this

    def _enter(self, this: _Round, directories: Iterable[str]) -> None:
        for directory in directories:
            wanted = not directory or (
                self._surveyor.selection.may_want_below(directory)
                and not is_ours(directory[:-1], self._outputs)
            )
            if not wanted:
                this.unreadable.append(directory[:-1])
            elif this.only is None or directory in this.only:
                this.waiting.append(directory)

    async def _read_some(self, this: _Round, tracker: ChangeTracker) -> None:
        self._start_reading(this, tracker)
        if not self._reading:
            return
        done, _ = await asyncio.wait(self._reading, return_when=asyncio.FIRST_COMPLETED)
        # What has been read is kept first, since a failure ends this look.
        for task in sorted(done, key=lambda task: task.exception() is not None):
            directory = self._reading[task]
            try:
                self._keep(this, task.result())
            except (PermanentError, TransientError) as error:
                if isinstance(error, UnavailableError) or not directory:
                    raise
                self._on_unreadable(this, directory, error)
            del self._reading[task]
        self._start_reading(this, tracker)

    def _start_reading(self, this: _Round, tracker: ChangeTracker) -> None:
        while this.waiting and len(self._reading) < MOST_DIRECTORIES:
            directory = this.waiting.popleft()
            surveying = self._surveyor.survey(self._tree, directory, tracker)
            self._reading[asyncio.create_task(surveying, name=f"{self.name} {directory}")] = directory

    def _keep(self, this: _Round, surveyed: Surveyed) -> None:
        if this.holds_back:
            surveyed.listing.settled.clear()
        this.unreadable += surveyed.listing.unreadable
        this.seen.update(surveyed.listing.found)
        this.has_read = True
        this.consents |= surveyed.consents
        this.listing.add(surveyed.listing)
        if self._settings.recursive:
            self._enter(this, dict.fromkeys(surveyed.subdirectories))

    def _on_unreadable(self, this: _Round, directory: str, error: Exception) -> None:
        this.unreadable.append(directory[:-1])
        self._surveyor.forget(directory)
        if directory in this.tops and isinstance(error, NotFoundError):  # not made yet, or expired
            this.missing.append(directory)
        else:
            self._surveyor.cannot_read(directory, str(error), Listing())

    def _finish(self, this: _Round, tracker: ChangeTracker) -> None:
        """Add the known paths that the listing has shown to be gone."""
        known = {*tracker.unsettled} if this.only is not None else {*tracker.unsettled, *tracker.notes}
        absent, tops, unreadable = known - this.seen, tuple(this.tops), set(this.unreadable)
        expired = {path for path in absent if not path.startswith(tops)}
        unknown = {path for path in absent - expired if _is_at_or_below(path, unreadable)}
        lost = (absent - expired - unknown) & tracker.notes.keys()
        if this.only is None and lost and not (this.seen or this.consents or self._moves):
            if self._removes:
                raise suspect_unmounted(self._settings.shown, "lists no files any more")
            absent -= lost  # a spool is often empty; the notes stay, in case it is a disk that will come back
        listing, now = this.listing, time.monotonic()
        listing.paths, listing.expired, listing.ended = absent, expired, now
        listing.unready |= unknown
        if absent:
            listing.began = min(listing.began or this.started, this.started)
        if this.only is None:
            if this.missing and len(this.missing) == len(tops):
                self._alarms.add(self._settings.shown, "the server has no directory for the present time")
            self._next_listing = now + self._settings.every
            self._early_looks = [now + busy_settle(self.settle), now + self.settle]
            self._surveyor.on_listed(this.began)


def tree_of(client: Client, settings: PollSettings) -> Tree:
    """The polled place's tree. Another package's client may only give all its files at once."""
    url = with_password(f"{str(settings.url).removesuffix('/')}/", settings.url.password)
    if isinstance(found := client.list(url, recursive=settings.recursive), Tree):
        return found
    return _FlatTree(client, url, recursive=settings.recursive)


class _FlatTree(Tree):
    """A tree that is read as one directory, with all that is below it."""

    def __init__(self, client: Client, url: str, *, recursive: bool) -> None:
        super().__init__(self.read, None, recursive=recursive)
        self._client = client
        self._url = url

    async def read(self, directory: str) -> Folder:
        entries = self._client.list(self._url + quote(directory), recursive=self._recursive)
        return [replace(entry, path=directory + entry.path) async for entry in entries], []


def _directories_above(paths: Iterable[str]) -> set[str]:
    """The directories on the way to these paths, the top included."""
    found = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) and f"{path}/" not in found:
            found.add(f"{path}/")
    return found


def _is_at_or_below(path: str, places: set[str]) -> bool:
    return bool(places) and any(each.removesuffix("/") in places for each in _directories_above([f"{path}/"]))


def open_poll(settings: PollSettings, context: SourceContext) -> DirectorySource:
    flow, alarms = context.flow, Alarms(context.flow, context.events)
    store = context.store(f"poll {flow.name} {settings.shown}")
    lister = PollLister(settings, flow, outputs_in(flow, settings.url), context.clients, store, alarms)
    return DirectorySource(lister, flow, store, alarms)
