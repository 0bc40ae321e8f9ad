"""Durable runs of tasks. This is the one table of a job's transitions:

| from       | by                                  | to                          |
|------------|-------------------------------------|-----------------------------|
| (none)     | a start of its task                 | open                        |
| (none)     | a worker started by hand            | held: no pump will claim it |
| open       | claim                               | open, with an owner         |
| with owner | release, or owner gone              | open, as before             |
| with owner | a failure, with attempts left       | open, from `due`            |
| with owner | success, or the last failure        | done, or dead               |
| not open   | the end of a worker started by hand | done, or dead               |
| dead       | `retry now`, or its item's return   | open                        |
| dead       | a new job for the same work         | dropped                     |
| open, dead | `retry drop`, `task cancel`         | dropped; an item's, dead    |
| not done   | `task skip`                         | done                        |
| not open   | `task rerun` of one of a run's jobs | open                        |
"""

import os
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

import msgspec

from pump.config.triggers import Key, comparable, describe
from pump.errors import printable
from pump.events import Event, Kind
from pump.item import FileStat, WorkItem, pack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.decoding import Undecodable, decode
from pump.journal.ids import new_ids
from pump.routing.versions import digest

LOCK = "workflow"  # for every change to jobs, outcomes and sets: one may lead to any other

_JOB = "id, run, root, task, item, flow, subject, record, claim, attempts, due, started"


class JobState(StrEnum):
    """Where a job stands."""

    OPEN = "open"
    HELD = "held"
    DONE = "done"
    DEAD = "dead"
    DROPPED = "dropped"


