"""Notices that wait to be sent, and the incidents that have had theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from pump.journal.database import Transaction, insert_all
from pump.journal.workflow import jobs

LOCK = jobs.LOCK  # a notice is added in the transaction that ends its job or set


class PendingNotice(NamedTuple):
    """One notice for one channel."""

    incident: bytes
    channel: bytes
    record: bytes
    attempts: int
    keep_until: float  # until then, its incident gets no other


def add(transaction: Transaction, pending: Sequence[PendingNotice], now: float) -> None:
    for incident in {notice.incident for notice in pending}:
        sql = "DELETE FROM notices WHERE incident = ? AND due IS NULL AND keep_until < ?"
        transaction.execute(sql, (incident, now))
    insert_all(
        transaction,
        f"INSERT INTO notices ({', '.join(PendingNotice._fields)}, due) VALUES {{}}"
        " ON CONFLICT (incident, channel) DO NOTHING",
        [(*notice, now) for notice in pending],
    )


def close(transaction: Transaction, incident: bytes) -> None:
    """The incident is over: the same problem again would be a new one."""
    transaction.execute("UPDATE notices SET keep_until = 0 WHERE incident = ?", (incident,))


def take(transaction: Transaction, now: float, until: float, limit: int) -> list[PendingNotice]:
    """The notices that are due. No other pump gets them before `until`."""
    sql = f"SELECT {', '.join(PendingNotice._fields)} FROM notices WHERE due <= ? ORDER BY due LIMIT ?"
    pending = [PendingNotice(*row) for row in transaction.execute(sql, (now, limit))]
    for notice in pending:
        defer(transaction, notice, until)
    return pending


def defer(transaction: Transaction, notice: PendingNotice, due: float | None) -> None:
    """With no `due`, the notice is never sent again."""
    sql = "UPDATE notices SET due = ?, attempts = ? WHERE incident = ? AND channel = ?"
    transaction.execute(sql, (due, notice.attempts, notice.incident, notice.channel))


def next_due(transaction: Transaction) -> float | None:
    due: float | None = transaction.execute("SELECT min(due) FROM notices")[0][0]
    return due


def prune(transaction: Transaction, now: float) -> None:
    transaction.execute("DELETE FROM notices WHERE due IS NULL AND keep_until < ?", (now,))
