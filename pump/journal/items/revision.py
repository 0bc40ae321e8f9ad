"""Brings a flow's waiting items up to date with its settings, before it takes new ones."""

from collections.abc import Callable

import msgspec

from pump.item import ADMIT, TURN, WorkItem, pack, unpack
from pump.journal.database import Transaction
from pump.journal.items import turns

_AT_ONCE = 500
# The flow's index is in order of id for one value of `dead`. With both, each page would sort all the items.
_SOME = f"""
    SELECT id FROM (
        SELECT id FROM items WHERE flow = ? AND dead = {{0}} AND id > ?
        AND owner IS NULL AND step <> '{ADMIT}' ORDER BY id LIMIT {_AT_ONCE}
    ) AS some_{{0}}
"""
_NEXT = f"""
    SELECT id, record, step, dead, path, turn FROM items
    WHERE id IN ({_SOME.format(0)} UNION ALL {_SOME.format(1)}) AND owner IS NULL ORDER BY id LIMIT {_AT_ONCE}
"""

# It may change an item's `key` and `identity`, and returns the path at which the item is to wait its turn.
Revise = Callable[[WorkItem], str]


def revise_some(transaction: Transaction, flow: str, revise: Revise, after: int, now: float) -> int | None:
    """Revise the next unclaimed items. Return the id to go on after, or None at the end."""
    rows = transaction.execute(_NEXT + transaction.for_update, (flow, after, flow, after))
    for number, record, step, dead, old_path, old_turn in rows:
        try:
            item = unpack(record)
        except (msgspec.DecodeError, UnicodeError):
            continue  # its claim reports that
        old_key, old_file = item.key, item.file_id
        path = turns.path_key(flow, revise(item))
        if dead or (old_path is None and old_turn is not None):  # it had left the line
            path = None
        if old_turn is not None and (path, item.file_id) == (old_path, old_file):
            continue
        transaction.execute(
            "UPDATE items SET record = ?, key = ?, path = ?, turn = coalesce(turn, ?), file = ? WHERE id = ?",
            (pack(item), item.key, path, *turns.columns(item, now)[1:], number),
        )
        if item.key != old_key:
            transaction.execute(
                "INSERT INTO versions (key, mark, rank, item, keep_until)"
                " SELECT ?, mark, rank, item, keep_until FROM versions WHERE key = ?"
                " ON CONFLICT (key) DO NOTHING",
                (item.key, old_key),
            )
        if step == TURN:  # the file that it waited for may be at another path now
            turns.wake(transaction, [number], now)
    return rows[-1][0] if rows else None
