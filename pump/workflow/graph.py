"""What leads to what. Each method is part of one transaction, so nothing fires twice or not at all."""

import logging
import re
import time
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from pump.config.dates import moment_of
from pump.config.sets import FileSet
from pump.config.settings import Settings
from pump.config.tasks import CRASH, ENDED, FAILURE, LATE, SUCCESS, TASK_OUTCOMES, Task
from pump.config.triggers import Key, combinations, comparable, describe
from pump.config.triggers import agree as agree
from pump.config.workflow import base_path_of
from pump.errors import SettingsError
from pump.events import Event, Kind
from pump.journal import cursors
from pump.journal.database import Database, Transaction, Work
from pump.journal.decoding import Undecodable
from pump.journal.ids import new_ids
from pump.journal.workflow import checklist, deadlines, jobs, outcomes
from pump.journal.workflow.deadlines import Deadline
from pump.journal.workflow.jobs import Job, JobResult, JobSpec, JobState
from pump.journal.workflow.outcomes import Outcome
from pump.notify.notifier import NoticeWriter
from pump.retry import backoff
from pump.workflow.workers.channel import CLEAR_CHECKLIST, NEED
from pump.workflow.workers.config import read_config

T = TypeVar("T")

SKIPPED = "skipped"  # recorded like an outcome, so that nothing starts the task for that key

_SECTION = re.compile(r"\{checklist\[([^]]+)\]")

logger = logging.getLogger("pump")


def values_of_for_each(settings: Settings) -> dict[str, list[Key]]:
    """By task. Raise SettingsError if a list in `config` is not there."""
    config, found = settings.config, {}
    if isinstance(config, Path):
        config = read_config(config) if any(task.reads_config for task in settings.task) else {}
    for task in settings.task:
        try:
            found[task.name] = task.fan_out(settings.vars, config)
        except ValueError as error:
            raise SettingsError(f'task "{task.name}": for_each: {error}') from None
    return found


def join_cursor(task: str, key: Key) -> str:
    """Holds the serial number of the outcome that last started the task for this key.

    After a rerun of what leads to the task, it holds minus the rerun's id: any outcome is later than that.
    """
    return f"join {task} {describe(comparable(key))}"


def is_trouble(outcome: str) -> bool:
    """Whether an outcome comes only when something has gone wrong."""
    return outcome.partition(" ")[0] in (FAILURE, CRASH, LATE, "expired")


