"""What workers have reported, as JSON under each task's checklist key."""

from typing import Any

import msgspec

from pump.journal import kv
from pump.journal.database import Transaction

NAMESPACE = "checklist"


def read(transaction: Transaction) -> dict[str, Any]:
    return {name: _decode(value) for name, value in sorted(kv.get_all(transaction, NAMESPACE).items())}


def section(transaction: Transaction, name: str) -> Any:
    value = kv.get(transaction, NAMESPACE, name)
    return None if value is None else _decode(value)


def merge(transaction: Transaction, name: str, payload: Any) -> None:
    """Add a table to the table that is there. Anything else but None replaces what is there."""
    if payload is None:
        return
    if isinstance(payload, dict) and isinstance(known := section(transaction, name), dict):
        payload = known | payload
    kv.put(transaction, NAMESPACE, {name: msgspec.json.encode(payload)})


def clear(transaction: Transaction) -> dict[str, Any]:
    """Empty the checklist, and return what it held."""
    held = read(transaction)
    kv.put(transaction, NAMESPACE, dict.fromkeys(held))
    return held


def _decode(value: bytes) -> Any:
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        return f"its record in the journal cannot be decoded ({error})"
