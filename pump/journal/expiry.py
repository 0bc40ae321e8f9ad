"""Pruning for the small tables that only some flows write to."""

from pump.journal.database import Transaction


def prune(transaction: Transaction, table: str, flow: str, now: float, written: int) -> None:
    """Delete some of a flow's expired rows: more than were just written, but never a long backlog at once."""
    expired = f"SELECT key FROM {table} WHERE flow = ? AND keep_until < ? LIMIT ?"
    transaction.execute(f"DELETE FROM {table} WHERE key IN ({expired})", (flow, now, 10 * written))
