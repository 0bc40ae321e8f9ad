"""The queue of items at each origin."""

import math
from collections.abc import Sequence

from pump.item import LOCAL, Item, Link, unpack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.routing.origins import Trust
from pump.routing.versions import digest

_WAITING = """
    FROM routes JOIN items ON items.id = routes.item
    WHERE routes.flow = ? AND routes.origin = {origin} AND retried = {retried} AND due <= ?
    AND owner IS NULL AND dead = 0
    ORDER BY due, routes.item LIMIT {limit}
"""
_CLAIMABLE = "SELECT routes.item, url, trust" + _WAITING.format(origin="?", retried="?", limit="?")
# This leaps from one origin to the next, however long their queues are.
_SURVEY = """
    WITH RECURSIVE places (origin) AS (
        SELECT min(origin) FROM routes WHERE flow = ?
        UNION ALL
        SELECT (SELECT min(origin) FROM routes WHERE flow = ? AND origin > places.origin)
        FROM places WHERE origin IS NOT NULL
    )
    SELECT origin, (SELECT due {}), (SELECT due {}) FROM places WHERE origin IS NOT NULL
""".format(*(_WAITING.format(origin="places.origin", retried=r, limit=1) for r in (0, 1)))


def key(link: Link) -> bytes:
    return digest(link.url)[:8] if link.origin else b""


def row(item: int, flow: str, link: Link, due: float | None, *, retried: bool = False) -> Row:
    url = link.url if link.origin else ""
    return item, key(link), flow, link.origin, url, int(link.trust), int(retried), due


def add(transaction: Transaction, rows: Sequence[Row]) -> None:
    insert_all(transaction, "INSERT INTO routes VALUES {} ON CONFLICT (item, link) DO NOTHING", rows)


def replace(transaction: Transaction, rows: Sequence[Row]) -> None:
    """Leave each of these items with just the one route."""
    remove(transaction, [row[0] for row in rows])
    add(transaction, rows)


def remove(transaction: Transaction, items: Sequence[int]) -> None:
    for_all(transaction, "DELETE FROM routes WHERE item IN ({})", items)


def local(item: int, flow: str, due: float | None, *, retried: bool = False) -> Row:
    return row(item, flow, Link("", LOCAL, Trust.OWN), due, retried=retried)


def claim(
    transaction: Transaction, owner: str, flow: str, origin: str, *, retried: bool, due_by: float, limit: int
) -> list[Item]:
    """Take the items that have waited longest, from among the fresh or the retried."""
    if limit <= 0:
        return []
    sql = _CLAIMABLE + transaction.skip_locked.format("items")
    found = transaction.execute(sql, (flow, origin, int(retried), due_by, limit))
    links = {item: Link(url, origin, Trust(trust)) for item, url, trust in reversed(found)}
    for_all(transaction, "UPDATE items SET owner = ?, claim = claim + 1 WHERE id IN ({})", list(links), owner)
    sql = "SELECT id, record, claim, attempts, failing_since, superseded FROM items WHERE id IN ({})"
    rows = for_all(transaction, sql, list(links))
    items = []
    for number, record, claim, attempts, failing_since, superseded in sorted(rows):
        item = unpack(record)
        item.id, item.claim, item.superseded = number, claim, bool(superseded)
        item.attempts, item.failing_since = attempts, failing_since
        if origin:
            item.link = links[number]
        items.append(item)
    return items


def standing(transaction: Transaction, items: Sequence[Item]) -> dict[tuple[int, int], bool]:
    """The claims on these items that still stand, and whether each item is superseded."""
    sql = "SELECT id, claim, superseded FROM items WHERE owner IS NOT NULL AND id IN ({})"
    rows = for_all(transaction, sql + transaction.for_update, [item.id for item in items])
    return {(number, claim): bool(superseded) for number, claim, superseded in rows}


def survey(transaction: Transaction, flow: str) -> dict[str, float]:
    """When the first waiting item is due at each origin that has one."""
    rows = transaction.execute(_SURVEY, (flow, flow, flow, math.inf, flow, math.inf))
    times = {origin: [due for due in dues if due is not None] for origin, *dues in rows}
    return {origin: min(dues) for origin, dues in times.items() if dues}
