"""What workers have reported, under each task's checklist key."""

from typing import Any

import msgspec

from pump.journal.database import Transaction


def _decode(value: bytes) -> Any:
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        return f"its record in the journal cannot be decoded ({error})"


def read(transaction: Transaction) -> dict[str, Any]:
    rows = transaction.execute("SELECT name, value FROM checklist ORDER BY name")
    return {name: _decode(value) for name, value in rows}


def section(transaction: Transaction, name: str) -> Any:
    rows = transaction.execute("SELECT value FROM checklist WHERE name = ?", (name,))
    return _decode(rows[0][0]) if rows else None


def merge(transaction: Transaction, name: str, payload: Any) -> None:
    """A table adds to the table that is there. Anything else but None replaces it."""
    if payload is None:
        return
    if isinstance(payload, dict) and isinstance(known := section(transaction, name), dict):
        payload = known | payload
    transaction.execute(
        "INSERT INTO checklist VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        (name, msgspec.json.encode(payload)),
    )


def clear(transaction: Transaction) -> dict[str, Any]:
    """Return what it held."""
    held = read(transaction)
    transaction.execute("DELETE FROM checklist")
    return held
