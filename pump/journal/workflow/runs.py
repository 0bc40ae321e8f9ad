"""A task's runs by key, for an operator who looks at them or steers them."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pump.config.triggers import Key, agree, comparable, describe
from pump.journal import kv
from pump.journal.database import Transaction, for_all
from pump.journal.decoding import Undecodable, decode
from pump.journal.workflow.jobs import JobSpec, JobState

SKIPPED = "skipped by an operator"  # the `error` of a job that is done without having succeeded
CANCELLED = "cancelled by an operator"
_PAUSED = "paused tasks"


class RunJob(NamedTuple):
    """One job of a run, without its output."""

    id: int
    run: int
    root: int
    item: int
    state: JobState
    running: bool
    changed: float
    outcome: str
    error: str
    last_line: str
    order: JobSpec


def jobs_of(transaction: Transaction, task: str, key: Key, states: Iterable[JobState]) -> list[RunJob]:
    """The task's jobs whose keys agree with this one, in the order of their runs."""
    columns = "id, run, root, item, state, owner, changed, outcome, error, last_line, record"
    listed = ",".join(f"'{state}'" for state in states)
    sql = f"SELECT {columns} FROM jobs WHERE state IN ({listed}) AND task = ? ORDER BY run, id"
    rows = transaction.execute(sql, (task,))
    return [
        RunJob(number, run, root, item, JobState(state), bool(owner), changed, outcome, error, line, order)
        for number, run, root, item, state, owner, changed, outcome, error, line, record in rows
        if not isinstance(order := decode(JobSpec, record), Undecodable) and agree(key, order.key)
    ]


def latest(transaction: Transaction, task: str, key: Key) -> list[list[RunJob]]:
    """The jobs of the task's last run for each key that agrees with this one, the oldest run first."""
    found: dict[str, list[RunJob]] = {}
    for row in jobs_of(transaction, task, key, JobState):
        name = describe(comparable(row.order.key)) or f"item {row.item}"
        if name in found and found[name][0].run != row.run:
            del found[name]
        found.setdefault(name, []).append(row)
    return list(found.values())


def last_run(transaction: Transaction, identities: Sequence[bytes]) -> int | None:
    """The last run that has a job for any of this work."""
    rows = for_all(transaction, "SELECT max(run) FROM jobs WHERE item = 0 AND identity IN ({})", identities)
    return max((run for (run,) in rows if run), default=None)


def overrule(
    transaction: Transaction,
    jobs: Sequence[int],
    state: JobState,
    now: float,
    *,
    outcome: str = "",
    message: str = "",
    error: str = "",
) -> None:
    """Give jobs the state that an operator chose. A running one loses its claim, and its pump ends it."""
    changes = (
        "owner = NULL, state = ?, changed = ?, due = ?, outcome = ?, message = ?, error = ?, last_line = ''"
    )
    sql = f"UPDATE jobs SET {changes} WHERE id IN ({{}})"
    for_all(transaction, sql, jobs, state.value, now, now, outcome, message, error)


def reopen(transaction: Transaction, jobs: Sequence[int], root: int, now: float) -> None:
    """Have jobs done anew, with all their attempts, as the start of another chain."""
    overrule(transaction, jobs, JobState.OPEN, now)
    for_all(transaction, "UPDATE jobs SET attempts = 0, output = '', root = ? WHERE id IN ({})", jobs, root)


def paused(transaction: Transaction) -> set[str]:
    return set(kv.get_all(transaction, _PAUSED))


def set_paused(transaction: Transaction, tasks: Collection[str], to: bool) -> list[str]:
    """Return the tasks for which that is a change."""
    before = paused(transaction)
    kv.put(transaction, _PAUSED, dict.fromkeys(tasks, b"" if to else None))
    return [task for task in tasks if (task in before) != to]