class TaskGraph:
    """The tasks of one version of the settings."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.notices = NoticeWriter(settings)
        self.keys = settings.keys(settings.flow)
        self.active = {task.name: task for task in settings.task if task.active}
        values = values_of_for_each(settings)
        # What `for_each` makes: the jobs of one run, or with `separate` the runs of one start.
        self.fan_outs: dict[str, list[Key]] = {
            task.name: [{}] if task.separate else values[task.name] for task in settings.task
        }
        self.branches: dict[str, list[Key]] = {
            task.name: values[task.name] if task.separate else [{}] for task in settings.task
        }
        self.timed = [name for name, task in self.active.items() if task.deadline]
        self._before_deadlines = {each for name in self.timed for each in (name, *settings.upstream(name))}
        self._followers: dict[tuple[str, str], list[Task]] = {}
        for task in self.active.values():
            for entry in set(task.inputs):
                self._followers.setdefault(entry, []).append(task)
        self.followed = {source for source, _ in self._followers}

    def commit(self, work: Work[T]) -> Awaitable[T]:
        return self.database.run(work, lock=jobs.LOCK)

    def order(self, task: Task, key: Key, paths: Sequence[bytes] = ()) -> JobSpec:
        """For a start that has no item."""
        base_path = base_path_of(task, self.settings.flow)
        return JobSpec(key=key, base_path=base_path, paths=tuple(paths), scan=bool(task.match and not paths))

    def key_at(self, spec: Task | FileSet, moment: float) -> Key:
        """The key of a scheduled time, before `separate` adds to it."""
        own = spec.for_each if isinstance(spec, Task) and spec.separate else ()
        return spec.key_at(moment, [field for field in self.keys[spec.name] if field not in own])

    def keys_of_runs(self, task: Task, key: Key) -> list[Key]:
        """One key, or with `separate` one for each value that it leaves open."""
        return [key | branch for branch in self.branches[task.name] if agree(key, branch)]

    def trigger(self, transaction: Transaction, task: Task, order: JobSpec, root: int = 0) -> None:
        """Start a task whose time or turn has come, unless `when` or an operator's skip says otherwise."""
        for key in filter(task.admits, self.keys_of_runs(task, order.key)):
            if not outcomes.has(transaction, task.name, SKIPPED, key):
                self.start(transaction, task, replace(order, key=key), root=root)

    def start(
        self,
        transaction: Transaction,
        task: Task,
        order: JobSpec,
        *,
        root: int = 0,
        item: tuple[int, str, str] = (0, "", ""),
        state: JobState = JobState.OPEN,
    ) -> int:
        """Make the jobs of a new run, and return its id."""
        [run] = new_ids(transaction, 1)
        if task.name in self.followed and state is JobState.OPEN and not order.alone:
            outcomes.retract(transaction, task.name, order.key, run)
        if state is JobState.OPEN and not order.alone:
            self.expect(transaction, task.name, order.key)
        if names := {name for template in task.templates() for name in _SECTION.findall(template.text)}:
            sections = {name: checklist.section(transaction, name, order.key) for name in names}
            order = replace(order, checklist={n: each for n, each in sections.items() if each is not None})
        orders = [order] if order.scan else [replace(order, each=each) for each in self.fan_outs[task.name]]
        jobs.add(
            transaction, task.name, orders, time.time(), run=run, root=root or run, item=item, state=state
        )
        return run

    def finish(
        self, transaction: Transaction, task: Task, job: Job, result: JobResult, *, notify: bool = True
    ) -> Event:
        """Record how an attempt has ended, file its notices, and start whatever that lets start."""
        now, failures = time.time(), job.attempts + 1
        if result.outcome == SUCCESS:
            state, event = JobState.DONE, job.event(Kind.JOB_DONE, result.message, job.attempts)
            self._report(transaction, task.checklist_key or task.name, job.order.key, result.payload)
        elif result.final or failures >= task.most_attempts:
            state, event = JobState.DEAD, job.event(Kind.JOB_DEAD, result.error, failures)
        else:
            state, event = JobState.OPEN, job.event(Kind.JOB_RETRY, result.error, failures)
        event = replace(event, last_line=result.last_line)
        jobs.end(transaction, job, state, result, now, due=now + backoff(failures))
        if notify:
            self.notices.add(transaction, event)
        self.conclude(transaction, task, job.order, job.run, job.root)
        return event

    def conclude(self, transaction: Transaction, task: Task, order: JobSpec, run: int, root: int) -> None:
        """If all of a run's jobs have ended, start what follows its outcome."""
        followed = self._is_followed(task.name, order)
        if not ((followed or task.deadline) and (results := jobs.results(transaction, run))):
            return
        names = verdict(results)
        if names[0] == SUCCESS and (deadline := self.deadline(task, order.key)):
            deadlines.put(transaction, deadline, "closed")
        if followed:
            # A run has ended only once, though a dead job of it succeeds later.
            outcomes.retract(transaction, task.name, order.key, run, [*TASK_OUTCOMES, *names])
            for name in (*names, ENDED):
                self.announce(transaction, Outcome(task.name, name, order.key, run=run), root)

    def deadline(self, task: Task, key: Key) -> Deadline | None:
        """None if the task has none, or the key is not a whole one with a date."""
        if task.deadline and key.keys() == set(self.keys[task.name]) and (moment := moment_of(key)):
            key = {field: key[field] for field in self.keys[task.name]}
            return Deadline(task.name, key, moment.replace(tzinfo=task.timezone).timestamp() + task.deadline)
        return None

    def expect(self, transaction: Transaction, name: str, key: Key) -> None:
        """Open the deadlines of what a task or set leads to for this key, if they are recent or to come."""
        for deadline in self.deadlines_after(name, key):
            if deadline.due > time.time() - min(
                self.active[deadline.task].catch_up, self.settings.remember_runs
            ):
                deadlines.add(transaction, deadline)

    def deadlines_after(self, name: str, key: Key) -> Iterator[Deadline]:
        """Those of a task and of all that follows a task or set when all goes well."""
        if name not in self._before_deadlines:
            return
        reached: dict[str, list[Key]] = {} if name in self.settings.tasks else {name: [key]}
        for task in filter(None, map(self.active.get, (name, *self.settings.downstream(name)))):
            given = [
                each for s, outcome in task.inputs if not is_trouble(outcome) for each in reached.get(s, ())
            ]
            keys = (
                chosen | {field: each[field] for field in self.keys[task.name] if field in each}
                for each in ([key] if task.name == name else given)
                for chosen in combinations(task.when)
            )
            runs = (each for key in keys for each in self.keys_of_runs(task, key) if task.admits(each))
            reached[task.name] = list({describe(comparable(each)): each for each in runs}.values())
            yield from filter(None, (self.deadline(task, each) for each in reached[task.name]))

    def _report(self, transaction: Transaction, section: str, key: Key, payload: Any) -> None:
        checklist.merge(transaction, section, payload)
        checklist.merge_for_key(transaction, section, key, payload, time.time() + self.settings.remember_runs)

    def tell(
        self, transaction: Transaction, job: Job | None, section: str, message: str, payload: Any
    ) -> Any:
        """Take a message from a worker that is still at work, and return the answer."""
        key = job.order.key if job else {}
        if message == NEED:
            return checklist.section(transaction, str(payload), key)
        if message == CLEAR_CHECKLIST:
            return checklist.clear(transaction)
        self._report(transaction, section, key, payload)
        if job and self._is_followed(job.task, job.order):
            self.announce(transaction, Outcome(job.task, message, job.order.key, run=job.run), job.root)
        return None

    def _is_followed(self, task: str, order: JobSpec) -> bool:
        return task in self.followed and order.key.keys() >= set(self.keys[task]) and not order.alone

    def announce(self, transaction: Transaction, outcome: Outcome, root: int = 0) -> None:
        followers, now = self._followers.get((outcome.source, outcome.name)), time.time()
        if not followers or (serial := outcomes.record(transaction, outcome, now)) is None:
            return
        for task in followers:
            for joined, oldest in self._join(transaction, task, outcome, serial):
                shared = {
                    field: value for field, value in joined.key.items() if field in self.keys[task.name]
                }
                for key in self.keys_of_runs(task, shared):
                    if self._is_new(transaction, task, key, outcome, oldest):
                        until = now + self.settings.remember_runs
                        cursors.move(transaction, join_cursor(task.name, key), serial, until)
                        order = replace(self.order(task, key), fields=joined.fields)
                        self.trigger(transaction, task, order, root)

    def _is_new(self, transaction: Transaction, task: Task, key: Key, new: Outcome, oldest: int) -> bool:
        """A join fires again for its key only when all that it waits for has happened anew.

        The rest of an `after_any` is not news while the outcome that was first still stands.
        """
        if (last := cursors.position(transaction, join_cursor(task.name, key)) or 0) <= 0:
            return True
        rest = (each for entry in task.any_of for _, each in self._known(transaction, entry, key))
        first_stands = not task.all_of and any(serial == last for serial in rest)
        return oldest > last and not first_stands

    def _join(
        self, transaction: Transaction, task: Task, new: Outcome, serial: int
    ) -> Iterator[tuple[Outcome, int]]:
        """Each way in which a new outcome completes what a task waits for, with its oldest serial number."""
        own = (new.source, new.name)
        for either in [[]] if own in task.any_of or not task.any_of else [[each] for each in task.any_of]:
            ways, left = [(new, serial)], [entry for entry in (*task.all_of, *either) if entry != own]
            while left and ways:
                # The one that shares most of the key has the fewest outcomes that fit.
                entry = max(left, key=lambda each: len(ways[0][0].key.keys() & self.keys[each[0]]))
                left.remove(entry)
                ways = [
                    (
                        replace(way, key=other.key | way.key, fields=other.fields | way.fields),
                        min(oldest, its),
                    )
                    for way, oldest in ways
                    for other, its in self._known(transaction, entry, way.key)
                ]
            yield from ways

    def _known(self, transaction: Transaction, entry: tuple[str, str], key: Key) -> list[tuple[Outcome, int]]:
        """The recorded outcomes that agree with a key, with their serial numbers. Damage raises an alarm."""
        source, name = entry

        def on_damage(damage: Undecodable) -> None:
            detail = (
                f'an outcome "{source}:{name}" is lost: {damage}. '
                "Start the tasks that waited for it with `pump task run`"
            )
            logger.error(detail)
            self.notices.add(transaction, Event(Kind.ALARM, subject="outcomes", detail=detail))

        shared = {field: key[field] for field in self.keys[source] if field in key}
        return outcomes.find(transaction, source, name, shared, on_damage)


def verdict(results: Sequence[JobResult]) -> list[str]:
    """A run's outcome, which is that of its worst job, and the message types that go with it."""
    ways = {result.outcome for result in results}
    worst = next(outcome for outcome in (CRASH, FAILURE, SUCCESS) if outcome in ways)
    messages = sorted({result.message for result in results if result.outcome == worst and result.message})
    return [worst, *messages]
