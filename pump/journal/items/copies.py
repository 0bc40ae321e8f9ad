"""Files with the same content at different paths, for `duplicates_by`.

The first copy stands for all. Each other is a duplicate, but stays as a spare until the first is delivered.
One with another name stays for `remember`, since a newer version may overwrite the first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pump.item import WorkItem, pack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.decoding import decode
from pump.journal.expiry import prune
from pump.routing.versions import digest

_AT_ONCE = 500
_UNDER_WAY = "EXISTS (SELECT 1 FROM items WHERE id = item AND dead = 0 AND superseded = 0)"
_FIRST_COPIES = f"""
    SELECT key, item, file, name, delivered, replaced FROM contents
    WHERE ((delivered = 1 AND keep_until >= ?) OR {_UNDER_WAY}) AND key IN ({{}})
"""
_UPSERT = """
    INSERT INTO contents (key, flow, item, file, name, delivered, replaced, keep_until) VALUES {}
    ON CONFLICT (key) DO UPDATE SET keep_until = excluded.keep_until,
"""


class _FirstCopy(NamedTuple):
    """The item that stands for one content."""

    item: int
    file: bytes
    name: bytes
    delivered: int = 0
    replaced: int = 0


class Copies:
    """What is known of the contents of one group of arrivals, within the transaction that admits them."""

    def __init__(
        self, transaction: Transaction, flow: str, items: Sequence[WorkItem], now: float, keep_until: float
    ) -> None:
        self._transaction = transaction
        self._flow = flow
        self._now = now
        self._keep_until = keep_until
        rows = for_all(transaction, _FIRST_COPIES, [i.content_key for i in items if i.content_key], now)
        self._first = {key: _FirstCopy(*rest) for key, *rest in rows}
        self._spares: dict[bytes, Row] = {}
        self._versions: dict[bytes, int] = {}  # the item of each file that may have had another content

    def original(self, item: WorkItem, number: int, due: float) -> int | None:
        """Return the item that this one is a copy of. If there is none, this one is to be delivered."""
        if not (item.key and (item.content_key or item.is_update)):
            return None
        if content := item.content_key:
            name, first = _name(item), self._first.get(content)
            other_name = first is not None and first.name != name
            # A file that goes back to an earlier content is no copy.
            if first is None or first.file == item.key or (first.replaced and other_name):
                self._first[content] = _FirstCopy(number, item.key, name)
            elif item.is_update and other_name:  # else the local file would stay out of date
                item.content_key = None
            else:
                if other_name or not first.delivered:
                    key, until = content + item.key, self._keep_until if first.delivered else None
                    self._spares[key] = key, content, self._flow, first.item, due, until, pack(item)
                return first.item
        self._versions[item.key] = number
        return None

    def save(self) -> None:
        transaction = self._transaction
        if self._first:
            insert_all(
                transaction,
                _UPSERT + ", ".join(f"{column} = excluded.{column}" for column in _FirstCopy._fields),
                [(key, self._flow, *copy, self._keep_until) for key, copy in self._first.items()],
            )
            prune(transaction, "contents", self._flow, self._now, len(self._first))
        if self._spares:
            insert_all(
                transaction,
                "INSERT INTO spares (key, content, flow, item, due, keep_until, record) VALUES {}"
                " ON CONFLICT (key) DO UPDATE SET item = excluded.item, keep_until = excluded.keep_until",
                list(self._spares.values()),
            )
            prune(transaction, "spares", self._flow, self._now, len(self._spares))
        self._note_replaced()

    def _note_replaced(self) -> None:
        """Have the spares of each first copy that now has a newer version judged again."""
        transaction, versions = self._transaction, self._versions
        sql = "SELECT key, file, item FROM contents WHERE replaced = 0 AND file IN ({})"
        found = for_all(transaction, sql, list(versions))
        replaced = [key for key, file, item in found if item != versions[file]]
        for_all(transaction, "UPDATE contents SET replaced = 1 WHERE key IN ({})", replaced)
        sql = "UPDATE spares SET keep_until = NULL WHERE keep_until >= ? AND content IN ({})"
        for_all(transaction, sql, replaced, self._now)


def _name(item: WorkItem) -> bytes:
    return digest(item.rel_path.rpartition("/")[2])


def note_delivered(transaction: Transaction, flow: str, items: Sequence[WorkItem], keep_until: float) -> None:
    """These items have passed every step, so each of their spares is found to be a duplicate."""
    sql = "SELECT key, item FROM contents WHERE key IN ({})"
    firsts: dict[bytes | None, int] = dict(for_all(transaction, sql, [item.content_key for item in items]))
    rows = [
        (item.content_key, flow, item.id, item.file_id, _name(item), 1, 0, keep_until)
        for item in {item.content_key: item for item in items}.values()
        if item.file_id and firsts.get(item.content_key, item.id) == item.id
    ]
    # The row of an item that has waited for longer than `remember` has been pruned.
    insert_all(transaction, _UPSERT + "delivered = 1", rows)


def any_spares(transaction: Transaction, flow: str) -> bool:
    return bool(transaction.execute("SELECT 1 FROM spares WHERE flow = ? LIMIT 1", (flow,)))


def take_needed_spares(transaction: Transaction, flow: str) -> list[tuple[WorkItem, float]]:
    """Remove some spares whose first copy has ended or is replaced, and return each with its due time."""
    sql = (
        "SELECT key, due, record FROM spares"
        f" WHERE flow = ? AND keep_until IS NULL AND NOT {_UNDER_WAY} LIMIT {_AT_ONCE}"
    )
    rows = sorted(transaction.execute(sql, (flow,)), key=lambda row: row[1])
    for_all(transaction, "DELETE FROM spares WHERE key IN ({})", [key for key, _, _ in rows])
    taken = []
    for _, due, record in rows:
        if isinstance(item := decode(WorkItem, record), WorkItem):
            item.flow = flow  # it may have been handed over
            taken.append((item, due))
    return taken
