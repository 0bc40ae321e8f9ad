"""The queue of items at each origin."""

import math
from collections.abc import Sequence

import msgspec

from pump.errors import printable
from pump.events import Event, Kind
from pump.item import LAND, LOCAL, DownloadUrl, WorkItem, unpack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.items import turns
from pump.routing.origins import Trust
from pump.routing.versions import digest

_ROUNDS = 10  # of one claim, when what it finds must wait for its turn
_WAITING = """
    FROM routes JOIN items ON items.id = routes.item
    WHERE routes.flow = ? AND routes.origin = {origin} AND retried = {retried} AND due <= ?
    AND owner IS NULL AND dead = 0
    ORDER BY due, routes.item LIMIT {limit}
"""
_QUEUE = _WAITING.format(origin="?", retried="?", limit="?")
_OLDEST = f"SELECT routes.item, url, trust, record, claim + 1, attempts, failing_since, superseded {_QUEUE}"
_MOST_URGENT = _OLDEST.replace("ORDER BY", "AND urgency > 0 ORDER BY urgency DESC,")
_COUNT = f"SELECT count(*) FROM (SELECT 1 {_QUEUE}) AS waiting"
# This leaps from one origin to the next, however long their queues are.
_NEXT_DUE = """
    WITH RECURSIVE places (origin) AS (
        SELECT min(origin) FROM routes WHERE flow = ?
        UNION ALL
        SELECT (SELECT min(origin) FROM routes WHERE flow = ? AND origin > places.origin)
        FROM places WHERE origin IS NOT NULL
    )
    SELECT origin, (SELECT due {}), (SELECT due {}) FROM places WHERE origin IS NOT NULL
""".format(*(_WAITING.format(origin="places.origin", retried=r, limit=1) for r in (0, 1)))


def key(link: DownloadUrl) -> bytes:
    return digest(link.url)[:8] if link.origin else b""


def row(
    item: int, flow: str, link: DownloadUrl, due: float | None, *, retried: bool = False, urgency: int = 0
) -> Row:
    url = link.url if link.origin else ""
    return item, key(link), flow, link.origin, url, int(link.trust), int(retried), due, urgency


def add(transaction: Transaction, rows: Sequence[Row]) -> None:
    columns = "item, link, flow, origin, url, trust, retried, due, urgency"
    insert_all(
        transaction, f"INSERT INTO routes ({columns}) VALUES {{}} ON CONFLICT (item, link) DO NOTHING", rows
    )


def replace(transaction: Transaction, rows: Sequence[Row]) -> None:
    """Leave each of these items with just the one route."""
    remove(transaction, [row[0] for row in rows])
    add(transaction, rows)


def remove(transaction: Transaction, items: Sequence[int]) -> None:
    for_all(transaction, "DELETE FROM routes WHERE item IN ({})", items)


def local(item: int, flow: str, due: float | None, *, retried: bool = False, urgency: int = 0) -> Row:
    return row(item, flow, DownloadUrl("", LOCAL, Trust.OWN), due, retried=retried, urgency=urgency)


def claim(
    transaction: Transaction,
    owner: str,
    flow: str,
    origin: str,
    *,
    retried: bool,
    due_by: float,
    limit: int,
    skip: int = 0,
) -> tuple[list[WorkItem], list[Event]]:
    """Take the most urgent items, then those that have waited longest, from the fresh or the retried.

    It passes over `skip` of the oldest, or as many as leaves one.
    Those whose records cannot be read go to the dead list, and an event is returned for each.
    """
    taken: dict[int, Row] = {}
    queue = flow, origin, int(retried), due_by
    if skip:
        skip = max(0, transaction.execute(_COUNT, (*queue, skip + 1))[0][0] - 1)
    for sql in (f"{_OLDEST} OFFSET {skip}",) if skip else (_MOST_URGENT, _OLDEST):
        for _ in range(_ROUNDS):
            if (room := limit - len(taken)) <= 0:
                break
            rows = transaction.execute(sql + transaction.skip_locked.format("items"), (*queue, room))
            found = {row[0]: row for row in reversed(rows)}  # each item by its first URL
            early = turns.defer(transaction, list(found), due_by)
            found = {item: row for item, row in found.items() if item not in early}
            take = "UPDATE items SET owner = ?, claim = claim + 1 WHERE id IN ({})"
            for_all(transaction, take, list(found), owner)
            taken |= found
            if not early:
                break
    items, unreadable = [], []
    for number, url, trust, record, claim, attempts, failing_since, superseded in sorted(taken.values()):
        try:
            item = unpack(record)
        except (msgspec.DecodeError, UnicodeError) as error:
            unreadable.append(mark_unreadable(transaction, number, LAND, error, due_by))
            continue
        item.id, item.claim, item.superseded, item.resumed = number, claim, bool(superseded), item.landed
        item.attempts, item.failing_since = attempts, failing_since
        if origin:
            item.link = DownloadUrl(url, origin, Trust(trust))
        items.append(item)
    return sorted(items, key=lambda item: -item.urgency), unreadable


def mark_unreadable(transaction: Transaction, item: int, step: str, error: Exception, now: float) -> Event:
    """Put an item whose record is damaged in the dead list. A new announcement of its file starts afresh."""
    reason = printable(f"its record in the journal cannot be read ({error}): drop it, and announce it again")
    [(flow, subject, key)] = transaction.execute("SELECT flow, subject, key FROM items WHERE id = ?", (item,))
    transaction.execute(
        "UPDATE items SET owner = NULL, dead = 1, superseded = 0, key = NULL, path = NULL,"
        " attempts = attempts + 1, failing_since = ?, step = ?, error = ? WHERE id = ?",
        (now, step, reason, item),
    )
    transaction.execute("UPDATE routes SET due = NULL WHERE item = ?", (item,))
    transaction.execute("DELETE FROM versions WHERE key = ? AND item = ?", (key, item))
    return Event(Kind.DEAD, flow, subject, reason, item, step=step)


def valid_claims(transaction: Transaction, items: Sequence[WorkItem]) -> dict[tuple[int, int], bool]:
    """The claims on these items that still stand, and whether each item is superseded."""
    sql = "SELECT id, claim, superseded FROM items WHERE owner IS NOT NULL AND id IN ({})"
    rows = for_all(transaction, sql + transaction.for_update, [item.id for item in items])
    return {(number, claim): bool(superseded) for number, claim, superseded in rows}


def next_due(transaction: Transaction, flow: str) -> dict[str, float]:
    """When the first waiting item is due at each origin that has one."""
    rows = transaction.execute(_NEXT_DUE, (flow, flow, flow, math.inf, flow, math.inf))
    times = {origin: [due for due in dues if due is not None] for origin, *dues in rows}
    return {origin: min(dues) for origin, dues in times.items() if dues}
