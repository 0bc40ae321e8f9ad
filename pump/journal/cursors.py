"""How far each schedule, join and recurring alarm has come: a number under a name."""

from pump.journal import kv
from pump.journal.database import Transaction

NAMESPACE = "cursors"


def position(transaction: Transaction, cursor: str) -> float | None:
    value = kv.get(transaction, NAMESPACE, cursor)
    return None if value is None else float(value)


def move(transaction: Transaction, cursor: str, to: float, keep_until: float | None = None) -> None:
    kv.put(transaction, NAMESPACE, {cursor: repr(to).encode()}, keep_until)


def first_seen(transaction: Transaction, cursor: str, now: float) -> float:
    """Return the cursor's position. A new one starts now."""
    if (found := position(transaction, cursor)) is None:
        move(transaction, cursor, found := now)
    return found


def first_since(transaction: Transaction, cursor: str, since: float, now: float) -> bool:
    """Move the cursor to now, unless another has moved it since then. Return whether it was moved."""
    if first := (position(transaction, cursor) or 0) <= since:
        move(transaction, cursor, now)
    return first
