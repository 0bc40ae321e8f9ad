"""One running flow. This makes its queues, joins its stages, and stops them in order.

sources -> intake -> [journal] -> prepare -> fetch -> [fetched] -> write -> [written] -> rename
        -> [landed] -> steps -> [ended] -> (record ->) settle

Any stage may end a claim early, by way of `ActiveClaims`. The item then waits in the journal again.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine, Sequence
from typing import Any, NamedTuple

from pump.announcement import Announcement
from pump.background import CLEANUP_TIMEOUT, at_most
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.events import Event
from pump.flow.claims import ActiveClaims, EndedClaim
from pump.flow.context import Context
from pump.flow.download.disk import Disk, inherit_mounts, mount_store
from pump.flow.download.relocation import Relocator
from pump.flow.download.staged import StagedChange
from pump.flow.download.temp_files import TempFiles
from pump.flow.keep.keeper import Keeper
from pump.flow.keep.recorder import Recorder
from pump.flow.mirror import ordering, watched
from pump.flow.origins.policy import STOPPING
from pump.flow.origins.pool import Worker
from pump.flow.origins.scheduler import OriginScheduler
from pump.flow.snapshot import PipelineSnapshot
from pump.flow.spares import Spares
from pump.flow.stages.fetch import Fetch
from pump.flow.stages.intake import Intake
from pump.flow.stages.land import Landing
from pump.flow.stages.prepare import Prepare
from pump.flow.stages.record import record
from pump.flow.stages.settle import Settler
from pump.flow.stages.steps import Steps
from pump.flow.steps.build import ExtraSteps, FlowSteps, build_steps
from pump.fs.mounts import Mounts
from pump.fs.tree import DirectoryMaker
from pump.item import LOCAL, WorkItem
from pump.routing.origins import Trust
from pump.sources import sources_of

STOP_TIMEOUT = 3.0  # for what is under way to finish
POLL = 0.02
RECONSIDER_INTERVAL = 3.0

Tasks = list[asyncio.Task[None]]
Loops = list[Coroutine[Any, Any, None]]


class _Middle(NamedTuple):
    """The stages between a claim and its end: their loops, and what a stop needs of them."""

    loops: Loops
    landing: Landing
    temp_files: TempFiles


class Pipeline:
    """Runs one flow. The rest of pump steers it by these methods, and sees it through `snapshot`."""

    def __init__(
        self,
        flow: Flow,
        context: Context,
        extra_steps: ExtraSteps,
        settings: Callable[[], Settings] | None = None,
    ) -> None:
        """`settings` gives the present ones: a reload that spares the flow does not change its context."""
        self.flow = flow
        self.left = 0  # how many of its `max_messages` items were unfinished or dead when it stopped
        self._context = context
        self._settings = settings or (lambda: context.settings)
        self._extra_steps = extra_steps
        self._stop = asyncio.Event()
        self._steps = FlowSteps([], [], {})

        # A full queue makes the stage before it wait, and so on back to the sources.
        self._fetched = asyncio.Queue[StagedChange](flow.batch)
        self._written = asyncio.Queue[StagedChange](flow.batch)
        self._landed = asyncio.Queue[WorkItem](flow.batch)
        self._ended = asyncio.Queue[EndedClaim]()  # it can hold no more than were claimed

        self._items = items = context.journal.items(flow)
        self._relocator = Relocator(flow)
        self._claims = ActiveClaims(flow, self._ended)
        self._scheduler = OriginScheduler(flow, context, items, self._claims)
        self._spares = Spares(flow, context, self._scheduler)
        self._keeper: Keeper | None = None
        sources = sources_of(context.for_sources(flow)) if context.listening else []
        self._intake = Intake(flow, context, items, self._scheduler, sources)
        items.on_due, items.on_dead = self._scheduler.notify, context.events.emit

    async def run(self) -> None:
        """Run until stopped, or until `max_messages` items have had a try. A stage that dies raises here."""
        flow, context, intake = self.flow, self._context, self._intake
        await self._items.release_all()
        placement = context.journal.store(f"placement {flow.name}")
        if not (stored := await placement.read()):  # the first start under this name
            await inherit_mounts(context.journal, flow.name)
        await self._relocator.revise_waiting(self._items, placement, stored)
        await self._spares.load()
        async with contextlib.AsyncExitStack() as stack:
            mounts = stack.enter_context(contextlib.closing(Mounts(mount_store(context.journal, flow.name))))
            await mounts.load()
            self._steps = await build_steps(
                flow, context, self._extra_steps, stack, mounts, lambda: self._scheduler.retry_now(LOCAL)
            )
            middle = self._join_stages(mounts)
            stack.callback(middle.landing.close)
            async with asyncio.TaskGroup() as group:

                def start(*loops: Coroutine[Any, Any, None]) -> Tasks:
                    return [group.create_task(loop, name=f"flow {flow.name}") for loop in loops]

                taking = start(*map(intake.read, intake.sources), self._reconsider(), self._stop_at_limit())
                working = start(*middle.loops, *self._keeping(mounts))
                settling = start(*self._last_stages())
                await self._stop.wait()
                await self._shut_down(taking, working, middle)
                _cancel(settling)

    def _join_stages(self, mounts: Mounts) -> _Middle:
        flow, context, items, claims = self.flow, self._context, self._items, self._claims
        disk = Disk(flow, context.events, self._scheduler, mounts)
        directories = DirectoryMaker(mounts)
        temp_files = TempFiles(context.journal.id, flow, claims, disk, mounts)

        prepare = Prepare(
            items,
            claims,
            temp_files,
            context.events,
            checks=[self._relocator.step, *ordering.steps(flow, items), *watched.checks(flow)],
            hooks=self._steps.after_accept,
            last_checks=watched.last_checks(flow, items),
        )
        steps = Steps(flow, self._steps.after_landing, items, claims, context.events, mounts, self._landed)
        fetch = Fetch(
            flow,
            context,
            temp_files,
            directories,
            self._fetched,
            skip_landing=steps.submit,
            read_next=bool(steps.groups),
        )
        landing = Landing(
            flow,
            context,
            items,
            claims,
            temp_files,
            directories,
            fetched=self._fetched,
            written=self._written,
            onward=steps.submit,
        )
        worker = Worker(prepare.run, fetch.run)
        loops = [self._scheduler.run(worker), fetch.serve(), landing.write(), landing.rename(), steps.run()]
        return _Middle([*loops, disk.run()], landing, temp_files)

    def _last_stages(self) -> Loops:
        flow, context, ended, loops = self.flow, self._context, self._ended, []
        if flow.has_keep or self._spares.in_use:
            recorder = Recorder(flow, context.journal.database) if flow.has_keep else None
            ended = asyncio.Queue[EndedClaim]()
            loops.append(record(self._ended, ended, self._spares, recorder))
        return [*loops, Settler(self._items, self._claims, context.events, ended).run()]

    def _keeping(self, mounts: Mounts) -> Loops:
        """A pump that a command has started for its own work deletes nothing."""
        if not (self.flow.has_keep and self._context.listening):
            return []
        halts = self._scheduler.halts
        self._keeper = Keeper(self.flow, self._context, mounts, self._settings, lambda: halts.by_operator)
        return [self._keeper.run()]

    def stop(self) -> None:
        self._stop.set()

    def pause(self, *, everything: bool, origins: Collection[str]) -> None:
        """Say what an operator has paused. Whatever else was paused is resumed."""
        self._scheduler.pause(everything=everything, origins=origins)

    async def admit(
        self, announcements: Sequence[Announcement], trust: Trust, source: str, *, provisional: bool = False
    ) -> list[Event]:
        """Take announcements that come from no source, and return the verdict on each."""
        return await self._intake.admit(announcements, trust, source, provisional=provisional)

    def snapshot(self) -> PipelineSnapshot:
        """Return the state of the stages at this moment. It does no I/O."""
        halts, active = self._scheduler.halts, self._claims.active
        return PipelineSnapshot(
            stopping=STOPPING in halts.reasons,
            reached_limit=self._intake.reached_limit,
            paused=halts.by_operator,
            blocked=halts.outage,
            admitting=self._intake.busy.locked(),
            sources=[source.snapshot() for source in self._intake.sources],
            origins=self._scheduler.snapshot(),
            outputs={name: breaker.error for name, breaker in self._steps.breakers.items()},
            claimed=self._claims.unsettled,
            oldest=min(active, key=lambda item: item.id).rel_path if active else None,
            transfers=self._claims.transfers.snapshot(),
            received=self._claims.transfers.received,
        )

    async def count_backlogs(self) -> None:
        """Ask each source how much it holds, for the next snapshot."""
        await asyncio.gather(*(source.count_backlog() for source in self._intake.sources))

    async def is_drained(self) -> bool:
        """Whether the sources have nothing more, and each item has finished or failed."""
        for source in self._intake.sources:
            if not (source.standby or await source.is_empty()):
                return False
        if not await self._all_tried() or self._claims.unsettled or await self._spares.admit_needed():
            return False
        return self._keeper is None or self._keeper.has_made_last_pass()

    async def _all_tried(self, among: Sequence[int] | None = None) -> bool:
        """Whether every item, or each of these, has finished or failed, or waits for an origin that has."""
        return not await self._items.any_untried(among=among, down=self._scheduler.refusing())

    async def _shut_down(self, taking: Tasks, working: Tasks, middle: _Middle) -> None:
        """Let the work under way finish, then release the rest.

        The promise needs none of this. It spares repeated steps, and leaves no temporary files.
        """
        self._scheduler.halt(STOPPING)
        async with at_most(STOP_TIMEOUT), self._intake.busy:  # let a take that has begun reach its ack
            _cancel(taking)
            await self._until_settled()
        async with at_most(CLEANUP_TIMEOUT):
            await asyncio.wait(_cancel(taking + working))
            await middle.landing.until_idle()
            await middle.temp_files.remove(list(self._claims.active))
            for item in list(self._claims.active):
                self._claims.release(item)
            await self._until_settled()
            await self._items.release_all()
            if self._intake.own_items:
                self.left = await self._items.count_left(self._intake.own_items)

    async def _until_settled(self) -> None:
        while self._claims.unsettled:
            await asyncio.sleep(POLL)

    async def _stop_at_limit(self) -> None:
        """Stop the flow once its `max_messages` items have each had a try."""
        if not (self.flow.max_messages and self._context.listening):  # a stand-in ends with its command
            return
        while not self._intake.reached_limit:
            await asyncio.sleep(POLL)
        tried = 0  # so that each poll asks about one batch, however large `max_messages` is
        while some := self._intake.own_items[tried : tried + self.flow.batch]:
            while not await self._all_tried(some):
                await asyncio.sleep(POLL)
            tried += len(some)
        self.stop()

    async def _reconsider(self) -> None:
        while True:
            await self._intake.reconsider()
            await self._spares.admit_needed()
            await asyncio.sleep(RECONSIDER_INTERVAL)


def _cancel(tasks: Tasks) -> Tasks:
    for task in tasks:
        task.cancel()
    return tasks
