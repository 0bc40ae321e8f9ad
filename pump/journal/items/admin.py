"""The waiting and dead items, as an operator sees and steers them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial
from operator import methodcaller
from typing import Annotated, Literal, NamedTuple

import msgspec

from pump.config.endpoint import Endpoint, hide_secrets
from pump.item import ADMIT, Refusal, WorkItem
from pump.journal.database import Database, Row, Transaction, for_all
from pump.journal.decoding import Undecodable, decode
from pump.journal.items import admission, claims, routes
from pump.journal.items.matching import Condition, each_of, either, in_name, in_text

_AT_ONCE = 2000
ANYTHING = "…"  # in `Selection.error`
_STATES = {"dead": "dead = 1", "waiting": "dead = 0"}
_FAILED_JOBS = "FROM jobs WHERE state IN ('open', 'dead') AND last_line <> ''"

Id = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Text = Annotated[str, msgspec.Meta(max_length=4096, pattern=r"^[^\x00]*\Z")]


class Selection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which items are meant. Each condition that is set narrows it, and letter case matters in no text."""

    flow: Text | None = None
    state: Literal["waiting", "running", "dead"] | None = None  # the running are among the waiting
    task: Text | None = None  # only jobs have one
    ids: tuple[Id, ...] = ()
    text: Text = ""  # found in the URL or the error
    name: Text = ""  # found in the URL
    error: Text = ""  # each of its parts between ANYTHING is found in the error
    origin: Text = ""  # a server at which the item waits
    items_only: bool = False  # leaves out the jobs that have no item
    without_output: bool = False  # no search looks at a job's output, or it could be guessed
    after: Id = 0  # only later ids
    up_to: Id | None = None  # no later ids, so that an action spares what has come since its count

    def where(self, *, jobs: bool = False) -> Condition:
        """The SQL condition for items, or for jobs, and its parameters."""
        never: Condition = ("1 = 0", [])
        at_origin = "EXISTS (SELECT 1 FROM routes WHERE item = items.id AND origin = ?)"
        running = f"id IN (SELECT id FROM {'jobs' if jobs else 'items'} WHERE owner IS NOT NULL)"

        def in_error(text: str) -> Condition:
            if self.without_output:
                return in_text("error", text)
            sql, parameters = in_text("last_line", text)
            printed = f"id IN (SELECT {'id' if jobs else 'item'} {_FAILED_JOBS} AND {sql})"
            return either(in_text("error", text), (printed, parameters))

        conditions: list[tuple[object, Condition]] = [
            (True, ("id > ?", [self.after])),
            (self.up_to is not None, ("id <= ?", [self.up_to])),
            (self.task, ("task = ?", [self.task]) if jobs else never),
            (self.items_only and jobs, never),
            (self.flow, ("flow = ?", [self.flow])),
            (self.state, (_STATES.get(self.state or "", running), [])),
            (self.ids, (f"id IN ({','.join('?' * len(self.ids))})", [*self.ids])),
            (self.text, either(in_name("subject", self.text), in_error(self.text))),
            (self.name, in_name("subject", self.name)),
            (self.error, ("error <> ''", [])),
            *((part, in_error(part)) for part in self.error.split(ANYTHING)[:20]),
            (self.origin, never if jobs else (at_origin, [_server(self.origin)])),
        ]
        return each_of(*(condition for is_set, condition in conditions if is_set))


def _server(url: str) -> str:
    """An origin's name, however its URL was typed."""
    try:
        return Endpoint.parse(url).server
    except ValueError:
        return url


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
    running: bool = False
    origins: list[str] = []  # at which it waits; empty text for one that needs no server
    reason: str = ""  # why it waits
    last_line: str = ""  # what the job that has failed it has last printed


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
            SELECT id, flow, dead, subject, record, step, attempts, error, failing_since, owner,
                   (SELECT min(due) FROM routes WHERE item = id AND owner IS NULL)
            FROM items WHERE {where} ORDER BY id LIMIT ?
        """

        def work(transaction: Transaction) -> list[ListedItem]:
            rows, origins = transaction.execute(sql, (*parameters, limit)), defaultdict[int, list[str]](list)
            routes_of = "SELECT DISTINCT item, origin FROM routes WHERE item IN ({})"
            for number, origin in for_all(transaction, routes_of, [row[0] for row in rows]):
                origins[number].append(origin)
            printed = f"SELECT item, task, last_line {_FAILED_JOBS} AND item IN ({{}})"
            lines = {
                (number, f"task {task}"): line
                for number, task, line in for_all(transaction, printed, [row[0] for row in rows if row[7]])
            }
            return [_listed(row, sorted(origins[row[0]]), lines.get((row[0], row[5]), "")) for row in rows]

        return await self._database.read(work)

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
        sql = f"SELECT id, flow FROM items WHERE {where} AND dead = ? AND id > ? ORDER BY id LIMIT {_AT_ONCE}"
        for dead in 0, 1:  # a flow's index is in order of id for each value
            last = 0
            while rows := await self._database.read(methodcaller("execute", sql, (*parameters, dead, last))):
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


def _listed(row: Row, origins: list[str], last_line: str) -> ListedItem:
    number, flow, dead, subject, record, step, attempts, error, failing_since, owner, next_try = row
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
        running=owner is not None,
        origins=origins,
        last_line=last_line,
        message=hide_secrets(message.body[:4096].decode(errors="backslashreplace")) if message else None,
    )
