"""What workers have reported, as JSON under each task's checklist key."""

import itertools
from typing import Any

import msgspec

from pump.config.triggers import Key, comparable
from pump.journal import kv
from pump.journal.database import Transaction

NAMESPACE = "checklist"
_BY_KEY = "checklist by key"


def read(transaction: Transaction) -> dict[str, Any]:
    return {name: _decode(value) for name, value in sorted(kv.get_all(transaction, NAMESPACE).items())}


def section(transaction: Transaction, name: str, key: Key | None = None) -> Any:
    """What was reported for this key, or for as much of it as any report had. Else the latest."""
    pairs = list((key or {}).items())
    for size in range(len(pairs), 0, -1):
        for part in itertools.combinations(pairs, size):
            if (own := kv.get(transaction, _BY_KEY, _keyed(name, dict(part)))) is not None:
                return _decode(own)
    value = kv.get(transaction, NAMESPACE, name)
    return None if value is None else _decode(value)


def merge(transaction: Transaction, name: str, payload: Any) -> None:
    """Add a table to the table that is there. Anything else but None replaces what is there."""
    _merge(transaction, NAMESPACE, name, payload, None)


def merge_for_key(transaction: Transaction, name: str, key: Key, payload: Any, keep_until: float) -> None:
    """The same, in the section that is kept for this key, and in that for its date."""
    date = {"date": key["date"]} if "date" in key else {}
    for each in {_keyed(name, part) for part in (key, date) if part}:
        _merge(transaction, _BY_KEY, each, payload, keep_until)


def _keyed(name: str, key: Key) -> str:
    return msgspec.json.encode([name, comparable(key)]).decode()


def _merge(
    transaction: Transaction, namespace: str, name: str, payload: Any, keep_until: float | None
) -> None:
    if payload is None:
        return
    if isinstance(payload, dict) and (value := kv.get(transaction, namespace, name)):
        payload = known | payload if isinstance(known := _decode(value), dict) else payload
    kv.put(transaction, namespace, {name: msgspec.json.encode(payload)}, keep_until)


def clear(transaction: Transaction) -> dict[str, Any]:
    """Empty the checklist, and return what it held."""
    held = read(transaction)
    kv.put(transaction, NAMESPACE, dict.fromkeys(held))
    kv.put(transaction, _BY_KEY, dict.fromkeys(kv.get_all(transaction, _BY_KEY)))
    return held


def _decode(value: bytes) -> Any:
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        return f"its record in the journal cannot be decoded ({error})"
