"""One running flow: its stages joined, and the order in which they stop."""

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from typing import Any

from pump.background import at_most
from pump.config.flow import Flow
from pump.flow.assembly import Additions, assemble
from pump.flow.context import Context
from pump.flow.disk import Disk, mount_notes
from pump.flow.endings import Endings
from pump.flow.fetch import Fetch
from pump.flow.intake import Intake
from pump.flow.landing import Landing
from pump.flow.lane import Road
from pump.flow.lanes import Lanes
from pump.flow.outage import Outage
from pump.flow.steps import Steps
from pump.item import LOCAL
from pump.mounts import Mounts
from pump.sources import sources_of

GRACE = 3.0  # for what is under way to finish
CLEARING_UP = 2.0  # for each later part of a stop; a stuck disk or journal cannot make it longer
POLL = 0.02
RECONSIDER_INTERVAL = 3.0

Tasks = list[asyncio.Task[None]]


class Pipeline:
    def __init__(self, flow: Flow, context: Context, additions: Additions) -> None:
        self.flow = flow
        self._context = context
        self._additions = additions
        self._items = context.journal.items(flow)
        self._stop = asyncio.Event()
        self.endings = Endings(flow, self._items, context.events)
        self.lanes = Lanes(Road(flow, self._items, self.endings, context.events), context.settings.remote)
        self._items.on_due, self._items.on_dead = self.lanes.expect, context.events.emit
        sources = sources_of(
            flow,
            remotes=context.remotes,
            clients=context.clients,
            notebook=context.journal.notes,
            events=context.events,
            journal_id=context.journal.id,
            instance=context.instance,
            flows=context.settings.flow,
        )
        self.intake = Intake(flow, context, self._items, self.lanes, sources)
        self.outages: dict[str, Outage] = {}
        self.left = 0  # how many of its `max_messages` items were unfinished or dead when it stopped

    def stop(self) -> None:
        self._stop.set()

    async def all_tried(self, among: Sequence[int] | None = None) -> bool:
        """Whether every item, or each of these, has finished or failed, or waits for an origin that has."""
        down = [name for name, health in self.lanes.healths().items() if health.trouble and not health.silent]
        return not await self._items.any_untried(among=among, down=down)

    async def run(self) -> None:
        """Return when stopped, or done with `max_messages`. A stage that dies raises here."""
        flow, context, items, endings = self.flow, self._context, self._items, self.endings
        await items.release_all()
        async with contextlib.AsyncExitStack() as stack:
            mounts = stack.enter_context(contextlib.closing(Mounts(mount_notes(context.journal, flow.name))))
            await mounts.load()
            assembly = await assemble(
                flow, context, self._additions, stack, mounts, lambda: self.lanes.hurry(LOCAL)
            )
            self.outages = assembly.outages
            disk = Disk(self.lanes, mounts)
            steps = Steps(flow, assembly.after_landing, items, endings, context.events, mounts)
            landing = Landing(
                flow, context, items, onward=steps.submit, endings=endings, disk=disk, mounts=mounts
            )
            stack.callback(landing.close)
            fetch = Fetch(
                flow,
                context,
                items,
                after_accept=assembly.after_accept,
                landing=landing,
                steps=steps,
                endings=endings,
                mounts=mounts,
            )
            async with asyncio.TaskGroup() as group:

                def start(*stages: Coroutine[Any, Any, None]) -> Tasks:
                    return [group.create_task(stage, name=f"flow {flow.name}") for stage in stages]

                front = start(
                    *map(self.intake.read, self.intake.inlets), self._reconsider(), self._mind_the_limit()
                )
                middle = start(
                    self.lanes.run(fetch.work),
                    landing.write(),
                    landing.land(),
                    steps.run(),
                    disk.outage.watch(),
                    disk.check_roots(),
                    fetch.exists.serve(),
                )
                back = start(endings.run())
                await self._stop.wait()
                await self._wind_down(front, middle, back, landing)

    async def _wind_down(self, front: Tasks, middle: Tasks, back: Tasks, landing: Landing) -> None:
        """None of this is needed for the promise. It spares repeated steps and leaves no temporary files."""
        self.lanes.halt("stopping")
        async with at_most(GRACE), self.intake.busy:  # let a take that has begun reach its ack
            _cancel(front)
            await self._until_settled()
        async with at_most(CLEARING_UP):
            await asyncio.wait(_cancel(front + middle))
            await landing.sweep(list(self.endings.in_hand))
            for item in list(self.endings.in_hand):
                self.endings.release(item)
            await self._until_settled()
            await self._items.release_all()
            if self.intake.own_items:
                self.left = await self._items.count_left(self.intake.own_items)
        _cancel(back)

    async def _until_settled(self) -> None:
        while self.endings.unsettled:
            await asyncio.sleep(POLL)

    async def _mind_the_limit(self) -> None:
        if not self.flow.max_messages:
            return
        while not self.intake.reached_limit:
            await asyncio.sleep(POLL)
        tried = 0  # so that each poll asks about one batch, however large `max_messages` is
        while some := self.intake.own_items[tried : tried + self.flow.batch]:
            while not await self.all_tried(some):
                await asyncio.sleep(POLL)
            tried += len(some)
        self.stop()

    async def _reconsider(self) -> None:
        while True:
            await self.intake.reconsider()
            await asyncio.sleep(RECONSIDER_INTERVAL)


def _cancel(tasks: Tasks) -> Tasks:
    for task in tasks:
        task.cancel()
    return tasks
