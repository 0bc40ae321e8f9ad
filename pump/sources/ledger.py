"""What a place holds, compared with what was announced of it. No I/O and no clock.

Each path is compared with its own note. There is no "newer than the last one", which would miss a file
that is moved in with an old mtime.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import msgspec


class Shape(IntEnum):
    """The notebook stores the numbers."""

    FILE = 0
    LINK = 1
    DIRECTORY = 2


class Sight(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a path looks without reading it."""

    shape: Shape
    size: int | None = None
    mtime: float | None = None
    tag: str | None = None  # a server's word for the version, or where a link leads
    cue: int | str | None = None  # a change in it is only a reason to look closer
    inode: int | None = None


class Note(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What was announced of a path."""

    sight: Sight
    content: bytes = b""  # the same if there is nothing new to announce

    @classmethod
    def in_doubt(cls, shape: Shape) -> "Note":
        """For a path whose announcement may or may not have been admitted. It matches no sight."""
        return cls(Sight(shape, size=-1))


@dataclass(slots=True)
class View:
    """What one look found."""

    found: dict[str, Sight] = field(default_factory=dict)
    whole: bool = True  # else only `paths` were looked at, and what is below `trees`
    paths: set[str] = field(default_factory=set)
    trees: list[str] = field(default_factory=list)  # each ends with a slash
    unready: set[str] = field(default_factory=set)  # files that still lack their marker
    unreadable: list[str] = field(default_factory=list)  # nothing is known of these, or of what is below


class Change(msgspec.Struct, frozen=True, gc=False):
    path: str
    sight: Sight | None  # None if it has gone
    old_path: str | None = None  # where the file was


class _Pending(msgspec.Struct, frozen=True, gc=False):
    sight: Sight | None
    due: float


class Ledger:
    def __init__(self, notes: dict[str, Note], settle: float, *, files_settle: bool, renames: bool) -> None:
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

    def compare(self, view: View, began: float, ended: float) -> list[Change]:
        """Take in a look, and return the changes that have settled, in the order to announce them."""
        settled = []
        for path in self._covered(view):
            sight, note, pending = view.found.get(path), self.notes.get(path), self._pending.get(path)
            if sight == (note and note.sight) or path in view.unready or _hidden(path, view):
                self._pending.pop(path, None)
            elif pending and pending.sight == sight:
                if pending.due <= began:
                    settled.append(Change(path, sight))
            else:
                at_once = not self._files_settle and sight and sight.shape is not Shape.LINK
                self._pending[path] = _Pending(sight, began if at_once else ended + self._settle)
        return sorted(self._with_renames(settled) if self._renames else settled, key=self._order)

    def postpone(self, change: Change, now: float) -> None:
        self._pending[change.path] = _Pending(change.sight, now + self._settle)

    def record(self, notes: Mapping[str, Note | None]) -> None:
        for path, note in notes.items():
            self._pending.pop(path, None)
            if note:
                self.notes[path] = note
            else:
                self.notes.pop(path, None)

    def _covered(self, view: View) -> Iterable[str]:
        covered = view.paths | view.found.keys()
        if view.whole or view.trees:
            trees = ("",) if view.whole else tuple(view.trees)
            covered.update(
                path for known in (self.notes, self._pending) for path in known if path.startswith(trees)
            )
        return covered

    def _with_renames(self, changes: list[Change]) -> list[Change]:
        gone = {
            identity: change.path
            for change in changes
            if change.sight is None and (identity := _identity(self.notes[change.path].sight))
        }
        paired = [
            Change(change.path, change.sight, gone.pop(_identity(change.sight), None))
            if change.sight and not self._was_directory(change.path)
            else change
            for change in changes
        ]
        taken = {change.old_path for change in paired}
        return [change for change in paired if change.path not in taken]

    def _order(self, change: Change) -> tuple[int, float, str]:
        """A directory is made before what it holds, and is emptied before it goes."""
        path, sight = change.path, change.sight
        if sight and sight.shape is Shape.DIRECTORY:
            return 1, 0, path
        if self._was_directory(path):
            return 3, -path.count("/"), path
        return (2, sight.mtime or 0, path) if sight else (0, 0, path)

    def _was_directory(self, path: str) -> bool:
        return path in self.notes and self.notes[path].sight.shape is Shape.DIRECTORY


def _identity(sight: Sight) -> tuple[object, ...]:
    """What a rename leaves as it is. Empty unless this is a local file."""
    return (sight.inode, sight.size, sight.mtime) if sight.inode else ()


def _hidden(path: str, view: View) -> bool:
    return any(f"{path}/".startswith(f"{place}/") for place in view.unreadable)
