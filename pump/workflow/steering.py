"""What an operator does to the run of a task or set: skip, rerun or cancel it. Each is one transaction."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from pump.config.keys import checked
from pump.config.sets import FileSet
from pump.config.settings import Settings
from pump.config.tasks import ENDED, FAILURE, SUCCESS, Task
from pump.config.triggers import Key, agree, describe
from pump.config.workflow import flows_of
from pump.errors import PumpError, SettingsError
from pump.journal import cursors
from pump.journal.database import Transaction
from pump.journal.ids import new_ids
from pump.journal.workflow import deadlines, outcomes, runs, sets
from pump.journal.workflow.jobs import JobState
from pump.journal.workflow.outcomes import Outcome
from pump.journal.workflow.runs import RunJob
from pump.workflow import set_tracker
from pump.workflow.graph import SKIPPED, TaskGraph, join_cursor, values_of_for_each


class Target:
    """A task or set with a key, as an operator has named them. Raises SettingsError if they are wrong."""

    def __init__(self, settings: Settings, name: str, given: Key) -> None:
        self.name = name
        self.spec = spec = settings.find_step(name)
        self._fields = settings.keys(settings.flow)[name]
        own = spec.for_each if isinstance(spec, Task) else {}
        fields = checked(settings, name, tuple(dict.fromkeys((*self._fields, *own))), given)
        self.key = {field: value for field, value in fields.items() if field in self._fields}
        self.each = {field: value for field, value in fields.items() if field not in self.key}
        for origin in (name, *settings.upstream(name)):
            task = settings.tasks.get(origin)
            for field in (
                fields.keys() & task.for_each.keys() if task and (task is spec or task.separate) else ()
            ):
                known = dict.fromkeys(each[field] for each in values_of_for_each(settings)[origin])
                if fields[field] not in known:
                    raise SettingsError(f'"{origin}" has no {field}={fields[field]}, only {", ".join(known)}')

    def __str__(self) -> str:
        return f"{self.name} {describe(self.key | self.each)}".strip()

    def require_whole_key(self) -> None:
        spec, free = self.spec, set[str]()
        if isinstance(spec, Task):
            free = {*spec.groups, *(spec.for_each if spec.separate else ())}
        if lacking := [field for field in self._fields if field not in {*self.key, *free}]:
            raise SettingsError(f'"{self.name}" needs {" ".join(f"{field}=..." for field in lacking)}')


class Steering(Target):
    """The changes that an operator can make to a target."""

    def __init__(self, chain: TaskGraph, name: str, given: Key) -> None:
        super().__init__(chain.settings, name, given)
        self.require_whole_key()
        self._chain = chain

    def jobs(self, transaction: Transaction) -> list[RunJob]:
        """Those of its last runs."""
        found = runs.latest(transaction, self.name, self.key)
        return [row for rows in found for row in rows if agree(self.each, row.order.each)]

    def skip(self, transaction: Transaction, message: str | None) -> int:
        """Count it as done, and return the root of what follows."""
        [root], now = new_ids(transaction, 1), time.time()
        if isinstance(spec := self.spec, FileSet):
            if (instance := sets.ensure(transaction, spec, self.key, now, now)).state == "complete":
                raise PumpError(f"{self} is complete already")
            set_tracker.complete(transaction, self._chain, instance, instance.counted, root)
            return root
        message = self._message(spec, message)
        for key in self._unstarted(transaction, spec):
            self._chain.start(transaction, spec, self._chain.order(spec, key), state=JobState.HELD)
        if not (left := [row for row in self._known_jobs(transaction) if row.state is not JobState.DONE]):
            raise PumpError(f"{self} is done already")
        numbers = [row.id for row in left]
        runs.overrule(
            transaction, numbers, JobState.DONE, now, outcome=SUCCESS, message=message, error=runs.SKIPPED
        )
        for row in {row.run: row for row in left}.values():
            self._chain.conclude(transaction, spec, replace(row.order, alone=False), row.run, root)
            if not self.each:
                outcomes.record(transaction, Outcome(self.name, SKIPPED, row.order.key, run=row.run), now)
        return root

    def _unstarted(self, transaction: Transaction, task: Task) -> list[Key]:
        """The keys for which it has no run, or only one from before a rerun of what leads to it."""
        if self.each or flows_of(task, self._chain.settings.flow):
            return []
        return [
            key
            for key in self._chain.keys_of_runs(task, self.key)
            for rerun in [-(cursors.position(transaction, join_cursor(task.name, key)) or 0)]
            if not any(rows[0].run > rerun for rows in runs.latest(transaction, task.name, key))
        ]

    def _known_jobs(self, transaction: Transaction) -> list[RunJob]:
        if found := self.jobs(transaction):
            return found
        hint = ": only the whole run can be skipped or started" if self.each else ""
        raise PumpError(f"{self} has no job yet{hint}")

    def _message(self, task: Task, given: str | None) -> str:
        """The type that a worker would have ended with."""
        if given is not None:
            if given not in task.messages:
                raise SettingsError(f'task "{task.name}" has no message type "{given}"')
            return given
        types = [each for each in task.messages if each.startswith(SUCCESS)]
        waited_for = {entry for other in self._chain.active.values() for entry in other.inputs}
        if len(types) > 1 and any((task.name, each) in waited_for for each in types):
            raise SettingsError(f"say with --message how it is to have ended: {', '.join(types)}")
        return types[0] if len(types) == 1 else ""

    def cancel(self, transaction: Transaction) -> int:
        """Stop what is unfinished, and expect it no more. Return how many jobs, sets or deadlines."""
        if isinstance(self.spec, FileSet):
            found = [
                each for each in sets.agreeing(transaction, self.name, self.key) if each.state != "complete"
            ]
            for instance in found:
                sets.remove(transaction, instance)
            return len(found)
        rows, now = self._unfinished(transaction), time.time()
        own = [row.id for row in rows if not row.item]
        runs.overrule(transaction, own, JobState.DROPPED, now, error=runs.CANCELLED)
        # An item must not wait for ever, so it goes to the dead list with its job.
        items = [row.id for row in rows if row.item and row.state is JobState.OPEN]
        runs.overrule(transaction, items, JobState.DEAD, now, outcome=FAILURE, error=runs.CANCELLED)
        expected = [
            each
            for each in (
                *deadlines.find(transaction, "open", [self.name]),
                *deadlines.find(transaction, "late", [self.name]),
            )
            if agree(self.key, each.key) and not self.each
        ]
        for deadline in expected:
            deadlines.put(transaction, deadline, "closed")
        return len(own) + len(items) or len(expected)

    def _unfinished(self, transaction: Transaction) -> list[RunJob]:
        """Of any run: one that was started twice for a key has two."""
        rows = runs.jobs_of(transaction, self.name, self.key, (JobState.OPEN, JobState.HELD, JobState.DEAD))
        return [row for row in rows if agree(self.each, row.order.each)]

    def rerun(self, transaction: Transaction) -> int:
        """Run it again, and then all that follows it. Return the root of that chain."""
        chain, spec = self._chain, self.spec
        [root] = new_ids(transaction, 1)
        _require_ended(self.name, self._unfinished(transaction))
        for name in chain.settings.downstream(self.name):
            self._forget(transaction, name, root)
        if isinstance(spec, FileSet):
            self._complete_again(transaction, root)
        elif not spec.active:
            raise PumpError(f'task "{self.name}" has active = false')
        elif self.each:
            rows = self._known_jobs(transaction)
            if any(row.item for row in rows):
                raise PumpError(
                    f"a flow has started {self}: rerun it for all its values, or use `pump retry`"
                )
            runs.reopen(transaction, [row.id for row in rows], root, time.time())
            for row in rows:
                outcomes.retract(transaction, self.name, row.order.key, root)
        else:
            before = self.jobs(transaction)
            for key in chain.keys_of_runs(spec, self.key):
                same = (row.order.fields for row in before if not row.item and agree(key, row.order.key))
                order = replace(chain.order(spec, key), again=True, fields=next(same, {}))
                outcomes.retract(transaction, self.name, key, root)
                chain.start(transaction, spec, order, root=root)
        return root

    def _forget(self, transaction: Transaction, name: str, root: int) -> None:
        """Let a later task start again, and make what joins it wait for that."""
        _require_ended(name, runs.jobs_of(transaction, name, self.key, [JobState.OPEN]))
        until = time.time() + self._chain.settings.remember_runs
        for rows in runs.latest(transaction, name, self.key):
            outcomes.retract(transaction, name, rows[0].order.key, root)
            cursors.move(transaction, join_cursor(name, rows[0].order.key), -root, until)

    def _complete_again(self, transaction: Transaction, root: int) -> None:
        found = [each for each in sets.agreeing(transaction, self.name, self.key) if each.state == "complete"]
        if not found:
            raise PumpError(f"{self} is not complete: fetch what it lacks with `pump backfill`")
        outcomes.retract(transaction, self.name, found[0].key, root)
        for name in ("complete", ENDED):
            self._chain.announce(transaction, Outcome(self.name, name, found[0].key), root)


def _require_ended(name: str, rows: Sequence[RunJob]) -> None:
    for row in (row for row in rows if row.state is JobState.OPEN):
        raise PumpError(
            f"{name} {describe(row.order.key)} is still {'running' if row.running else 'queued'}: "
            "wait for it, or stop it with `pump task cancel`"
        )
