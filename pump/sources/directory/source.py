"""The source for a place that announces nothing itself: look, compare with the store, announce."""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

import msgspec

from pump.announcement import Announcement, Checksum, Operation
from pump.background import Thread
from pump.config.flow import Flow
from pump.errors import TransientError, printable
from pump.events import Event, Events, Kind
from pump.routing.masks import TEMPORARY_PREFIX
from pump.routing.origins import Trust
from pump.sources.base import Feed, Store
from pump.sources.directory.tracker import Change, ChangeTracker, EntryStat, EntryType, KnownEntry, Listing

CONSENT = f"{TEMPORARY_PREFIX}here"  # a file by which the operator says that a directory is the right one
CLOCK = "/clock"  # the store's names that start with a slash are not paths
LONGEST_TAKE = 1.0
TICK = 1e-5  # between publication times: every format carries it


class FileDetails(NamedTuple):
    """What a closer look at a settled file adds."""

    checksum: Checksum | None = None
    mode: int | None = None


class Lister(Protocol):
    """A watched or polled directory."""

    name: str
    base_url: str
    settle: float
    files_settle: bool  # False if a marker alone shows that a file is written

    @property
    def unread(self) -> int:
        """How many directories are still to be read for the first time."""

    def opened(self, thread: Thread, notes: Mapping[str, bytes]) -> AbstractAsyncContextManager[None]:
        """Get ready to be looked at. `notes` are the store's entries that are not paths."""

    async def wait(self, due: float) -> None:
        """Return when it is time to look again. At `due` something may have settled."""

    async def look(self, tracker: ChangeTracker) -> Listing:
        """Raise TransientError rather than return a view in which files are wrongly missing."""

    def read(self, change: Change) -> FileDetails | None:
        """Blocks. None if the change has not settled after all."""


class Alarms:
    """The alarms about paths that a source leaves out. Tells once of each path that is left out."""

    def __init__(self, flow: Flow, events: Events) -> None:
        self._flow = flow.name
        self._events = events
        self._raised: set[tuple[str, str]] = set()
        self._waiting: deque[tuple[str, str]] = deque()

    def add(self, subject: str, detail: str) -> None:
        """From any thread."""
        if (subject, detail) not in self._raised:
            self._raised.add((subject, detail))
            self._waiting.append((subject, detail))

    def allows(self, path: str, text: str = "") -> bool:
        """Whether an announcement can carry this path, and this text about it."""
        try:
            (path + text).encode()
        except UnicodeEncodeError:
            self.add(path, "left out: its name is not UTF-8")
            return False
        return True

    def emit(self) -> None:
        while self._waiting:
            subject, detail = self._waiting.popleft()
            self._events.emit(Event(Kind.ALARM, self._flow, printable(subject), detail))


