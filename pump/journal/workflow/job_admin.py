"""The jobs, as an operator sees and steers them."""

from typing import Literal

import msgspec

from pump.journal.database import Database, Row, Transaction, for_all
from pump.journal.items.admin import ListedItem, Selection
from pump.journal.workflow.jobs import LOCK, JobState

_VIEW = (
    "id, task, flow, item, subject, state, owner, attempts, due, changed, outcome, error, output, started,"
    " last_line"
)


class JobView(msgspec.Struct, frozen=True):
    """A job, as an operator sees it. Its texts may come from a feed."""

    id: int
    task: str
    flow: str
    item: int
    subject: str  # its item's URL, or else its file or key
    state: Literal["waiting", "running", "held", "done", "dead", "dropped"]
    attempts: int  # failures so far
    due: float
    changed: float  # when it was made, started or ended
    outcome: str
    error: str
    output: str
    started: float | None = None  # when its last attempt began
    last_line: str = ""  # of the output, where the error alone does not tell the cause


class JobAdmin:
    """Lists, retries and drops jobs, for an operator."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def counts(self) -> dict[str, dict[str, int]]:
        """By task: how many jobs are `waiting`, `running` and `dead`."""
        sql = f"SELECT task, state, count(*), count(owner) FROM jobs WHERE {_UNFINISHED} GROUP BY task, state"
        counts: dict[str, dict[str, int]] = {}
        for task, state, total, running in await self._database.read(lambda t: t.execute(sql)):
            own = counts.setdefault(task, {"waiting": 0, "running": 0, "dead": 0})
            own |= (
                {"dead": total}
                if state == JobState.DEAD
                else {"waiting": total - running, "running": running}
            )
        return counts

    async def unfinished(self, limit: int) -> list[JobView]:
        """The running, then the dead, then the waiting."""
        return await self._view(f"{_UNFINISHED} ORDER BY owner IS NULL, state, id LIMIT ?", limit)

    async def latest(self, task: str | None, limit: int) -> list[JobView]:
        """The newest first, finished ones too."""
        narrowing, parameters = ("task = ?", [task]) if task else ("1 = 1", [])
        return await self._view(f"{narrowing} ORDER BY id DESC LIMIT ?", *parameters, limit)

    async def chain(self, root: int) -> list[JobView]:
        """The jobs of a run and of all that has followed it."""
        return await self._view("root = ? ORDER BY id", root)

    async def with_ids(self, ids: list[int]) -> list[JobView]:
        sql = f"SELECT {_VIEW} FROM jobs WHERE id IN ({{}}) ORDER BY id"
        return [_view(row) for row in await self._database.read(lambda t: for_all(t, sql, sorted(ids)))]

    async def _view(self, where: str, *parameters: object) -> list[JobView]:
        rows = await self._database.read(
            lambda t: t.execute(f"SELECT {_VIEW} FROM jobs WHERE {where}", parameters)
        )
        return [_view(row) for row in rows]

    # For `pump retry`. A job that has an item is steered through that item.

    async def find(self, selection: Selection, limit: int) -> list[ListedItem]:
        where, parameters = _selected(selection)
        return [_listed(job) for job in await self._view(f"{where} ORDER BY id LIMIT ?", *parameters, limit)]

    async def revive(self, selection: Selection, now: float) -> int:
        changes = "attempts = CASE state WHEN 'dead' THEN 0 ELSE attempts END, state = 'open', due = ?"
        return await self._update(selection, changes, now)

    async def drop(self, selection: Selection, now: float) -> int:
        """A running job loses its claim, and its pump ends it."""
        return await self._update(selection, "state = 'dropped', owner = NULL, changed = ?", now)

    async def _update(self, selection: Selection, changes: str, now: float) -> int:
        where, parameters = _selected(selection)

        def work(transaction: Transaction) -> int:
            ids = [
                number for (number,) in transaction.execute(f"SELECT id FROM jobs WHERE {where}", parameters)
            ]
            for_all(transaction, f"UPDATE jobs SET {changes} WHERE id IN ({{}})", ids, now)
            return len(ids)

        return await self._database.run(work, lock=LOCK)


_UNFINISHED = (
    "state IN ('open', 'dead') AND (item = 0 OR EXISTS (SELECT 1 FROM items WHERE items.id = jobs.item))"
)


def _selected(selection: Selection) -> tuple[str, list[object]]:
    where, parameters = selection.where(jobs=True)
    table = (
        "SELECT id, flow, task, task || ' ' || subject AS subject,"
        " task || ' ' || subject || ' ' || error AS error,"
        " CASE state WHEN 'dead' THEN 1 ELSE 0 END AS dead"
        " FROM jobs WHERE item = 0 AND state IN ('open', 'dead')"
    )
    return f"id IN (SELECT id FROM ({table}) AS listed WHERE {where})", parameters


def _view(row: Row) -> JobView:
    number, task, flow, item, subject, state, owner, *rest = row
    if state == JobState.OPEN:
        state = "waiting" if owner is None else "running"
    return JobView(number, task, flow, item, subject, state, *rest)


def _listed(job: JobView) -> ListedItem:
    return ListedItem(
        id=job.id,
        flow="",
        state="dead" if job.state == "dead" else "waiting",
        url=job.subject,
        path=None,
        step=f"task {job.task}",
        attempts=job.attempts,
        error=job.error,
        last_line=job.last_line,
        failing_since=job.changed if job.attempts else None,
        next_try=job.due if job.state == "waiting" else None,
    )
