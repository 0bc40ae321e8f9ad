"""Which task is done with which file."""

import os
from collections.abc import Mapping, Sequence

from pump.config.triggers import Key, describe
from pump.errors import printable
from pump.item import FileStat
from pump.journal.database import Transaction, for_all, insert_all
from pump.routing.versions import digest


def _key(task: str, each: Key, path: str) -> bytes:
    return digest(task, describe(each), ascii(path))


def add(transaction: Transaction, task: str, each: Key, files: Mapping[str, FileStat], now: float) -> None:
    insert_all(
        transaction,
        "INSERT INTO stamps VALUES {} ON CONFLICT (key) DO UPDATE SET"
        " size = excluded.size, mtime_ns = excluded.mtime_ns, checked = excluded.checked",
        [
            (_key(task, each, p), os.fsencode(p), stamp.size, stamp.mtime_ns, now)
            for p, stamp in files.items()
        ],
    )


def find(transaction: Transaction, task: str, each: Key, paths: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The size and time that each file had when the task was done with it, if it ever was."""
    sql = "SELECT path, size, mtime_ns FROM stamps WHERE key IN ({})"
    rows = for_all(transaction, sql, [_key(task, each, path) for path in paths])
    return {os.fsdecode(path): (size, mtime_ns) for path, size, mtime_ns in rows}


def landed(transaction: Transaction, paths: Sequence[str]) -> set[str]:
    """Those of the paths at which the journal remembers a landing."""
    by_key = {digest(path): path for path in paths if printable(path) == path}  # a scan may find any bytes
    return {
        by_key[key]
        for (key,) in for_all(transaction, "SELECT key FROM targets WHERE key IN ({})", list(by_key))
    }


def unchecked(transaction: Transaction, before: float, limit: int) -> dict[bytes, bytes]:
    """The keys and paths of stamps whose files may have gone by now."""
    return dict(
        transaction.execute("SELECT key, path FROM stamps WHERE checked < ? LIMIT ?", (before, limit))
    )


def settle(transaction: Transaction, keys: Sequence[bytes], gone: Sequence[bytes], now: float) -> None:
    for_all(transaction, "DELETE FROM stamps WHERE key IN ({})", gone)
    for_all(transaction, "UPDATE stamps SET checked = ? WHERE key IN ({})", keys, now)
