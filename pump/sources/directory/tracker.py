"""What a place holds, compared with what was announced of it. No I/O and no clock.

Each path is compared with its own note. There is no "newer than the last one", which would miss a file
that is moved in with an old mtime.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import msgspec

BUSY_AFTER = 3  # replacements
BUSY_SETTLE = 2.0  # a clock that counts seconds shows within this time that a file is being written


class EntryType(IntEnum):
    """What kind of thing a path is. The journal stores the numbers."""

    FILE = 0
    LINK = 1
    DIRECTORY = 2


class EntryStat(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a path looks without reading it."""

    type: EntryType
    size: int | None = None
    mtime: float | None = None
    tag: str | None = None  # a server's word for the version, or where a link leads
    cue: int | str | None = None  # a change in it is only a reason to look closer
    inode: int | None = None


class KnownEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What was announced of a path."""

    entry_stat: EntryStat
    content: bytes = b""  # the same if there is nothing new to announce

    @classmethod
    def in_doubt(cls, kind: EntryType) -> "KnownEntry":
        """For a path whose announcement may or may not have been admitted. It matches no listing."""
        return cls(EntryStat(kind, size=-1))


@dataclass(slots=True)
class Listing:
    """What one look found."""

    found: dict[str, EntryStat] = field(default_factory=dict)
    whole: bool = True  # else only `paths` were looked at, and what is below `trees`
    paths: set[str] = field(default_factory=set)
    trees: list[str] = field(default_factory=list)  # each ends with a slash
    unready: set[str] = field(default_factory=set)  # files that still lack their marker
    unreadable: list[str] = field(default_factory=list)  # nothing is known of these, or of what is below
    settled: set[str] = field(default_factory=set)  # files that need no second look
    expired: set[str] = field(default_factory=set)  # no longer looked at, which is not a removal
    began: float | None = None  # when the server was asked, if that was before the look
    ended: float | None = None

    def add(self, other: "Listing") -> None:
        """Take in the files of another directory."""
        self.found |= other.found
        self.unready |= other.unready
        self.settled |= other.settled
        self.began = min(filter(None, (self.began, other.began)), default=None)
        self.ended = max(filter(None, (self.ended, other.ended)), default=None)


class Change(msgspec.Struct, frozen=True, gc=False):
    """A path that has appeared, changed, moved or gone."""

    path: str
    entry_stat: EntryStat | None  # None if it has gone
    old_path: str | None = None  # where the file was
    expired: bool = False  # then it is only forgotten


class _Pending(msgspec.Struct, frozen=True, gc=False):
    """A change that must stay as it is until it is due."""

    entry_stat: EntryStat | None
    due: float
    since: float = 0.0  # when the path first differed from its note
    replacements: int = 0  # how often it has been seen replaced since


class ChangeTracker:
    """Compares each listing with what was announced, and gives the changes that have settled."""

    def __init__(
        self,
        notes: dict[str, KnownEntry],
        settle: float,
        *,
        files_settle: bool,
        renames: bool,
        busy: bool = True,
    ) -> None:
        """Unless `busy` is false, a polled file that is replaced too often to settle is given anyway."""
        self._busy = busy
        self.notes = notes
        self._settle = settle
        self._files_settle = files_settle
        self._renames = renames
        self._pending: dict[str, _Pending] = {}

    @property
    def unsettled(self) -> Collection[str]:
        return self._pending.keys()

    @property
    def next_due(self) -> float:
        return min((pending.due for pending in self._pending.values()), default=float("inf"))

    def pending(self, path: str) -> EntryStat | None:
        """How a path looked that is waiting to settle."""
        return pending.entry_stat if (pending := self._pending.get(path)) else None

    def due(self, now: float) -> list[str]:
        """The paths that will have settled if they still look the same."""
        return [path for path, pending in self._pending.items() if pending.due <= now]

    def compare(self, listing: Listing, began: float, ended: float) -> list[Change]:
        """Take in a look, and return the changes that have settled, in the order to announce them."""
        settled = []
        began, ended = listing.began or began, listing.ended or ended
        for path in self._covered(listing):
            entry_stat, note, pending = listing.found.get(path), self.notes.get(path), self._pending.get(path)
            if entry_stat == (note and note.entry_stat) or path in listing.unready or _hidden(path, listing):
                self._pending.pop(path, None)
            elif path in listing.settled or path in listing.expired:
                self._pending[path] = _Pending(entry_stat, began, began)
                settled.append(Change(path, entry_stat, expired=path in listing.expired))
            elif pending and pending.entry_stat == entry_stat:
                if pending.due <= began:
                    settled.append(Change(path, entry_stat))
            else:
                self._pending[path] = self._wait_for(entry_stat, pending, began, ended)
        return sorted(self._with_renames(settled) if self._renames else settled, key=self._order)

    def _wait_for(
        self, entry_stat: EntryStat | None, pending: _Pending | None, began: float, ended: float
    ) -> _Pending:
        """Decide how long a path must stay as it is now."""
        if not self._files_settle and entry_stat and entry_stat.type is not EntryType.LINK:
            return _Pending(entry_stat, began, began)
        if not (pending and pending.entry_stat and entry_stat and entry_stat.type is EntryType.FILE):
            return _Pending(entry_stat, ended + self._settle, began)
        old, count = pending.entry_stat, pending.replacements
        if entry_stat.inode:  # a writer keeps to one inode
            count, wait = count + 1 if entry_stat.inode != old.inode else 0, 0.0
        else:  # and its file grows
            replaced = entry_stat.size is not None and entry_stat.size <= (old.size or 0)
            count, wait = count + (replaced and self._busy), busy_settle(self._settle)
        is_busy = count >= BUSY_AFTER and began - pending.since >= self._settle
        return _Pending(entry_stat, ended + (wait if is_busy else self._settle), pending.since, count)

    def postpone(self, change: Change, now: float) -> None:
        pending = self._pending.get(change.path) or _Pending(None, now, now)
        self._pending[change.path] = msgspec.structs.replace(
            pending, entry_stat=change.entry_stat, due=now + self._settle
        )

    def record(self, notes: Mapping[str, KnownEntry | None]) -> None:
        for path, note in notes.items():
            self._pending.pop(path, None)
            if note:
                self.notes[path] = note
            else:
                self.notes.pop(path, None)

    def _covered(self, listing: Listing) -> Iterable[str]:
        covered = listing.paths | listing.found.keys()
        if listing.whole or listing.trees:
            trees = ("",) if listing.whole else tuple(listing.trees)
            covered.update(
                path for known in (self.notes, self._pending) for path in known if path.startswith(trees)
            )
        return covered

    def _with_renames(self, changes: list[Change]) -> list[Change]:
        gone = {
            identity: change.path
            for change in changes
            if change.entry_stat is None and (identity := _identity(self.notes[change.path].entry_stat))
        }
        paired = [
            Change(change.path, change.entry_stat, gone.pop(_identity(change.entry_stat), None))
            if change.entry_stat and not self._was_directory(change.path)
            else change
            for change in changes
        ]
        taken = {change.old_path for change in paired}
        return [change for change in paired if change.path not in taken]

    def _order(self, change: Change) -> tuple[int, float, str]:
        """A directory is made before what it holds, and is emptied before it goes."""
        path, entry_stat = change.path, change.entry_stat
        if entry_stat and entry_stat.type is EntryType.DIRECTORY:
            return 1, 0, path
        if self._was_directory(path):
            return 3, -path.count("/"), path
        return (2, entry_stat.mtime or 0, path) if entry_stat else (0, 0, path)

    def _was_directory(self, path: str) -> bool:
        return path in self.notes and self.notes[path].entry_stat.type is EntryType.DIRECTORY


def busy_settle(settle: float) -> float:
    """How long a polled file must look the same, once it is known to be replaced whole."""
    return min(settle / 10, BUSY_SETTLE)


def _identity(entry_stat: EntryStat) -> tuple[object, ...]:
    """What a rename leaves as it is. Empty unless this is a local file."""
    return (entry_stat.inode, entry_stat.size, entry_stat.mtime) if entry_stat.inode else ()


def _hidden(path: str, listing: Listing) -> bool:
    return any(f"{path}/".startswith(f"{place}/") for place in listing.unreadable)
