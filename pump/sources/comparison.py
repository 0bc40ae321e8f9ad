"""The source for a place that announces nothing itself: look, compare with the notebook, announce."""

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
from pump.sources.base import Feed, Notebook
from pump.sources.ledger import Change, Ledger, Note, Shape, View

CONSENT = f"{TEMPORARY_PREFIX}here"  # a file by which the operator says that a directory is the right one
CLOCK = "/clock"  # the notebook's names that start with a slash are not paths
LONGEST_TAKE = 1.0
TICK = 1e-5  # between publication times: every format carries it


class Reading(NamedTuple):
    """What a closer look at a settled file adds."""

    checksum: Checksum | None = None
    mode: int | None = None


class Place(Protocol):
    """A watched or polled directory."""

    name: str
    base_url: str
    settle: float
    files_settle: bool  # False if a marker alone shows that a file is written

    def attend(self, thread: Thread, notes: Mapping[str, bytes]) -> AbstractAsyncContextManager[None]:
        """Get ready to be looked at. `notes` are the notebook's entries that are not paths."""

    async def wait(self, due: float) -> None:
        """Return when it is time to look again. At `due` something may have settled."""

    async def look(self, ledger: Ledger) -> View:
        """Raise TransientError rather than return a view in which files are wrongly missing."""

    def read(self, change: Change) -> Reading | None:
        """Blocks. None if the change has not settled after all."""


class Alarms:
    """Tells once of each path that is left out."""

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


class Comparison:
    """A Source, and its own Feed."""

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, place: Place, flow: Flow, notebook: Notebook, alarms: Alarms) -> None:
        self.name = place.name
        self._place = place
        self._operations = flow.operations
        self._notebook = notebook
        self._alarms = alarms
        self._ledger: Ledger | None = None  # kept between feeds, so that settling outlasts a failed look
        self._others: dict[str, bytes] = {}
        self._settled: deque[Change] = deque()
        self._taken: dict[str, Note | None] = {}
        self._published = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        self._thread = Thread(f"pump {self.name}")
        with contextlib.closing(self._thread):
            if self._ledger is None:
                self._ledger = await self._thread.call(self._load, await self._notebook.read())
            async with self._place.attend(self._thread, self._others):
                await self._look(self._ledger)
                yield self

    async def take(self, limit: int) -> list[Announcement]:
        ledger = self._ledger
        assert ledger
        while True:
            while not self._settled:
                await self._place.wait(ledger.next_due)
                await self._look(ledger)
            announcements, self._taken, unannounced = await self._thread.call(self._read, ledger, limit)
            self._alarms.emit()
            # After a crash before the ack, these paths may change back, and must still be announced.
            doubts = {
                path: Note.in_doubt((note or ledger.notes[path]).sight.shape)
                for path, note in self._taken.items()
            }
            await self._write(ledger, unannounced | doubts)
            if announcements:
                return announcements

    async def ack(self) -> None:
        assert self._ledger
        await self._write(self._ledger, self._taken)
        self._taken = {}

    async def backlog(self) -> int:
        return len(self._ledger.unsettled) if self._ledger else 0

    def _load(self, entries: dict[str, bytes]) -> Ledger:
        decode, place = msgspec.msgpack.Decoder(Note).decode, self._place
        self._others = {name: value for name, value in entries.items() if name.startswith("/")}
        self._published = float(self._others.get(CLOCK, 0))
        notes = {path: decode(value) for path, value in entries.items() if path not in self._others}
        renames = "rename" in self._operations
        return Ledger(notes, place.settle, files_settle=place.files_settle, renames=renames)

    async def _write(self, ledger: Ledger, notes: Mapping[str, Note | None]) -> None:
        if notes:
            entries = {path: msgspec.msgpack.encode(note) if note else None for path, note in notes.items()}
            await self._notebook.write(entries | {CLOCK: repr(self._published).encode()})
            ledger.record(notes)

    async def _look(self, ledger: Ledger) -> None:
        began = time.monotonic()
        view = await self._place.look(ledger)
        self._settled = deque(await self._thread.call(ledger.compare, view, began, time.monotonic()))
        self._alarms.emit()

    def _read(
        self, ledger: Ledger, limit: int
    ) -> tuple[list[Announcement], dict[str, Note | None], dict[str, Note | None]]:
        """The next announcements, the notes that go with them, and notes that need no announcement."""
        announcements: list[Announcement] = []
        announced: dict[str, Note | None] = {}
        unannounced: dict[str, Note | None] = {}
        deadline = time.monotonic() + LONGEST_TAKE
        while self._settled and len(announcements) < limit and time.monotonic() < deadline:
            change = self._settled.popleft()
            if (reading := self._place.read(change)) is None:
                ledger.postpone(change, time.monotonic())
                continue
            old, new = ledger.notes.get(change.path), _note(change, reading)
            notes = {change.path: new} | ({change.old_path: None} if change.old_path else {})
            if operation := self._operation(change, old, new):
                announcements.append(self._announcement(change, reading, operation, old))
            (announced if operation else unannounced).update(notes)
        return announcements, announced, unannounced

    def _operation(self, change: Change, old: Note | None, new: Note | None) -> Operation | None:
        if change.old_path:
            return Operation.RENAME
        if new:
            return None if old and old.content == new.content else _MAKES[new.sight.shape]
        assert old
        operation, needs = _ENDS[old.sight.shape]
        return operation if needs <= self._operations else None

    def _announcement(
        self, change: Change, reading: Reading, operation: Operation, old: Note | None
    ) -> Announcement:
        # A clock that is set back must not make a change look older than the one before it.
        self._published = max(time.time(), self._published + TICK)
        sight, is_link = change.sight, operation is Operation.LINK
        return Announcement(
            base_url=self._place.base_url,
            rel_path=change.path,
            published=self._published,
            operation=operation,
            old_path=change.old_path,
            size=sight.size if sight else None,
            mtime=sight.mtime if sight else None,
            tag=sight.tag if sight and not is_link else None,
            link_target=sight.tag if sight and is_link else None,
            checksum=reading.checksum,
            mode=reading.mode,
            replaces=old is not None,
        )


_MAKES = {Shape.FILE: Operation.CREATE, Shape.LINK: Operation.LINK, Shape.DIRECTORY: Operation.MKDIR}
_ENDS = {
    Shape.FILE: (Operation.REMOVE, {"remove"}),
    Shape.LINK: (Operation.REMOVE, {"remove", "link"}),
    Shape.DIRECTORY: (Operation.RMDIR, {"remove", "directory"}),
}


def _note(change: Change, reading: Reading) -> Note | None:
    if (sight := change.sight) is None:
        return None
    if reading.checksum:
        return Note(sight, reading.checksum.digest[:20])
    return Note(sight, msgspec.msgpack.encode((sight.shape, sight.size, sight.mtime, sight.tag)))


def is_ours(path: str, outputs: tuple[str, ...]) -> bool:
    """Whether pump wrote this: a temporary file, or something in one of the flow's own directories."""
    return f"/{TEMPORARY_PREFIX}" in f"/{path}" or f"{path}/".startswith(outputs)


def withheld(place: str, what: str) -> TransientError:
    return TransientError(
        f"{place} {what}: is its disk mounted? Nothing is removed. "
        f"If this is meant, create an empty file named {CONSENT} in it"
    )
