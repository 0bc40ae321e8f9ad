"""The steps after landing: hooks, tasks and outputs, with up to `batch` items under way."""

import asyncio
import time
from collections.abc import Sequence

from pump.config.flow import Flow
from pump.errors import Interrupted, PermanentError
from pump.events import Events, Kind
from pump.flow.endings import Endings
from pump.item import Item, Stage, Step
from pump.journal.items import Items


class Steps:
    def __init__(
        self, flow: Flow, stages: Sequence[Stage], items: Items, endings: Endings, events: Events
    ) -> None:
        self._flow = flow
        self.stages = [stage for stage in stages if stage]
        self._items = items
        self._endings = endings
        self._events = events
        self._queue: asyncio.Queue[Item] = asyncio.Queue(flow.batch)

    async def submit(self, item: Item) -> None:
        if self.stages:
            await self._queue.put(item)
        else:
            self._endings.finish(item)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._flow.batch if self.stages else 0):
                group.create_task(self._work(), name=f"{self._flow.name} steps")

    async def _work(self) -> None:
        while True:
            item = await self._queue.get()
            if failure := await self._pass(item):
                self._endings.fail(item, *failure)
            else:
                self._endings.finish(item)

    async def _pass(self, item: Item) -> tuple[str, Exception] | None:
        """Run what is left to do, and return the step that failed, if one did."""
        saved = False
        for stage in self.stages:
            steps = [s for s in stage if s.name not in item.done and (item.is_file or not s.files_only)]
            if not steps:
                continue
            lasting = any(step.lasting for step in steps)
            if lasting and not saved and not await self._items.advance(item, time.time()):
                return "", Interrupted()
            if len(steps) == 1:
                failures = [await self._attempt(steps[0], item)]
            else:
                failures = await asyncio.gather(*(self._attempt(step, item) for step in steps))
            if failed := [failure for failure in failures if failure]:
                # A step that can still succeed must get its retries, even beside one that cannot.
                return min(failed, key=lambda failure: isinstance(failure[1], PermanentError))
            saved = lasting and await self._items.advance(item, time.time())
        return None

    async def _attempt(self, step: Step, item: Item) -> tuple[str, Exception] | None:
        try:
            await step.run(item)
        except Exception as error:
            return step.name, error
        item.done.add(step.name)
        self._events.emit(item.event(Kind.STEP_DONE, step=step.name))
        return None
