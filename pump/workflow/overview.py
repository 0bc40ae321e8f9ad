"""How each set and task stands for a key, and what it waits for. Nothing here changes the journal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from pump.config.nowcast import DECIDER
from pump.config.sets import FileSet
from pump.config.tasks import Task
from pump.config.triggers import Key, agree, comparable, describe
from pump.config.workflow import flows_of
from pump.journal import cursors
from pump.journal.database import Transaction
from pump.journal.workflow import deadlines, outcomes, runs, sets
from pump.journal.workflow.jobs import JobState
from pump.journal.workflow.runs import RunJob
from pump.workflow.graph import TaskGraph, is_trouble, join_cursor

StepState = Literal[
    "waiting",  # it has not been started
    "queued",
    "running",
    "paused",
    "held",  # some of its jobs were started by hand, and the others wait for that too
    "done",
    "skipped",
    "failed",
    "cancelled",
    "not needed",  # `when` leaves the key out, or it follows only a failure
    "inactive",
    "open",  # this and the next two are a set's
    "complete",
    "expired",
]
UNDER_WAY = ("queued", "running", "paused")
# A run is in the first of these that any of its jobs is in.
_PRECEDENCE: tuple[StepState, ...] = ("running", "queued", "failed", "cancelled", "held", "done", "skipped")


class StepView(msgspec.Struct, frozen=True, kw_only=True):
    """One set or task for one key, as an operator sees it. Its texts may come from a feed."""

    name: str
    kind: Literal["task", "set"]
    key: Key  # as much of it as is known
    state: StepState
    time: float | None = None  # since when it has been in that state
    detail: str = ""  # what it waits for, or its error, in words
    last_line: str = ""  # what the job with that error has last printed
    waits_for: list[str] = []  # entries of `after` and `after_any`
    deadline: float | None = None
    late: bool = False
    jobs: list[int] = []  # of its last run


def latest_dates(transaction: Transaction, chain: TaskGraph, key: Key) -> list[str]:
    """The dates that have a set, a job or a missed deadline that agrees with the key, the earliest first."""
    keys = [each.key for name in chain.settings.sets for each in sets.agreeing(transaction, name, key)]
    keys += [rows[0].order.key for name in chain.active for rows in runs.latest(transaction, name, key)]
    keys += [each.key for each in deadlines.find(transaction, "late", chain.timed) if agree(key, each.key)]
    return sorted({comparable(each)["date"] for each in keys if "date" in each})


def steps(transaction: Transaction, chain: TaskGraph, key: Key, names: Sequence[str]) -> list[StepView]:
    """These sets and tasks, for each key of theirs that agrees with this one and is known to be coming."""
    return _Overview(transaction, chain, key).steps(names)


def summed_up(chain: TaskGraph, key: Key, found: Sequence[StepView]) -> list[StepView]:
    """A flow's task has a step for each file. Make one of all those with the same time, within this key."""
    per_file = {task.name for task in chain.settings.task if flows_of(task, chain.settings.flow)}
    groups: dict[tuple[str, str], tuple[Key, list[StepView]]] = {}
    for step in found:
        shown = {f: v for f, v in step.key.items() if step.name not in per_file or f in (*key, "date", "run")}
        groups.setdefault((step.name, _name(shown)), (shown, []))[1].append(step)
    return [_sum(shown, group) if len(group) > 1 else group[0] for shown, group in groups.values()]


def _sum(key: Key, group: Sequence[StepView]) -> StepView:
    order = ("failed", "running", "queued", "paused")
    worst = min(group, key=lambda step: order.index(step.state) if step.state in order else len(order))
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(s.state for s in group).items())
    return replace(
        worst,
        key=key,
        time=max(filter(None, (step.time for step in group)), default=None),
        detail=f"{counts}; {describe(worst.key)} {worst.detail}" if worst.detail else counts,
        jobs=[job for step in group for job in step.jobs],
    )


