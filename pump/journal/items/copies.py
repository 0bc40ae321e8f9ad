"""Files with the same content at different paths, for `duplicates_by`.

The first copy stands for all. Each other is a duplicate, but stays as a spare until the first is delivered.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pump.item import WorkItem, pack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.decoding import decode
from pump.journal.expiry import prune

_AT_ONCE = 500
_UNDER_WAY = "EXISTS (SELECT 1 FROM items WHERE id = item AND dead = 0 AND superseded = 0)"
_FIRST_COPIES = f"""
    SELECT key, item, file, delivered FROM contents
    WHERE ((delivered = 1 AND keep_until >= ?) OR {_UNDER_WAY}) AND key IN ({{}})
"""


class _FirstCopy(NamedTuple):
    """The item that stands for one content."""

    item: int
    file: bytes
    delivered: int


class Copies:
    """What is known of the contents of one group of arrivals, within the transaction that admits them."""

    def __init__(self, transaction: Transaction, flow: str, items: Sequence[WorkItem], now: float) -> None:
        self._transaction = transaction
        self._flow = flow
        self._now = now
        rows = for_all(transaction, _FIRST_COPIES, [i.content_key for i in items if i.content_key], now)
        self._first = {key: _FirstCopy(*rest) for key, *rest in rows}
        self._spares: list[Row] = []

    def original(self, item: WorkItem, number: int, due: float) -> int | None:
        """Return the item that this one is a copy of. If there is none, this one is the first from now on."""
        if not (item.content_key and item.key):
            return None
        first = self._first.get(item.content_key)
        if first is None or first.file == item.key:  # a file that goes back to an earlier content is no copy
            self._first[item.content_key] = _FirstCopy(number, item.key, 0)
            return None
        if not first.delivered:
            self._spares.append((item.content_key, item.key, self._flow, first.item, due, pack(item)))
        return first.item

    def save(self, keep_until: float) -> None:
        if not self._first:
            return
        _write(self._transaction, self._flow, self._first, keep_until)
        insert_all(
            self._transaction,
            "INSERT INTO spares (content, file, flow, item, due, record) VALUES {} ON CONFLICT DO NOTHING",
            self._spares,
        )
        prune(self._transaction, "contents", self._flow, self._now, len(self._first))


def _write(transaction: Transaction, flow: str, first: dict[bytes, _FirstCopy], keep_until: float) -> None:
    insert_all(
        transaction,
        "INSERT INTO contents (key, flow, item, file, delivered, keep_until) VALUES {}"
        " ON CONFLICT (key) DO UPDATE SET item = excluded.item, file = excluded.file,"
        " delivered = excluded.delivered, keep_until = excluded.keep_until",
        [(key, flow, *copy, keep_until) for key, copy in first.items()],
    )


def note_delivered(transaction: Transaction, flow: str, items: Sequence[WorkItem], keep_until: float) -> None:
    """These items have passed every step, so their contents need no spares."""
    first = {i.content_key: _FirstCopy(i.id, i.file_id, 1) for i in items if i.content_key and i.file_id}
    _write(transaction, flow, first, keep_until)
    for_all(transaction, "DELETE FROM spares WHERE content IN ({})", list(first))


def any_spares(transaction: Transaction, flow: str) -> bool:
    return bool(transaction.execute("SELECT 1 FROM spares WHERE flow = ? LIMIT 1", (flow,)))


def take_needed_spares(transaction: Transaction, flow: str) -> list[tuple[WorkItem, float]]:
    """Remove some spares whose first copy will not be delivered, and return each with its due time."""
    sql = (
        f"SELECT content, file, due, record FROM spares WHERE flow = ? AND NOT {_UNDER_WAY} LIMIT {_AT_ONCE}"
    )
    taken = []
    for content, file, due, record in sorted(transaction.execute(sql, (flow,)), key=lambda row: row[2]):
        transaction.execute("DELETE FROM spares WHERE content = ? AND file = ?", (content, file))
        if isinstance(item := decode(WorkItem, record), WorkItem):
            item.flow = flow  # it may have been handed over
            taken.append((item, due))
    return taken