class JobSpec(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a job is to do. The journal stores these by field name."""

    key: Key = {}
    each: Key = {}  # from `for_each`
    fields: Key = {}  # what else its trigger has told
    checklist: dict[str, Any] = {}  # the sections that its arguments name, as they were at its start
    base_path: str = ""
    paths: tuple[bytes, ...] = ()  # a name that a scan finds need not be text
    stamp: FileStat | None = None  # of the only file, before the first attempt
    scan: bool = False  # it only finds the files, and leaves jobs for them in its place
    again: bool = False  # the scan also takes files that are done
    alone: bool = False  # nothing follows it

    @property
    def files(self) -> list[str]:
        return [os.fsdecode(path) for path in self.paths]

    def identity(self, task: str) -> bytes:
        """A file's job is the same work on any date, and so is a scan's call of a plugin."""
        about = self.files[:1] or [describe(comparable(self.key))]
        return digest(task, describe(self.each), *map(ascii, about))


class Job(msgspec.Struct, frozen=True):
    """One durable run of a task, as the journal has it."""

    id: int
    run: int
    root: int
    task: str
    item: int
    flow: str
    subject: str
    order: JobSpec
    claim: int
    attempts: int
    due: float
    started: float | None = None  # its last attempt, before this claim
    damage: str = ""  # why its order cannot be read, if so: it then fails without being run

    def event(self, kind: Kind, detail: str = "", attempts: int = 0) -> Event:
        path = printable(self.order.files[0]) if len(self.order.paths) == 1 else ""
        return Event(kind, self.flow, self.subject, detail, self.item, path, self.task, attempts=attempts)


class JobResult(msgspec.Struct, frozen=True):
    """How one attempt ended."""

    outcome: str
    error: str = ""
    message: str = ""  # the type of a worker's last message
    output: str = ""
    payload: Any = None  # what a worker has for the checklist
    final: bool = False  # trying again cannot help
    last_line: str = ""  # of the output, where the error alone does not tell the cause


def add(
    transaction: Transaction,
    task: str,
    orders: Sequence[JobSpec],
    now: float,
    *,
    run: int,
    root: int,
    item: tuple[int, str, str] = (0, "", ""),
    state: JobState = JobState.OPEN,
) -> None:
    """`item` is the id, flow and subject of the item that waits for these jobs."""
    number, flow, subject = item
    identities = [order.identity(task) for order in orders]
    if not number and state is JobState.OPEN:
        sql = "UPDATE jobs SET state = 'dropped' WHERE state = 'dead' AND item = 0 AND identity IN ({})"
        for_all(transaction, sql, identities)
    rows = [
        (
            job,
            run,
            root,
            task,
            identity,
            number,
            flow,
            subject or _subject(order),
            pack(order),
            state.value,
            now,
            now,
        )
        for job, identity, order in zip(new_ids(transaction, len(orders)), identities, orders, strict=True)
    ]
    columns = "id, run, root, task, identity, item, flow, subject, record, state, due, changed"
    insert_all(transaction, f"INSERT INTO jobs ({columns}) VALUES {{}}", rows)


def _subject(order: JobSpec) -> str:
    about = order.files[0] if len(order.files) == 1 else describe(order.key)
    return printable(f"{about} {describe(order.each)}".strip())


def select(transaction: Transaction, where: str, *parameters: object) -> list[Job]:
    return [_job(row) for row in transaction.execute(f"SELECT {_JOB} FROM jobs WHERE {where}", parameters)]


def _job(row: Row) -> Job:
    number, run, root, task, item, flow, subject, record, claim, attempts, due, started = row
    order, damage = decode(JobSpec, record), ""
    if isinstance(order, Undecodable):
        order, damage = JobSpec(alone=True), str(order)
    return Job(number, run, root, task, item, flow, subject, order, claim, attempts, due, started, damage)


def find(transaction: Transaction, job: int) -> Job | None:
    return next(iter(select(transaction, "id = ?", job)), None)


def latest(transaction: Transaction, identity: bytes, states: Collection[JobState]) -> Job | None:
    """The newest job for this work that has no item, if it is in one of these states."""
    newest = "id = (SELECT max(id) FROM jobs WHERE identity = ? AND item = 0)"
    where = f"{newest} AND state IN ({','.join('?' * len(states))})"
    return next(iter(select(transaction, where, identity, *(state.value for state in states))), None)


def open_for_items(transaction: Transaction, task: str) -> list[Job]:
    """The task's jobs that some item waits for."""
    return select(transaction, "state = 'open' AND task = ? AND item > 0", task)


def count_failed(transaction: Transaction, since: float) -> int:
    """How many jobs with no item have failed since then, and are dead or wait for a retry."""
    sql = """SELECT count(*) FROM jobs
        WHERE item = 0 AND state IN ('open', 'dead') AND attempts > 0 AND changed >= ?"""
    return int(transaction.execute(sql, (since,))[0][0])


def any_open(transaction: Transaction, task: str | None = None) -> bool:
    """Whether a job waits or runs: any at all, or one of this task that no item waits for."""
    narrowing, parameters = ("AND task = ? AND item = 0", [task]) if task else ("", [])
    return bool(
        transaction.execute(f"SELECT 1 FROM jobs WHERE state = 'open' {narrowing} LIMIT 1", parameters)
    )


def is_chain_open(transaction: Transaction, root: int) -> bool:
    """Whether a job of this chain waits or runs."""
    return bool(transaction.execute("SELECT 1 FROM jobs WHERE root = ? AND state = 'open' LIMIT 1", (root,)))


def claims(transaction: Transaction) -> list[tuple[int, int, str]]:
    """The id, claim and task of each job that some pump is running."""
    return transaction.execute("SELECT id, claim, task FROM jobs WHERE owner IS NOT NULL")


def waiting(
    transaction: Transaction, task: str, now: float, limit: int, runs: Collection[int], root: int
) -> list[Job]:
    """The task's due jobs that have no item or are of these runs. If there is a `root`, only its chain's."""
    mine = f"(item = 0 OR run IN ({','.join(map(str, [0, *runs]))}))" + (
        f" AND root = {root}" if root else ""
    )
    where = f"state = 'open' AND task = ? AND owner IS NULL AND due <= ? AND {mine} ORDER BY due, id LIMIT ?"
    # A scan waits for the task's earlier jobs, or it would take their files too.
    earlier = (
        "SELECT 1 FROM jobs WHERE state = 'open' AND task = ? AND item = 0 AND run < ?"
        f" AND (owner IS NOT NULL OR {mine}) LIMIT 1"
    )
    first = select(transaction, where, task, now, limit)
    if any(job.order.scan for job in first):
        first = select(transaction, where, task, now, limit + _SCANS_AHEAD)
    return [job for job in first if not (job.order.scan and transaction.execute(earlier, (task, job.run)))][
        :limit
    ]


_SCANS_AHEAD = 20


def claim(transaction: Transaction, owner: str, jobs: Sequence[Job], now: float) -> list[Job]:
    sql = "UPDATE jobs SET owner = ?, claim = claim + 1, changed = ?, started = ? WHERE id IN ({})"
    for_all(transaction, sql, [job.id for job in jobs], owner, now, now)
    return [msgspec.structs.replace(job, claim=job.claim + 1) for job in jobs]


def keep_start(transaction: Transaction, job: Job) -> None:
    """The claim has found the last attempt still under way, so that one's start stands."""
    sql = "UPDATE jobs SET started = ? WHERE id = ? AND claim = ?"
    transaction.execute(sql, (job.started, job.id, job.claim))


def is_claimed(transaction: Transaction, job: Job) -> bool:
    """Whether the job is still this claimant's."""
    sql = "SELECT 1 FROM jobs WHERE id = ? AND claim = ? AND owner IS NOT NULL" + transaction.for_update
    return bool(transaction.execute(sql, (job.id, job.claim)))


def release(transaction: Transaction, owner: str, but: Sequence[int] = ()) -> None:
    """End an owner's claims, as a crash would."""
    kept = ",".join(map(str, [0, *but]))
    transaction.execute(f"UPDATE jobs SET owner = NULL WHERE owner = ? AND id NOT IN ({kept})", (owner,))


def end(
    transaction: Transaction, job: Job, state: JobState, result: JobResult, now: float, due: float
) -> None:
    transaction.execute(
        "UPDATE jobs SET owner = NULL, state = ?, attempts = attempts + ?, due = ?, changed = ?,"
        " outcome = ?, message = ?, error = ?, output = ?, last_line = ? WHERE id = ?",
        (
            *(state.value, int(state is not JobState.DONE), due, now),
            *(result.outcome, result.message, printable(result.error), result.output),
            *(printable(result.last_line), job.id),
        ),
    )


def keep_item(transaction: Transaction, item: WorkItem) -> None:
    """Save what a job has made of its item, in the commit that says that the job is done."""
    sql = "UPDATE items SET record = ? WHERE id = ? AND claim = ?"
    transaction.execute(sql, (pack(item), item.id, item.claim))


def results(transaction: Transaction, run: int) -> list[JobResult] | None:
    """The different ways in which a run's jobs have ended, or None unless they all have."""
    unended = "SELECT 1 FROM jobs WHERE run = ? AND state IN ('open', 'held', 'dropped') LIMIT 1"
    if transaction.execute(unended, (run,)):
        return None
    sql = "SELECT outcome, min(error), message FROM jobs WHERE run = ? GROUP BY outcome, message"
    return [JobResult(*row) for row in transaction.execute(sql, (run,))]


def resume(transaction: Transaction, item: int, task: str, now: float) -> int | None:
    """The run that an item has had of a task, if any. Its dead jobs get their attempts anew."""
    revive = "UPDATE jobs SET state = 'open', attempts = 0, due = ?"
    transaction.execute(f"{revive} WHERE item = ? AND task = ? AND state = 'dead'", (now, item, task))
    rows = transaction.execute("SELECT run FROM jobs WHERE item = ? AND task = ? LIMIT 1", (item, task))
    return int(rows[0][0]) if rows else None


def prune(transaction: Transaction, before: float, items_before: float, limit: int) -> int:
    """Delete finished jobs that nothing waits for. Dead ones stay until they are dealt with."""
    sql = "SELECT id FROM jobs AS aged WHERE owner IS NULL AND state IN ({}) AND changed < ? AND {} LIMIT ?"
    gone = "item > 0 AND NOT EXISTS (SELECT 1 FROM items WHERE items.id = aged.item)"
    over = "item = 0 AND NOT EXISTS (SELECT 1 FROM jobs WHERE run = aged.run AND state IN ('open', 'dead'))"
    rows = transaction.execute(sql.format("'open', 'done', 'dead'", gone), (items_before, limit))
    rows += transaction.execute(sql.format("'held', 'done', 'dropped'", over), (before, limit))
    for_all(transaction, "DELETE FROM jobs WHERE id IN ({})", [number for (number,) in rows])
    return len(rows)
