"""What leads to what. Each method is part of one transaction, so nothing fires twice or not at all."""

import logging
import time
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from pump.config.settings import Settings
from pump.config.tasks import CRASH, FAILURE, SUCCESS, TASK_OUTCOMES, Task
from pump.config.triggers import Key, comparable, describe
from pump.config.workflow import base_path_of
from pump.events import Event, Kind
from pump.journal import cursors
from pump.journal.database import Database, Transaction, Work
from pump.journal.decoding import Undecodable
from pump.journal.ids import new_ids
from pump.journal.workflow import checklist, jobs, outcomes
from pump.journal.workflow.jobs import Job, JobResult, JobSpec, JobState
from pump.journal.workflow.outcomes import Outcome
from pump.notify.notifier import NoticeWriter
from pump.retry import backoff
from pump.workflow.workers.channel import CLEAR_CHECKLIST, NEED

T = TypeVar("T")

logger = logging.getLogger("pump")


class TaskGraph:
    """The tasks of one version of the settings."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.notices = NoticeWriter(settings)
        self.keys = settings.keys(settings.flow)
        self.active = {task.name: task for task in settings.task if task.active}
        self.fan_outs = {task.name: task.fan_out(settings.vars) for task in settings.task}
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
            checklist.merge(transaction, task.checklist_key or task.name, result.payload)
        elif result.final or failures >= task.most_attempts:
            state, event = JobState.DEAD, job.event(Kind.JOB_DEAD, result.error, failures)
        else:
            state, event = JobState.OPEN, job.event(Kind.JOB_RETRY, result.error, failures)
        jobs.end(transaction, job, state, result, now, due=now + backoff(failures))
        if notify:
            self.notices.add(transaction, event)
        if self._is_followed(job) and (results := jobs.results(transaction, job.run)):
            names = verdict(results)
            outcomes.retract(transaction, task.name, job.order.key, job.run, [*TASK_OUTCOMES, *names])
            for name in names:
                self.announce(transaction, Outcome(task.name, name, job.order.key, run=job.run), job.root)
        return event

    def tell(
        self, transaction: Transaction, job: Job | None, section: str, message: str, payload: Any
    ) -> Any:
        """Take a message from a worker that is still at work, and return the answer."""
        if message == NEED:
            return checklist.section(transaction, str(payload))
        if message == CLEAR_CHECKLIST:
            return checklist.clear(transaction)
        checklist.merge(transaction, section, payload)
        if job and self._is_followed(job):
            self.announce(transaction, Outcome(job.task, message, job.order.key, run=job.run), job.root)
        return None

    def _is_followed(self, job: Job) -> bool:
        keyed = job.task in self.followed and job.order.key.keys() >= set(self.keys[job.task])
        return keyed and not job.order.alone

    def announce(self, transaction: Transaction, outcome: Outcome, root: int = 0) -> None:
        followers, now = self._followers.get((outcome.source, outcome.name)), time.time()
        if not followers or (serial := outcomes.record(transaction, outcome, now)) is None:
            return
        for task in followers:
            for joined, oldest in self._join(transaction, task, outcome, serial):
                # A join fires again for its key only when all that it waits for has happened anew.
                cursor = f"join {task.name} {describe(comparable(joined.key))}"
                if oldest > (cursors.position(transaction, cursor) or 0):
                    cursors.move(transaction, cursor, serial, now + self.settings.remember_runs)
                    order = replace(self.order(task, joined.key), fields=joined.fields)
                    self.start(transaction, task, order, root=root)

    def _join(
        self, transaction: Transaction, task: Task, new: Outcome, serial: int
    ) -> list[tuple[Outcome, int]]:
        """Each way in which a new outcome completes a task's `after`, with the oldest serial number in it."""
        ways = [(new, serial)]
        for entry in dict.fromkeys(task.inputs):
            if entry != (new.source, new.name):
                known = self._known(transaction, *entry)
                ways = [
                    (
                        replace(way, key=other.key | way.key, fields=other.fields | way.fields),
                        min(oldest, its),
                    )
                    for way, oldest in ways
                    for other, its in known
                    if agree(way.key, other.key)
                ]
        return ways

    def _known(self, transaction: Transaction, source: str, name: str) -> list[tuple[Outcome, int]]:
        """The recorded outcomes of this name, with their serial numbers. A damaged one raises an alarm."""
        known = []
        for outcome, serial in outcomes.find(transaction, source, name):
            if isinstance(outcome, Undecodable):
                detail = (
                    f'an outcome "{source}:{name}" is lost: {outcome}. '
                    "Start the tasks that waited for it with `pump task run`"
                )
                logger.error(detail)
                self.notices.add(transaction, Event(Kind.ALARM, subject="outcomes", detail=detail))
            else:
                known.append((outcome, serial))
        return known


def verdict(results: Sequence[JobResult]) -> list[str]:
    """A run's outcome, which is that of its worst job, and the message types that go with it."""
    ways = {result.outcome for result in results}
    worst = next(outcome for outcome in (CRASH, FAILURE, SUCCESS) if outcome in ways)
    messages = sorted({result.message for result in results if result.outcome == worst and result.message})
    return [worst, *messages]


def agree(one: Key, other: Key) -> bool:
    """Whether two keys are alike in the fields that they share."""
    one, other = comparable(one), comparable(other)
    return all(other.get(name, value) == value for name, value in one.items())
