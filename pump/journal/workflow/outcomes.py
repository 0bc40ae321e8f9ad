"""The outcomes that `after` waits for."""

from collections.abc import Sequence

import msgspec

from pump.config.triggers import Key, comparable, describe
from pump.journal.database import Transaction, for_all
from pump.journal.decoding import Undecodable, decode
from pump.journal.ids import new_ids
from pump.routing.versions import digest


class Outcome(msgspec.Struct, frozen=True):
    """Something that has happened to a task or a set, for one key."""

    source: str
    name: str
    key: Key
    fields: Key = {}  # more for the tasks that follow
    run: int = 0


def _digest(key: Key) -> bytes:
    return digest(describe(comparable(key)))


def record(transaction: Transaction, outcome: Outcome, now: float) -> int | None:
    """Return its serial number, or None if this run has had this outcome already."""
    source, key, record = outcome.source, _digest(outcome.key), msgspec.msgpack.encode(outcome)
    sql = "SELECT 1 FROM outcomes WHERE source = ? AND key = ? AND name = ? AND run = ?"
    if transaction.execute(sql, (source, key, outcome.name, outcome.run)):
        return None
    [serial] = new_ids(transaction, 1)
    transaction.execute(
        "INSERT INTO outcomes (source, key, name, fields, run, serial, changed) VALUES (?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (source, key, name) DO UPDATE SET"
        " fields = excluded.fields, run = excluded.run, serial = excluded.serial, changed = excluded.changed",
        (source, key, outcome.name, record, outcome.run, serial, now),
    )
    return serial


def retract(transaction: Transaction, task: str, key: Key, run: int, endings: Sequence[str] = ()) -> None:
    """Only what the latest run of a task has come to counts. Of its own outcomes, only `endings` go."""
    sql = "DELETE FROM outcomes WHERE source = ? AND key = ?"
    transaction.execute(f"{sql} AND run <> ?", (task, _digest(key), run))
    for_all(transaction, sql + " AND name IN ({})", endings, task, _digest(key))


def find(transaction: Transaction, source: str, name: str) -> list[tuple[Outcome | Undecodable, int]]:
    """For every key, with its serial number. A damaged one is deleted, so it is found only once."""
    where = "FROM outcomes WHERE source = ? AND name = ?"
    rows = transaction.execute(f"SELECT fields, serial {where} ORDER BY serial", (source, name))
    found = [(decode(Outcome, record), serial) for record, serial in rows]
    damaged = [serial for outcome, serial in found if isinstance(outcome, Undecodable)]
    for_all(transaction, f"DELETE {where} AND serial IN ({{}})", damaged, source, name)
    return found


def prune(transaction: Transaction, before: float) -> None:
    transaction.execute("DELETE FROM outcomes WHERE changed < ?", (before,))
