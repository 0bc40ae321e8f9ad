"""The keys for which a task is expected to succeed in time. This is the one table of their transitions:

| from               | by                                              | to     |
|--------------------|-------------------------------------------------|--------|
| (none)             | a backfill                                      | closed |
| (none)             | its day, or the start of what leads to the task | open   |
| open               | its deadline                                    | late   |
| (none), open, late | a success, a skip or a cancel                   | closed |
"""

from collections.abc import Collection
from typing import Literal

import msgspec

from pump.config.triggers import Key, comparable, describe
from pump.journal.database import Transaction
from pump.journal.decoding import Undecodable, decode
from pump.routing.versions import digest

DeadlineState = Literal["open", "late", "closed"]


class Deadline(msgspec.Struct, frozen=True):
    """The time by which a task must have succeeded for one key. The key's values may come from a feed."""

    task: str
    key: Key
    due: float


def _id(deadline: Deadline) -> bytes:
    return digest(deadline.task, describe(comparable(deadline.key)))


def add(transaction: Transaction, deadline: Deadline, state: DeadlineState = "open") -> None:
    """Record a deadline, unless it is known."""
    _insert(transaction, deadline, state, "NOTHING")


def put(transaction: Transaction, deadline: Deadline, state: DeadlineState) -> None:
    _insert(transaction, deadline, state, "UPDATE SET state = excluded.state, due = excluded.due")


def _insert(transaction: Transaction, deadline: Deadline, state: DeadlineState, otherwise: str) -> None:
    transaction.execute(
        f"INSERT INTO deadlines VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO {otherwise}",
        (_id(deadline), deadline.task, msgspec.msgpack.encode(deadline.key), deadline.due, state),
    )


def find(transaction: Transaction, state: DeadlineState, tasks: Collection[str]) -> list[Deadline]:
    """Those of these tasks, the earliest first."""
    sql = "SELECT task, key, due FROM deadlines WHERE state = ? ORDER BY due"
    rows = transaction.execute(sql, (state,))
    found = ((task, decode(Key, key), due) for task, key, due in rows if task in tasks)
    return [Deadline(task, key, due) for task, key, due in found if not isinstance(key, Undecodable)]


def any_passed(transaction: Transaction, now: float) -> bool:
    return bool(
        transaction.execute("SELECT 1 FROM deadlines WHERE state = 'open' AND due <= ? LIMIT 1", (now,))
    )


def close_passed(transaction: Transaction, now: float) -> None:
    transaction.execute("UPDATE deadlines SET state = 'closed' WHERE state = 'open' AND due <= ?", (now,))


def prune(transaction: Transaction, before: float) -> None:
    transaction.execute("DELETE FROM deadlines WHERE due < ?", (before,))