class _Overview:
    """One look at the journal, for one key or a part of one."""

    def __init__(self, transaction: Transaction, chain: TaskGraph, key: Key) -> None:
        self._transaction = transaction
        self._chain = chain
        self._key = key
        self._paused = runs.paused(transaction)
        self._late = deadlines.find(transaction, "late", chain.timed)
        self._of = cache(self._look_at)
        self._has_needless = cache(lambda name: any(step.state == "not needed" for step in self._of(name)))
        self._outcomes = cache(self._read_outcomes)

    def steps(self, names: Sequence[str]) -> list[StepView]:
        return [step for name in names for step in self._of(name)]

    def _own(self, name: str, key: Key) -> Key:
        return {field: key[field] for field in self._chain.keys[name] if field in key}

    def _look_at(self, name: str) -> list[StepView]:
        spec = self._chain.settings.find_step(name)
        return self._set(spec) if isinstance(spec, FileSet) else self._task(spec)

    def _set(self, spec: FileSet) -> list[StepView]:
        key, found = self._own(spec.name, self._key), []
        for each in sets.agreeing(self._transaction, spec.name, key):
            have = len(spec.required) - len(sets.missing(self._transaction, spec, each))
            skipped = each.state == "complete" and have < len(spec.required)
            found.append(
                StepView(
                    name=spec.name,
                    kind="set",
                    key=each.key,
                    state="skipped" if skipped else each.state,
                    time=each.changed,
                    detail=f"{have:,} of {len(spec.required):,} members",
                    deadline=each.deadline,
                )
            )
        return found or [
            StepView(name=spec.name, kind="set", key=key, state="waiting", detail="no member yet")
        ]

    def _task(self, task: Task) -> list[StepView]:
        found = {}
        for rows in runs.latest(self._transaction, task.name, self._key):
            key = rows[0].order.key
            rerun = -(cursors.position(self._transaction, join_cursor(task.name, key)) or 0)
            step = self._run(task, rows) if rows[0].run > rerun else self._unstarted(task, key)
            found[_name(key) or str(rows[0].run)] = step
        for key in self._coming(task):
            # A part of a key gets a line only while no whole one stands for it.
            whole = len(key) == len(self._chain.keys[task.name]) and bool(key)
            if _name(key) not in found and (whole or not any(agree(key, s.key) for s in found.values())):
                found[_name(key)] = self._unstarted(task, key)
        return [self._with_deadline(task, found[name]) for name in sorted(found)]

    def _coming(self, task: Task) -> Iterator[Key]:
        keys = [step.key for source, _ in task.inputs for step in self._of(source)]
        keys += [each.key for each in self._late if each.task == task.name and agree(self._key, each.key)]
        for key in sorted([*keys, {}], key=len, reverse=True):
            yield from self._chain.keys_of_runs(task, self._own(task.name, self._key | key))

    def _with_deadline(self, task: Task, step: StepView) -> StepView:
        if step.state == "not needed" or not (deadline := self._chain.deadline(task, step.key)):
            return step
        late = any(each.task == task.name and agree(each.key, step.key) for each in self._late)
        return replace(step, deadline=deadline.due, late=late)

    def _run(self, task: Task, rows: Sequence[RunJob]) -> StepView:
        states = Counter(map(_state, rows))
        state = next(each for each in _PRECEDENCE if states[each])
        counts = ", ".join(f"{count:,} {each}" for each, count in states.items()) if len(rows) > 1 else ""
        failed = next((row for row in rows if row.error and _state(row) in ("failed", "queued")), None)
        error = f"{describe(failed.order.each)} {failed.error}".strip() if failed else ""
        return StepView(
            name=task.name,
            kind="task",
            key=rows[0].order.key,
            state="paused" if state == "queued" and task.name in self._paused else state,
            time=max(row.changed for row in rows),
            detail="; ".join(filter(None, (counts, error))),
            last_line=failed.last_line if failed else "",
            jobs=[row.id for row in rows],
        )

    def _unstarted(self, task: Task, key: Key) -> StepView:
        step = StepView(name=task.name, kind="task", key=key, state="waiting")
        if not task.active:
            return replace(step, state="inactive")
        if not task.admits(key):
            only = " ".join(f"{name}={','.join(values)}" for name, values in task.when.items())
            return replace(step, state="not needed", detail=f"only for {only}")
        lacking = [entry for entry in task.all_of if not self._has(entry, key)]
        either = [] if any(self._has(entry, key) for entry in task.any_of) else list(task.any_of)
        words = [*map(":".join, lacking), *([" or ".join(map(":".join, either))] if either else [])]
        step = replace(step, waits_for=[":".join(entry) for entry in (*lacking, *either)])
        if any(self._is_unlikely(e, key) for e in lacking) or (
            either and all(self._is_unlikely(e, key) for e in either)
        ):
            return replace(step, state="not needed", detail=f"only after {', '.join(words)}")
        if words:
            return replace(step, detail=f"for {', '.join(words)}")
        if task.schedule:
            return replace(step, detail=f'for its schedule, "{task.schedule}"')
        settings = self._chain.settings
        if flows_of(task, settings.flow):
            return replace(step, detail="for a file")
        if settings.system and task.name in (*settings.system.workers, DECIDER):
            return replace(step, detail="for a message" if task.name == DECIDER else "to be launched")
        return replace(step, detail="to be started by hand")

    def _is_unlikely(self, entry: tuple[str, str], key: Key) -> bool:
        """Whether an outcome does not come for this key when all goes well."""
        source, name = entry
        if is_trouble(name) or not self._has_needless(source):
            return is_trouble(name)
        return {step.state for step in self._of(source) if agree(key, step.key)} == {"not needed"}

    def _read_outcomes(self, entry: tuple[str, str], fields: tuple[str, ...]) -> set[str]:
        known = (each for each, _ in outcomes.every(self._transaction, entry[0]) if each.name == entry[1])
        return {_name({field: each.key.get(field, "") for field in fields}) for each in known}

    def _has(self, entry: tuple[str, str], key: Key) -> bool:
        shared = self._own(entry[0], key)
        return _name(shared) in self._outcomes(entry, tuple(shared))


def _name(key: Key) -> str:
    return describe(comparable(key))


def _state(row: RunJob) -> StepState:
    match row.state:
        case JobState.OPEN:
            return "running" if row.running else "queued"
        case JobState.DONE:
            return "skipped" if row.error == runs.SKIPPED else "done"
        case JobState.DEAD:
            return "failed"
        case JobState.DROPPED:
            return "cancelled"
    return "held"
