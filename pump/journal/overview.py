"""Pages of jobs and sets for an operator, with trouble first and a count of all."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from pump.config.triggers import Key, describe
from pump.item import ADMIT, WorkItem
from pump.journal.database import Row, Transaction, for_all
from pump.journal.decoding import decode
from pump.journal.workflow import sets
from pump.journal.workflow.jobs import JobSpec
from pump.routing.versions import digest

if TYPE_CHECKING:
    from pump.config.outline import SetOutline
    from pump.config.sets import FileSet

ITEMS_SEARCHED = 2000  # of the dead, and of the waiting
_TROUBLE_FIRST = "CASE state WHEN 'expired' THEN 0 WHEN 'open' THEN 1 ELSE 2 END, opened DESC"

JobGroup = Literal["dead", "running", "waiting", "ended"]
_WANTED = "(item = 0 OR EXISTS (SELECT 1 FROM items WHERE items.id = jobs.item))"
_GROUPS: dict[JobGroup, str] = {
    "dead": f"state = 'dead' AND {_WANTED}",
    "running": "state = 'open' AND owner IS NOT NULL",
    "waiting": f"state IN ('open', 'held') AND owner IS NULL AND {_WANTED}",
    "ended": "state IN ('done', 'dropped')",
}
_JOB = "id, task, item, subject, record, state, owner, attempts, due, started, changed, error"


class JobRow(msgspec.Struct, frozen=True, kw_only=True):
    """A job, without its output."""

    id: int
    task: str
    item: int
    subject: str
    key: Key
    state: str
    attempts: int  # failures so far
    due: float
    started: float | None  # its last attempt
    changed: float
    duration: float | None  # of its last attempt, so far
    error: str


class JobRows(msgspec.Struct, frozen=True):
    """Some jobs, and how many there are in each group."""

    rows: list[JobRow]
    counts: dict[JobGroup, int]


def list_jobs(
    transaction: Transaction, task: str | None, group: JobGroup | None, limit: int, offset: int
) -> JobRows:
    """The dead, the running, the waiting and the ended, each with the newest first."""
    narrowing, parameters = ("AND task = ?", [task]) if task else ("", [])
    found = JobRows([], {})
    for name, condition in _GROUPS.items():
        rest = f"FROM jobs WHERE {condition} {narrowing}"
        [(found.counts[name],)] = transaction.execute(f"SELECT count(*) {rest}", parameters)
        if group in (None, name):
            sql = f"SELECT {_JOB} FROM jobs WHERE id IN (SELECT id {rest} ORDER BY id DESC LIMIT ? OFFSET ?)"
            rows = transaction.execute(
                f"{sql} ORDER BY id DESC", [*parameters, limit - len(found.rows), offset]
            )
            found.rows.extend(map(_job_row, rows))
            offset = max(0, offset - found.counts[name])
    return found


def find_jobs(transaction: Transaction, ids: Sequence[int], item: int) -> list[JobRow]:
    """The jobs with these ids, or else those of an item."""
    column, values = ("item", [item]) if item else ("id", ids)
    return list(
        map(_job_row, for_all(transaction, f"SELECT {_JOB} FROM jobs WHERE {column} IN ({{}})", values))
    )


def _job_row(row: Row) -> JobRow:
    number, task, item, subject, record, state, owner, attempts, due, started, changed, error = row
    if state == "open":
        state = "waiting" if owner is None else "running"
    end = time.time() if state == "running" else changed
    return JobRow(
        id=number,
        task=task,
        item=item,
        subject=subject,
        key=spec.key | spec.each if isinstance(spec := decode(JobSpec, record), JobSpec) else {},
        state=state,
        attempts=attempts,
        due=due,
        started=started,
        changed=changed,
        duration=max(0.0, end - started) if started and state in ("running", "done", "dead") else None,
        error=error,
    )


class SetRow(msgspec.Struct, frozen=True):
    """One key of a set, without its members."""

    name: str
    key: Key
    state: sets.SetState
    opened: float
    changed: float  # of a complete one: when it became so
    deadline: float | None
    have: int
    required: int

    @property
    def took(self) -> float:
        return max(0.0, self.changed - self.opened)


class SetRows(msgspec.Struct, frozen=True):
    """Some keys of sets, and how many there are in each state."""

    rows: list[SetRow] = []
    counts: dict[str, int] = {}


def list_sets(
    transaction: Transaction,
    specs: Mapping[str, FileSet | SetOutline],
    limit: int,
    offset: int = 0,
    *,
    state: sets.SetState | None = None,
) -> SetRows:
    """The expired, then the open, then the complete, each with the newest first."""
    if not specs:
        return SetRows()
    names = f"name IN ({','.join('?' * len(specs))})"
    counts = transaction.execute(f"SELECT state, count(*) FROM sets WHERE {names} GROUP BY state", [*specs])
    where = f"{names} AND state LIKE ? ORDER BY {_TROUBLE_FIRST} LIMIT ? OFFSET ?"
    rows = _set_rows(transaction, specs, where, [*specs, state or "%", limit, offset])
    return SetRows([row for row, _ in rows], dict(counts))


def find_set(transaction: Transaction, spec: FileSet, key: Key) -> tuple[SetRow, set[str]] | None:
    """One key of a set, and the members that it has."""
    rows = _set_rows(transaction, {spec.name: spec}, "id = ?", [digest(spec.name, describe(key))], True)
    return next(iter(rows), None)


def _set_rows(
    transaction: Transaction,
    specs: Mapping[str, FileSet | SetOutline],
    where: str,
    parameters: Sequence[object],
    with_members: bool = False,
) -> list[tuple[SetRow, set[str]]]:
    found = []
    sql = f"SELECT id, name, key, state, opened, changed, deadline FROM sets WHERE {where}"
    for number, name, record, state, opened, changed, deadline in transaction.execute(sql, parameters):
        required, members = specs[name].required, set[str]()
        if with_members or state != "complete":
            members = {
                m for (m,) in transaction.execute("SELECT name FROM members WHERE set_id = ?", [number])
            }
        have = len(required) if state == "complete" else len(members.intersection(required))
        key = key if isinstance(key := decode(Key, record), dict) else {}
        found.append((SetRow(name, key, state, opened, changed, deadline, have, len(required)), members))
    return found


class MemberItems(NamedTuple):
    """The unfinished item of each member that has one, and whether all of the flow's items were searched."""

    ids: dict[str, int]
    complete: bool


def member_items(transaction: Transaction, spec: FileSet, key: Key, flow: str) -> MemberItems:
    ids, complete = {}, True
    sql = (
        f"SELECT id, record FROM items WHERE flow = ? AND dead = ? AND step <> '{ADMIT}' ORDER BY id LIMIT ?"
    )
    for dead in (1, 0):
        rows = transaction.execute(sql, (flow, dead, ITEMS_SEARCHED))
        complete &= len(rows) < ITEMS_SEARCHED
        for number, record in rows:
            item = decode(WorkItem, record)
            if isinstance(item, WorkItem) and (found := sets.identify(spec, item)) and found[0] == key:
                ids[found[1]] = number
    return MemberItems(ids, complete)
