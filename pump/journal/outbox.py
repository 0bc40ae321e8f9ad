"""Notices that wait to be sent, and the incidents that have had theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from pump.journal import jobs
from pump.journal.database import Transaction, insert_all

LOCK = jobs.LOCK  # a notice is added in the transaction that ends its job or set


class Letter(NamedTuple):
    """One notice for one channel."""

    incident: bytes
    channel: bytes
    record: bytes
    attempts: int
    keep_until: float  # until then, its incident gets no other


def add(transaction: Transaction, letters: Sequence[Letter], now: float) -> None:
    for incident in {letter.incident for letter in letters}:
        sql = "DELETE FROM notices WHERE incident = ? AND due IS NULL AND keep_until < ?"
        transaction.execute(sql, (incident, now))
    insert_all(
        transaction,
        f"INSERT INTO notices ({', '.join(Letter._fields)}, due) VALUES {{}}"
        " ON CONFLICT (incident, channel) DO NOTHING",
        [(*letter, now) for letter in letters],
    )


def close(transaction: Transaction, incident: bytes) -> None:
    """The incident is over: the same trouble again would be a new one."""
    transaction.execute("UPDATE notices SET keep_until = 0 WHERE incident = ?", (incident,))


def take(transaction: Transaction, now: float, until: float, limit: int) -> list[Letter]:
    """The letters that are due. No other pump gets them before `until`."""
    sql = f"SELECT {', '.join(Letter._fields)} FROM notices WHERE due <= ? ORDER BY due LIMIT ?"
    letters = [Letter(*row) for row in transaction.execute(sql, (now, limit))]
    for letter in letters:
        defer(transaction, letter, until)
    return letters


def defer(transaction: Transaction, letter: Letter, due: float | None) -> None:
    """With no `due`, the letter is never sent again."""
    sql = "UPDATE notices SET due = ?, attempts = ? WHERE incident = ? AND channel = ?"
    transaction.execute(sql, (due, letter.attempts, letter.incident, letter.channel))


def next_due(transaction: Transaction) -> float | None:
    due: float | None = transaction.execute("SELECT min(due) FROM notices")[0][0]
    return due


def forget(transaction: Transaction, now: float) -> None:
    transaction.execute("DELETE FROM notices WHERE due IS NULL AND keep_until < ?", (now,))
