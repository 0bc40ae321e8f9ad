"""The backfills that were begun from the console. They outlast their request, but not the pump."""

import asyncio
import time

import msgspec

from pump.errors import PumpError, explain
from pump.service.stand_in.backfill import Ask, Backfill

ENDED_KEPT = 10


class BackfillView(msgspec.Struct):
    """How far one backfill has come."""

    name: str
    days: str
    user: str
    started: float
    state: str = "running"  # then "done", "failed" or "cancelled"
    lines: list[str] = []


class Backfills:
    """Owns a task for each backfill that is under way."""

    def __init__(self) -> None:
        self.views: list[BackfillView] = []  # the newest first
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, backfill: Backfill, ask: Ask, name: str, days: str, user: str) -> None:
        if name in self._tasks:
            raise PumpError(f'A backfill of "{name}" is under way already.')
        view = BackfillView(name, days, user, time.time())
        earlier = enumerate(self.views)
        self.views = [view, *(v for place, v in earlier if place < ENDED_KEPT or v.state == "running")]
        self._tasks[name] = task = asyncio.create_task(backfill.run(ask, view.lines.append), name="backfill")
        task.add_done_callback(lambda _: self._end(view))

    def _end(self, view: BackfillView) -> None:
        if (task := self._tasks.pop(view.name)).cancelled():
            view.state = "cancelled"
        elif error := task.exception():
            view.state = "failed"
            view.lines.append(explain(error))
        else:
            view.state = "done"

    def stop(self, name: str) -> bool:
        """Begin no later key. What was begun stays in the journal."""
        return name in self._tasks and self._tasks[name].cancel()

    async def close(self) -> None:
        for name in self._tasks:
            self.stop(name)
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