class DirectorySource:
    """The source that announces the changes in a watched or polled directory. A Source, and its own Feed."""

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, place: Lister, flow: Flow, store: Store, alarms: Alarms) -> None:
        self.name = place.name
        self._place = place
        self._moves = flow.delete_at_origin
        # What has gone from a place that pump empties may have been deleted by pump itself.
        self._operations = flow.operations - {"remove", "rename"} if self._moves else flow.operations
        self._store = store
        self._alarms = alarms
        self._tracker: ChangeTracker | None = (
            None  # kept between feeds, so that settling outlasts a failed look
        )
        self._others: dict[str, bytes] = {}
        self._settled: deque[Change] = deque()
        self._taken: dict[str, KnownEntry | None] = {}
        self._published = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        self._thread = Thread(f"pump {self.name}")
        with contextlib.closing(self._thread):
            if self._tracker is None:
                self._tracker = await self._thread.call(self._load, await self._store.read())
            async with self._place.opened(self._thread, self._others):
                await self._look(self._tracker)
                yield self

    async def take(self, limit: int) -> list[Announcement]:
        tracker = self._tracker
        assert tracker
        while True:
            while not self._settled:
                await self._place.wait(tracker.next_due)
                await self._look(tracker)
            announcements, self._taken, unannounced = await self._thread.call(self._read, tracker, limit)
            self._alarms.emit()
            # After a crash before the ack, these paths may change back, and must still be announced.
            doubts = {
                path: KnownEntry.in_doubt((note or tracker.notes[path]).entry_stat.type)
                for path, note in self._taken.items()
            }
            await self._write(tracker, unannounced | doubts)
            if announcements:
                return announcements

    async def ack(self) -> None:
        assert self._tracker
        await self._write(self._tracker, self._taken)
        self._taken = {}

    async def backlog(self) -> int:
        return len(self._tracker.unsettled) + self._place.unread if self._tracker else 0

    def _load(self, entries: dict[str, bytes]) -> ChangeTracker:
        decode, place = msgspec.msgpack.Decoder(KnownEntry).decode, self._place
        self._others = {name: value for name, value in entries.items() if name.startswith("/")}
        self._published = float(self._others.get(CLOCK, 0))
        notes = {path: decode(value) for path, value in entries.items() if path not in self._others}
        renames = "rename" in self._operations
        return ChangeTracker(
            notes, place.settle, files_settle=place.files_settle, renames=renames, busy=not self._moves
        )

    async def _write(self, tracker: ChangeTracker, notes: Mapping[str, KnownEntry | None]) -> None:
        if notes:
            entries = {path: msgspec.msgpack.encode(note) if note else None for path, note in notes.items()}
            await self._store.write(entries | {CLOCK: repr(self._published).encode()})
            tracker.record(notes)

    async def _look(self, tracker: ChangeTracker) -> None:
        began = time.monotonic()
        listing = await self._place.look(tracker)
        self._settled = deque(await self._thread.call(tracker.compare, listing, began, time.monotonic()))
        self._alarms.emit()

    def _read(
        self, tracker: ChangeTracker, limit: int
    ) -> tuple[list[Announcement], dict[str, KnownEntry | None], dict[str, KnownEntry | None]]:
        """The next announcements, the notes that go with them, and notes that need no announcement."""
        announcements: list[Announcement] = []
        announced: dict[str, KnownEntry | None] = {}
        unannounced: dict[str, KnownEntry | None] = {}
        deadline = time.monotonic() + LONGEST_TAKE
        while self._settled and len(announcements) < limit and time.monotonic() < deadline:
            change = self._settled.popleft()
            if (reading := self._place.read(change)) is None:
                tracker.postpone(change, time.monotonic())
                continue
            old, new = tracker.notes.get(change.path), _note(change, reading, moves=self._moves)
            notes = {change.path: new} | ({change.old_path: None} if change.old_path else {})
            if operation := self._operation(change, old, new):
                announcements.append(self._announcement(change, reading, operation, old))
            (announced if operation else unannounced).update(notes)
        return announcements, announced, unannounced

    def _operation(self, change: Change, old: KnownEntry | None, new: KnownEntry | None) -> Operation | None:
        if change.expired:
            return None
        if change.old_path:
            return Operation.RENAME
        if new:
            return None if old and old.content == new.content else _MAKES[new.entry_stat.type]
        assert old
        operation, needs = _ENDS[old.entry_stat.type]
        return operation if needs <= self._operations else None

    def _announcement(
        self, change: Change, reading: FileDetails, operation: Operation, old: KnownEntry | None
    ) -> Announcement:
        # A clock that is set back must not make a change look older than the one before it.
        self._published = max(time.time(), self._published + TICK)
        entry_stat, is_link = change.entry_stat, operation is Operation.LINK
        return Announcement(
            base_url=self._place.base_url,
            rel_path=change.path,
            published=self._published,
            operation=operation,
            old_path=change.old_path,
            size=entry_stat.size if entry_stat else None,
            mtime=entry_stat.mtime if entry_stat else None,
            tag=_version_tag(entry_stat) if entry_stat and not is_link else None,
            link_target=entry_stat.tag if entry_stat and is_link else None,
            checksum=reading.checksum,
            mode=reading.mode,
            replaces=old is not None,
        )


_MAKES = {
    EntryType.FILE: Operation.CREATE,
    EntryType.LINK: Operation.LINK,
    EntryType.DIRECTORY: Operation.MKDIR,
}
_ENDS = {
    EntryType.FILE: (Operation.REMOVE, {"remove"}),
    EntryType.LINK: (Operation.REMOVE, {"remove", "link"}),
    EntryType.DIRECTORY: (Operation.RMDIR, {"remove", "directory"}),
}


def _version_tag(entry_stat: EntryStat) -> str | None:
    """A server without ETags gives just the size, by which a rewritten file would pass for a duplicate."""
    return None if entry_stat.mtime and entry_stat.tag == str(entry_stat.size) else entry_stat.tag


def _note(change: Change, reading: FileDetails, *, moves: bool) -> KnownEntry | None:
    if (entry_stat := change.entry_stat) is None:
        return None
    if reading.checksum and moves:  # the same bytes, put there again, must be moved again
        return KnownEntry(
            entry_stat,
            msgspec.msgpack.encode((reading.checksum.digest[:20], entry_stat.mtime, entry_stat.inode)),
        )
    if reading.checksum:
        return KnownEntry(entry_stat, reading.checksum.digest[:20])
    return KnownEntry(
        entry_stat,
        msgspec.msgpack.encode((entry_stat.type, entry_stat.size, entry_stat.mtime, entry_stat.tag)),
    )


def announces_removals(flow: Flow) -> bool:
    return "remove" in flow.operations and not flow.delete_at_origin


def is_ours(path: str, outputs: tuple[str, ...]) -> bool:
    """Whether pump wrote this: a temporary file, or something in one of the flow's own directories."""
    return f"/{TEMPORARY_PREFIX}" in f"/{path}" or f"{path}/".startswith(outputs)


def suspect_unmounted(place: str, what: str) -> TransientError:
    return TransientError(
        f"{place} {what}: is its disk mounted? Nothing is removed. "
        f"If this is meant, create an empty file named {CONSENT} in it"
    )
