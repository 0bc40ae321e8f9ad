"""The order among different files of one flow that have the same local path.

Each is fetched only when the earlier ones have finished their steps. One that is claimed too early is put
aside, and made due again by the end of the one before it.
"""

import itertools
from collections.abc import Iterable, Sequence

from pump.item import TURN, WorkItem
from pump.journal.database import Transaction, for_all
from pump.routing.versions import digest, turn

PASS_AFTER = 10.0  # how long later files wait for one whose download keeps failing
RECHECK = 600.0  # one that is put aside is looked at again after this long, whatever happens
_WOKEN_AT_ONCE = 100

_EARLIER = """
    SELECT earlier.id FROM items AS earlier
    WHERE earlier.path = items.path AND (earlier.turn, earlier.id) < (items.turn, items.id)
    AND earlier.file <> items.file ORDER BY earlier.turn DESC, earlier.id DESC LIMIT 1
"""
_BEHIND = f"""
    SELECT id, ({_EARLIER}) FROM items
    WHERE landed = 0 AND superseded = 0 AND id IN ({{}}) AND ({_EARLIER}) IS NOT NULL
"""


def path_key(flow: str, path: str) -> int | None:
    return int.from_bytes(digest(flow, path)[:8], signed=True) if path else None


def _path_key(item: WorkItem) -> int | None:
    return path_key(item.flow, item.landed_path or item.location)


def columns(item: WorkItem, now: float) -> tuple[int | None, float, bytes | None]:
    """The `path`, `turn` and `file` of a new item."""
    return _path_key(item), turn(item.rank, item.announcement.published, now), item.file_id


def defer(transaction: Transaction, items: Sequence[int], now: float) -> set[int]:
    """Return those of these items that must wait for another file, and make them wait."""
    behind: dict[int, int] = dict(for_all(transaction, _BEHIND, items))
    for item, earlier in behind.items():
        reason = f"it waits for item {earlier}, an earlier file with the same local path"
        transaction.execute("UPDATE items SET step = ?, error = ? WHERE id = ?", (TURN, reason, item))
    sql = "UPDATE routes SET due = ? WHERE due IS NOT NULL AND item IN ({})"
    for_all(transaction, sql, list(behind), now + RECHECK)
    return set(behind)


def update(transaction: Transaction, item: WorkItem, now: float, *, waited_for: bool = True) -> set[str]:
    """Keep an item in line at its present path, or take it out. Return the origins that now have work."""
    [(before,)] = transaction.execute("SELECT path FROM items WHERE id = ?", (item.id,))
    path = _path_key(item) if waited_for else None
    if path == before:
        return set()
    sql = "UPDATE items SET path = ?, turn = coalesce(turn, ?), file = ? WHERE id = ?"
    transaction.execute(sql, (path, *columns(item, now)[1:], item.id))
    return _wake(transaction, [before], now)


def is_overdue(transaction: Transaction, item: WorkItem, now: float) -> bool:
    """Whether later files should stop waiting for this one, whose download has just failed."""
    if now - (item.failing_since or now) >= PASS_AFTER:
        return True
    newer = "SELECT 1 FROM items WHERE key = ? AND id > ? LIMIT 1"  # then the origin may never serve this one
    return bool(item.key and transaction.execute(newer, (item.key, item.id)))


def keeps_other_origins_waiting(transaction: Transaction, item: WorkItem) -> bool:
    """Whether a file from another origin is in line at this item's path."""
    sql = "SELECT 1 FROM items JOIN routes ON item = id WHERE path = ? AND step = ? AND origin <> ? LIMIT 1"
    return bool(transaction.execute(sql, (_path_key(item), TURN, item.link.origin)))


def wake_after(transaction: Transaction, gone: Sequence[WorkItem], now: float) -> set[str]:
    """Make due what waited for items that have been deleted. Return the origins that now have work."""
    return _wake(transaction, map(_path_key, gone), now)


def _wake(transaction: Transaction, vacated: Iterable[int | None], now: float) -> set[str]:
    if not (paths := [path for path in vacated if path is not None]):
        return set()
    wanted = f"""
        SELECT DISTINCT column1 FROM (VALUES {",".join(["(?)"] * len(paths))}) AS vacated
        WHERE EXISTS (SELECT 1 FROM items WHERE path = column1)
    """
    # The lock keeps another pump from putting one aside just after it was looked at here.
    in_line = f"SELECT id, file, step FROM items WHERE path = ? ORDER BY turn, id LIMIT {_WOKEN_AT_ONCE}"
    woken = []
    for (path,) in transaction.execute(wanted, paths):
        rows = transaction.execute(in_line + transaction.for_update, (path,))
        for _, versions in itertools.islice(itertools.groupby(rows, key=lambda row: row[1]), 1):
            woken += [item for item, _, step in versions if step == TURN]
    return wake(transaction, woken, now)


def wake(transaction: Transaction, woken: Sequence[int], now: float) -> set[str]:
    """Make items due that were put aside. Return their origins."""
    for_all(transaction, "UPDATE items SET step = '', error = '' WHERE id IN ({})", woken)
    for_all(transaction, "UPDATE routes SET due = ? WHERE due IS NOT NULL AND item IN ({})", woken, now)
    origins = for_all(transaction, "SELECT origin FROM routes WHERE item IN ({})", woken)
    return {origin for (origin,) in origins}
