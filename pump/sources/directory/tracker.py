"""What a place holds, compared with what was announced of it. No I/O and no clock.

Each path is compared with its own note. There is no "newer than the last one", which would miss a file
that is moved in with an old mtime.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import msgspec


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


class Change(msgspec.Struct, frozen=True, gc=False):
    """A path that has appeared, changed, moved or gone."""

    path: str
    entry_stat: EntryStat | None  # None if it has gone
    old_path: str | None = None  # where the file was


class _Pending(msgspec.Struct, frozen=True, gc=False):
    """A change that must stay as it is until it is due."""

    entry_stat: EntryStat | None
    due: float


class ChangeTracker:
    """Compares each listing with what was announced, and gives the changes that have settled."""

    def __init__(
        self, notes: dict[str, KnownEntry], settle: float, *, files_settle: bool, renames: bool
    ) -> None:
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

    def due(self, now: float) -> list[str]:
        """The paths that will have settled if they still look the same."""
        return [path for path, pending in self._pending.items() if pending.due <= now]

    def compare(self, listing: Listing, began: float, ended: float) -> list[Change]:
        """Take in a look, and return the changes that have settled, in the order to announce them."""
        settled = []
        for path in self._covered(listing):
            entry_stat, note, pending = listing.found.get(path), self.notes.get(path), self._pending.get(path)
            if entry_stat == (note and note.entry_stat) or path in listing.unready or _hidden(path, listing):
                self._pending.pop(path, None)
            elif pending and pending.entry_stat == entry_stat:
                if pending.due <= began:
                    settled.append(Change(path, entry_stat))
            else:
                at_once = not self._files_settle and entry_stat and entry_stat.type is not EntryType.LINK
                self._pending[path] = _Pending(entry_stat, began if at_once else ended + self._settle)
        return sorted(self._with_renames(settled) if self._renames else settled, key=self._order)

    def postpone(self, change: Change, now: float) -> None:
        self._pending[change.path] = _Pending(change.entry_stat, now + self._settle)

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


def _identity(entry_stat: EntryStat) -> tuple[object, ...]:
    """What a rename leaves as it is. Empty unless this is a local file."""
    return (entry_stat.inode, entry_stat.size, entry_stat.mtime) if entry_stat.inode else ()


def _hidden(path: str, listing: Listing) -> bool:
    return any(f"{path}/".startswith(f"{place}/") for place in listing.unreadable)
