"""The waiting and dead items, as an operator sees and steers them."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Literal, NamedTuple
from urllib.parse import quote

import msgspec

from pump.config.endpoint import hide_secrets
from pump.item import ADMIT, Refusal, WorkItem
from pump.journal.database import Database, Row, Transaction, for_all
from pump.journal.decoding import Undecodable, decode
from pump.journal.items import admission, claims, routes

_AT_ONCE = 2000


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """A choice of items. Which items are meant. Each condition that is set narrows it."""

    flow: str | None = None
    state: Literal["waiting", "dead"] | None = None
    task: str | None = None  # only jobs have one
    ids: tuple[int, ...] = ()
    text: str = ""  # found in the URL or the error

    def where(self, *, jobs: bool = False) -> tuple[str, list[object]]:
        """The SQL condition for items, or for jobs, and its parameters."""
        conditions: list[tuple[str, Sequence[object]]] = [("1 = 1", ())]
        if self.task:
            conditions.append(("task = ?", [self.task]) if jobs else ("1 = 0", ()))
        if self.flow:
            conditions.append(("flow = ?", [self.flow]))
        if self.state:
            conditions.append(("dead = ?", [int(self.state == "dead")]))
        if self.ids:
            conditions.append((f"id IN ({','.join('?' * len(self.ids))})", self.ids))
        if self.text:  # replace() finds plain text alike in both engines
            found = "(replace(subject, ?, '') <> subject OR replace(error, ?, '') <> error)"
            conditions.append((found, [quote(self.text, safe="/:+@%"), self.text]))
        return " AND ".join(sql for sql, _ in conditions), [
            value for _, values in conditions for value in values
        ]


class ListedItem(msgspec.Struct, frozen=True, kw_only=True):
    """An unfinished or dead item."""

    id: int
    flow: str
    state: Literal["waiting", "dead"]
    url: str
    path: str | None
    step: str
    attempts: int
    error: str
    failing_since: float | None
    next_try: float | None  # None while it is being worked on, or dead
    message: str | None = None  # the start of one that could not be read


class Counts(NamedTuple):
    """How many of a flow's items are waiting, and how many are dead."""

    waiting: int = 0
    dead: int = 0


class ItemAdmin:
    """Lists, revives and drops items, for an operator."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def counts(self) -> dict[str, Counts]:
        """By flow."""
        sql = "SELECT flow, dead, count(*) FROM items GROUP BY flow, dead"
        found = {(flow, dead): n for flow, dead, n in await self._database.read(lambda t: t.execute(sql))}
        return {flow: Counts(found.get((flow, 0), 0), found.get((flow, 1), 0)) for flow, _ in found}

    async def find(self, selection: Selection, limit: int) -> list[ListedItem]:
        """The oldest first."""
        where, parameters = selection.where()
        sql = f"""
            SELECT id, flow, dead, subject, record, step, attempts, error, failing_since,
                   (SELECT min(due) FROM routes WHERE item = id AND owner IS NULL)
            FROM items WHERE {where} ORDER BY id LIMIT ?
        """
        return [
            _listed(row) for row in await self._database.read(lambda t: t.execute(sql, (*parameters, limit)))
        ]

    async def revive(self, selection: Selection, now: float) -> int:
        """Make the items due, dead or not, and return how many."""
        count = 0
        async for flow, ids in self._slices(selection):
            await self._database.run(partial(admission.revive, items=ids, now=now), lock=f"flow {flow}")
            count += len(ids)
        return count

    async def drop(self, selection: Selection, dropped: Callable[[WorkItem], None]) -> int:
        """Delete the items and return how many. The same file announced again is then no duplicate."""
        count = 0
        async for flow, ids in self._slices(selection):
            for item in await self._database.run(partial(_drop, ids=ids), lock=f"flow {flow}"):
                dropped(item)
            count += len(ids)
        return count

    async def _slices(self, selection: Selection) -> AsyncIterator[tuple[str, list[int]]]:
        """A million items are changed a slice at a time, so that the flows' own commits get their turn."""
        where, parameters = selection.where()
        sql = f"SELECT id, flow FROM items WHERE {where} AND id > ? ORDER BY id LIMIT {_AT_ONCE}"
        last = 0
        while rows := await self._database.read(methodcaller("execute", sql, (*parameters, last))):
            last = rows[-1][0]
            for flow in sorted({flow for _, flow in rows}):
                yield flow, [number for number, its_flow in rows if its_flow == flow]


def _drop(transaction: Transaction, ids: list[int]) -> list[WorkItem]:
    items = []
    sql = "SELECT id, key, claim, step, record FROM items WHERE id IN ({})" + transaction.for_update
    rows = for_all(transaction, sql, ids)
    for_all(transaction, "DELETE FROM items WHERE id IN ({})", ids)
    for number, key, claim, step, record in rows:
        transaction.execute("DELETE FROM versions WHERE key = ? AND item = ?", (key, number))
        if step != ADMIT and isinstance(item := decode(WorkItem, record), WorkItem):
            item.id, item.claim = number, claim
            items.append(item)
        else:
            routes.remove(transaction, [number])
    claims.remove(transaction, items)
    return items


def _listed(row: Row) -> ListedItem:
    number, flow, dead, subject, record, step, attempts, error, failing_since, next_try = row
    decoded = decode(Refusal, record) if step == ADMIT else decode(WorkItem, record)
    message = decoded.message if isinstance(decoded, Refusal) else None
    if isinstance(decoded, Undecodable) and decoded.cause not in error:
        error = "; ".join(filter(None, (str(decoded), error)))
    return ListedItem(
        id=number,
        flow=flow,
        state="dead" if dead else "waiting",
        url=hide_secrets(subject),
        path=decoded.location or None if isinstance(decoded, WorkItem) else None,
        step=step,
        attempts=attempts,
        error=hide_secrets(error),
        failing_since=failing_since,
        next_try=next_try,
        message=hide_secrets(message.body[:4096].decode(errors="backslashreplace")) if message else None,
    )
