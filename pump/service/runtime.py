"""A pump's parts, started and stopped in order."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from pump.announcement import Announcement
from pump.background import at_most, running
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import PumpError, Reject
from pump.events import Event, Events, Kind
from pump.flow.assembly import Additions
from pump.flow.context import Context
from pump.flow.handoff import Handoff
from pump.flow.hooks import Hook, find_hook
from pump.flow.pipeline import CLEARING_UP, POLL, Pipeline
from pump.journal import Journal
from pump.monitor.tally import Tally
from pump.routing.origins import Trust
from pump.transfer import Clients
from pump.workflow import Workflow

FIRST_CONNECTION = 10.0


class Runtime:
    def __init__(
        self, settings: Settings, journal: Journal, events: Events, *, handoff: Handoff | None, instance: int
    ) -> None:
        remotes = Remotes(settings.remote)
        self.context = Context(settings, journal, events, remotes, Clients(remotes), instance)
        self.workflow = Workflow(settings, journal, events, self._fetch_for_set)
        self.tally = Tally()
        self.pipelines: dict[str, Pipeline] = {}
        self._handoff = handoff
        self._stop = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    async def run(self, hooks: Sequence[object], on_ready: Callable[[], object]) -> None:
        """Return when stopped, or when every flow has done its `max_messages`."""
        settings = self.context.settings
        async with AsyncExitStack() as stack:
            stack.enter_context(self.context.events.listening(self.tally))
            stack.push_async_callback(self._close_clients)
            timeout = max((flow.hook_timeout for flow in settings.flow), default=300)
            common = await stack.enter_async_context(self._started(hooks, "", timeout))
            for flow in settings.flow:
                own = [find_hook(spec) for spec in flow.hooks]
                started = await stack.enter_async_context(self._started(own, flow.name, flow.hook_timeout))
                handoff = self._handoff.step if self._handoff else None
                additions = Additions([*started, *common], self.workflow.stages(flow), handoff)
                self.pipelines[flow.name] = Pipeline(flow, self.context, additions)
            async with asyncio.TaskGroup() as group:
                flows = [group.create_task(self._run(p), name=name) for name, p in self.pipelines.items()]
                group.create_task(self.workflow.run(), name="workflow")
                async with running(self._oversee(flows, on_ready), "oversight"):
                    await self._stop.wait()
                for pipeline in self.pipelines.values():
                    pipeline.stop()
                self.workflow.stop()

    async def _oversee(self, flows: list[asyncio.Task[None]], on_ready: Callable[[], object]) -> None:
        inlets = [inlet for pipeline in self.pipelines.values() for inlet in pipeline.intake.inlets]
        async with at_most(FIRST_CONNECTION):  # so that what is announced after the start finds a queue
            while not all(inlet.tried or inlet.standby for inlet in inlets):
                await asyncio.sleep(POLL)
        on_ready()
        if flows:
            await asyncio.wait(flows)
            await self.workflow.idle()
            self.stop()

    async def _run(self, pipeline: Pipeline) -> None:
        async with running(self._report(pipeline.flow), f"{pipeline.flow.name} housekeeping"):
            await pipeline.run()

    async def _report(self, flow: Flow) -> None:
        """The housekeeping line, at each interval and once more at the end."""
        figures = self.tally.flows[flow.name]
        while True:
            then, began = figures.copy(), time.monotonic()
            try:
                await asyncio.sleep(self.context.settings.housekeeping)
            finally:
                line = figures.since(then, max(time.monotonic() - began, 0.001))
                self.context.events.emit(Event(Kind.HOUSEKEEPING, flow.name, detail=line))

    @asynccontextmanager
    async def _started(
        self, objects: Sequence[object], flow: str, timeout: float
    ) -> AsyncIterator[list[Hook]]:
        async def tell(hook: Hook, stage: str, timeout: float) -> None:
            try:
                await hook.tell(stage, timeout)
            except (PumpError, Reject) as error:
                self.context.events.emit(Event(Kind.HOOK_FAILED, flow, hook.name, str(error), step=stage))

        async def keep_house(hook: Hook) -> None:
            while True:
                await asyncio.sleep(self.context.settings.housekeeping)
                await tell(hook, "on_housekeeping", timeout)

        async def stop(hook: Hook) -> None:
            async with at_most(CLEARING_UP):  # its thread may be stuck in an earlier call
                await tell(hook, "on_stop", timeout)

        async with AsyncExitStack() as stack:
            hooks = []
            for each in objects:
                hooks.append(hook := await stack.enter_async_context(Hook(each).started(timeout)))
                stack.push_async_callback(stop, hook)
                await stack.enter_async_context(running(keep_house(hook), f"{hook.name} housekeeping"))
            yield hooks

    async def _close_clients(self) -> None:
        async with at_most(CLEARING_UP):
            await self.context.clients.close()

    async def _fetch_for_set(self, flow: str, announcements: Sequence[Announcement]) -> list[Event]:
        return await self.pipelines[flow].intake.admit(announcements, Trust.OWN, "a set", provisional=True)
