"""Expecting each day's runs of the tasks that have a `deadline`, and raising the alarm for a late one."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from pump import cron
from pump.background import in_thread
from pump.config.tasks import LATE, SUCCESS, Task
from pump.config.triggers import Key, describe
from pump.errors import printable
from pump.events import Event, Events, Kind
from pump.journal import cursors
from pump.journal.database import Transaction
from pump.journal.workflow import deadlines, jobs, runs
from pump.journal.workflow.deadlines import Deadline
from pump.journal.workflow.jobs import JobSpec
from pump.journal.workflow.outcomes import Outcome
from pump.workflow import overview
from pump.workflow.graph import TaskGraph

DAY = 86_400.0
PLAN_INTERVAL = 3600.0


class Deadlines:
    """The deadlines of one version of the settings."""

    def __init__(self, chain: TaskGraph, events: Events) -> None:
        self._chain = chain
        self._events = events
        self._planned = -PLAN_INTERVAL

    async def tick(self, now: float) -> bool:
        """Return whether a run has become late."""
        chain = self._chain
        if not chain.timed:
            return False
        if abs(now - self._planned) >= PLAN_INTERVAL:
            await chain.commit(partial(self._plan, await in_thread(lambda: list(self._expected(now))), now))
            self._planned = now
        if not await chain.database.run(partial(deadlines.any_passed, now=now)):
            return False
        alarms = await chain.commit(partial(self._raise_alarms, now))
        for alarm in alarms:
            self._events.emit(alarm)
        return bool(alarms)

    def _expected(self, now: float) -> Iterator[Deadline]:
        """By the calendar, so that a run is missed even if nothing that leads to it has ever begun."""
        for task in map(self._chain.active.__getitem__, self._chain.timed):
            for name, key in self._beginnings(task, now):
                yield from (each for each in self._chain.deadlines_after(name, key) if each.task == task.name)

    def _beginnings(self, task: Task, now: float) -> Iterator[tuple[str, Key]]:
        """The keys that the schedules before a task give. Without a schedule, there is one each day."""
        chain, settings = self._chain, self._chain.settings
        since, until = now - task.catch_up - (task.deadline or 0) - DAY, now + 2 * DAY
        specs = [settings.find_step(name) for name in (task.name, *settings.upstream(task.name))]
        scheduled = [spec for spec in specs if spec.schedule]
        for spec in scheduled:
            times = cron.times_due(spec.schedule or "", since, until, until - since, spec.timezone)
            keys = (chain.key_at(spec, moment) for moment in times)
            yield from ((spec.name, key) for key in {describe(key): key for key in keys}.values())
        for moment in () if scheduled else range(int(since), int(until), int(DAY / 2)):
            date = datetime.fromtimestamp(moment, task.timezone).strftime("%Y%m%d")
            yield from ((spec.name, {"date": date}) for spec in specs if not getattr(spec, "inputs", ()))

    def _plan(self, expected: list[Deadline], now: float, transaction: Transaction) -> None:
        chain = self._chain
        since = {name: cursors.first_seen(transaction, f"deadline {name}", now) for name in chain.timed}
        for deadline in expected:
            longest = min(chain.active[deadline.task].catch_up, chain.settings.remember_runs)
            if deadline.due > max(since[deadline.task], now - longest):
                deadlines.add(transaction, deadline)
        for deadline in deadlines.find(transaction, "open", chain.timed):  # the settings may have changed
            task = chain.active[deadline.task]
            present = chain.deadline(task, deadline.key) if task.admits(deadline.key) else None
            if present != deadline:
                deadlines.put(transaction, present or deadline, "open" if present else "closed")

    def _raise_alarms(self, now: float, transaction: Transaction) -> list[Event]:
        chain, alarms = self._chain, []
        for deadline in deadlines.find(transaction, "open", chain.timed):
            if deadline.due <= now and not self._has_succeeded(transaction, deadline):
                deadlines.put(transaction, deadline, "late")
                alarms.append(self._alarm(transaction, deadline))
                chain.notices.add(transaction, alarms[-1])
                chain.announce(transaction, Outcome(deadline.task, LATE, deadline.key))
        deadlines.close_passed(transaction, now)
        return alarms

    def _has_succeeded(self, transaction: Transaction, deadline: Deadline) -> bool:
        """It may have, before it was given a deadline."""
        values: list[Key] = [{}, self._chain.fan_outs[deadline.task][0]]
        identities = [JobSpec(key=deadline.key, each=each).identity(deadline.task) for each in values]
        run = runs.last_run(transaction, identities)
        results = jobs.results(transaction, run) if run else None
        return bool(results and all(result.outcome == SUCCESS for result in results))

    def _alarm(self, transaction: Transaction, deadline: Deadline) -> Event:
        task, key = self._chain.active[deadline.task], describe(deadline.key)
        due = datetime.fromtimestamp(deadline.due, task.timezone).strftime("%Y-%m-%d %H:%M %Z")
        steps = overview.steps(transaction, self._chain, deadline.key, [task.name])
        cause = "".join(f": {step.state}{step.detail and ', '}{step.detail}" for step in steps[:1])
        detail = f'task "{task.name}" is late for {key}. It was due by {due}{cause}. See `pump runs`'
        return Event(
            Kind.ALARM, subject=printable(f"{task.name} {key}"), detail=printable(detail), step=task.name
        )
