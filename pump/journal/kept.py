"""The files that `keep` and `keep_size` may delete. Whatever changes them holds `LOCK`.

A file is noted before its item leaves the journal, locked before it is deleted, and forgotten after that.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from pump.item import FileStat, pack
from pump.journal.database import Transaction, for_all, insert_all
from pump.journal.decoding import decode
from pump.routing.versions import digest

LOCK = "targets"  # that of the path locks, since a file must not land where one is being deleted

Position = tuple[float, bytes]  # in the order of arrival
START: Position = (-1.0, b"")


class LocalFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file as its item left it."""

    root: str
    path: str
    stamp: FileStat
    url: str  # without secrets
    landed_path: str


class KeptFile(NamedTuple):
    """One row of the table."""

    key: bytes
    flow: str
    mask: bytes
    arrived: float
    size: int
    item: int
    target: bytes
    file: LocalFile | None  # None if its record is damaged
    locked_until: float | None = None

    @property
    def position(self) -> Position:
        return self.arrived, self.key


_COLUMNS = "key, flow, mask, arrived, size, item, target, record, locked_until"


def key(path: str) -> bytes:
    return digest(path)


def _files(rows: Iterable[Sequence[object]]) -> list[KeptFile]:
    found = (KeptFile._make(row) for row in rows)
    decoded = ((each, decode(LocalFile, each.file)) for each in found)
    return [each._replace(file=file if isinstance(file, LocalFile) else None) for each, file in decoded]


def find(transaction: Transaction, keys: Sequence[bytes]) -> list[KeptFile]:
    return _files(for_all(transaction, f"SELECT {_COLUMNS} FROM kept WHERE key IN ({{}})", keys))


def add(transaction: Transaction, files: Sequence[KeptFile]) -> None:
    """Note these files, in place of whatever arrived earlier at their paths."""
    known = find(transaction, [file.key for file in files])
    latest = {file.key: file for file in sorted([*known, *files], key=lambda file: file.arrived)}
    _remove(transaction, known)
    rows = [(*file[:-2], pack(file.file), file.locked_until) for file in latest.values()]
    insert_all(transaction, f"INSERT INTO kept ({_COLUMNS}) VALUES {{}}", rows)
    _count(transaction, latest.values(), 1)


def forget(transaction: Transaction, files: Sequence[KeptFile]) -> None:
    """Drop these rows, but for those that a later arrival has taken over."""
    _remove(transaction, _unchanged(transaction, files))


def _unchanged(transaction: Transaction, files: Sequence[KeptFile]) -> list[KeptFile]:
    items = {file.key: file.item for file in files}
    return [file for file in find(transaction, list(items)) if file.item == items[file.key]]


def _remove(transaction: Transaction, files: Sequence[KeptFile]) -> None:
    for_all(transaction, "DELETE FROM kept WHERE key IN ({})", [file.key for file in files])
    _count(transaction, files, -1)


def _count(transaction: Transaction, files: Iterable[KeptFile], sign: int) -> None:
    changes = Counter[tuple[str, bytes]]()
    for file in files:
        changes[file.flow, file.mask] += sign * file.size
    insert_all(
        transaction,
        "INSERT INTO kept_sizes (flow, mask, size) VALUES {}"
        " ON CONFLICT (flow, mask) DO UPDATE SET size = kept_sizes.size + excluded.size",
        [(*group, size) for group, size in changes.items()],
    )


def sizes(transaction: Transaction, flow: str) -> dict[bytes, int]:
    """How many bytes a flow keeps for each mask that it has ever kept a file for."""
    return dict(transaction.execute("SELECT mask, size FROM kept_sizes WHERE flow = ?", (flow,)))


def oldest(transaction: Transaction, flow: str, after: Position, limit: int) -> list[KeptFile]:
    return _in_order(transaction, "flow = ?", (flow,), after, limit)


def arrived_before(
    transaction: Transaction, flow: str, mask: bytes, before: float, after: Position, limit: int
) -> list[KeptFile]:
    return _in_order(transaction, "flow = ? AND mask = ? AND arrived < ?", (flow, mask, before), after, limit)


def _in_order(
    transaction: Transaction, where: str, parameters: Sequence[object], after: Position, limit: int
) -> list[KeptFile]:
    sql = (
        f"SELECT {_COLUMNS} FROM kept WHERE {where} AND (arrived, key) > (?, ?) ORDER BY arrived, key LIMIT ?"
    )
    return _files(transaction.execute(sql, (*parameters, *after, limit)))


def lock(transaction: Transaction, files: Sequence[KeptFile], now: float, until: float) -> list[KeptFile]:
    """Return those that may be deleted until this time: no item and no other pump is at work on them."""
    files = [file for file in _unchanged(transaction, files) if (file.locked_until or 0) <= now]
    held = "SELECT targets.key FROM targets JOIN items ON items.id = holder WHERE targets.key IN ({})"
    paths = list({path for file in files for path in (file.key, file.target)})
    busy = {path for (path,) in for_all(transaction, held, paths)}
    free = [file for file in files if busy.isdisjoint((file.key, file.target))]
    for_all(transaction, "UPDATE kept SET locked_until = ? WHERE key IN ({})", [f.key for f in free], until)
    return sorted(free, key=lambda file: file.position)


def unlock(transaction: Transaction, files: Sequence[KeptFile]) -> None:
    for_all(transaction, "UPDATE kept SET locked_until = NULL WHERE key IN ({})", [f.key for f in files])


def being_deleted(transaction: Transaction, now: float) -> set[bytes]:
    """The keys of the paths at which nothing may land for now."""
    rows = transaction.execute("SELECT key, target FROM kept WHERE locked_until > ?", (now,))
    return {path for row in rows for path in row}


def hand_over(transaction: Transaction, old: str, new: str) -> None:
    """Give one flow's files to another."""
    transaction.execute("UPDATE kept SET flow = ? WHERE flow = ?", (new, old))
    transaction.execute("DELETE FROM kept_sizes WHERE flow IN (?, ?)", (old, new))
    transaction.execute(
        "INSERT INTO kept_sizes (flow, mask, size)"
        " SELECT flow, mask, sum(size) FROM kept WHERE flow = ? GROUP BY flow, mask",
        (new,),
    )
