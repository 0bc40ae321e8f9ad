"""Starting tasks and opening sets at their times, and making up for the times that were missed."""

import math
import time
from functools import partial

from pump import cron
from pump.background import in_thread
from pump.config.sets import FileSet
from pump.config.tasks import Task
from pump.config.triggers import describe
from pump.journal import cursors
from pump.journal.database import Transaction
from pump.journal.workflow import jobs, sets
from pump.workflow.graph import TaskGraph


class Schedules:
    """Makes the jobs of the tasks that run at set times."""

    def __init__(self, chain: TaskGraph) -> None:
        self._chain = chain
        specs: list[Task | FileSet] = [*chain.settings.task, *chain.settings.set]
        self._specs = [each for each in specs if each.schedule]
        self._next = {each.name: 0.0 for each in self._specs}

    async def tick(self, now: float) -> bool:
        """Return whether anything was due."""
        due = [spec for spec in self._specs if self._next[spec.name] <= now]
        for spec in due:
            cursor = f"schedule {spec.name} {spec.schedule} {spec.timezone}"
            since = await self._chain.commit(partial(cursors.first_seen, cursor=cursor, now=now))
            times = await in_thread(self._missed, spec, since, now)
            if not times or await self._chain.commit(partial(self._fire, spec, cursor, since, times)):
                self._next[spec.name] = next(
                    cron.times_after(spec.schedule or "", now, spec.timezone), math.inf
                )
        return bool(due)

    def _missed(self, spec: Task | FileSet, since: float, now: float) -> list[float]:
        """The latest time for each key. A pump that is a little late is not catching up."""
        times = cron.times_due(spec.schedule or "", since, now, max(spec.catch_up, 60), spec.timezone)
        return sorted({describe(self._chain.key_at(spec, t)): t for t in times}.values())

    def _fire(
        self, spec: Task | FileSet, cursor: str, since: float, times: list[float], transaction: Transaction
    ) -> bool:
        """Return False if it must be looked at again: another pump was first, or the last run goes on."""
        chain = self._chain
        if cursors.position(transaction, cursor) != since:
            return False
        if spec.name in chain.active and jobs.any_open(transaction, spec.name):
            return False
        cursors.move(transaction, cursor, times[-1])
        for moment in times:
            key = chain.key_at(spec, moment)
            if isinstance(spec, FileSet):
                sets.ensure(transaction, spec, key, moment, time.time())
                chain.expect(transaction, spec.name, key)
            elif spec.active:
                chain.trigger(transaction, spec, chain.order(spec, key))
        return True
