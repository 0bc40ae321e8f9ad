"""The outcomes that `after` waits for."""

from collections.abc import Callable, Collection, Sequence

import msgspec

from pump.config.triggers import Key, comparable, describe
from pump.journal import cursors
from pump.journal.database import Transaction, for_all, insert_all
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


def has(transaction: Transaction, source: str, name: str, key: Key) -> bool:
    sql = "SELECT 1 FROM outcomes WHERE source = ? AND key = ? AND name = ?"
    return bool(transaction.execute(sql, (source, _digest(key), name)))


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


def find(
    transaction: Transaction, source: str, name: str, key: Key, on_damage: Callable[[Undecodable], None]
) -> list[tuple[Outcome, int]]:
    """Those whose keys have these values, with their serial numbers. The others cost nothing.

    A damaged one is deleted, so it is reported only once.
    """

    def read(where: str, *parameters: object) -> list[tuple[Outcome, int]]:
        found = []
        sql = f"SELECT fields, serial FROM outcomes WHERE {where} ORDER BY serial"
        for record, serial in transaction.execute(sql, parameters):
            if isinstance(outcome := decode(Outcome, record), Undecodable):
                transaction.execute("DELETE FROM outcomes WHERE serial = ?", (serial,))
                on_damage(outcome)
            else:
                found.append((outcome, serial))
        return found

    cursor = f"index {source}:{name} {' '.join(sorted(key))}"
    indexed = int(cursors.position(transaction, cursor) or 0)
    if new := read("source = ? AND name = ? AND serial > ?", source, name, indexed):
        rows = [(_part(source, name, outcome.key, key), serial) for outcome, serial in new]
        insert_all(
            transaction, "INSERT INTO outcome_index VALUES {} ON CONFLICT (part, serial) DO NOTHING", rows
        )
        cursors.move(transaction, cursor, new[-1][1])
    return read("serial IN (SELECT serial FROM outcome_index WHERE part = ?)", _part(source, name, key, key))


def _part(source: str, name: str, key: Key, fields: Collection[str]) -> bytes:
    return digest(source, name, describe(comparable({field: key.get(field, "") for field in fields})))


def every(transaction: Transaction, source: str) -> list[tuple[Outcome, int]]:
    """All of a source's, with their serial numbers. This only reads, and leaves damaged ones out."""
    rows = transaction.execute("SELECT fields, serial FROM outcomes WHERE source = ?", (source,))
    found = ((decode(Outcome, record), serial) for record, serial in rows)
    return [(outcome, serial) for outcome, serial in found if not isinstance(outcome, Undecodable)]


def prune(transaction: Transaction, before: float) -> None:
    transaction.execute("DELETE FROM outcomes WHERE changed < ?", (before,))
    transaction.execute(
        "DELETE FROM outcome_index"
        " WHERE NOT EXISTS (SELECT 1 FROM outcomes WHERE outcomes.serial = outcome_index.serial)"
    )
