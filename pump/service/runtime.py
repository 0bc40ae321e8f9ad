"""A pump's parts, started, replaced and stopped in order."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from pump import registry
from pump.announcement import Announcement
from pump.background import CLEANUP_TIMEOUT, at_most, running, wait_for
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import PumpError, explain
from pump.events import Event, Events, Kind
from pump.flow.context import Context
from pump.flow.pipeline import POLL, Pipeline
from pump.flow.steps.build import ExtraSteps
from pump.flow.steps.file_iterator import FileIterator
from pump.hooks.manager import HookManager, hook_keys
from pump.hooks.runner import HookRunner
from pump.journal import Journal
from pump.journal.items import store
from pump.monitor.monitor import Monitor, if_answered
from pump.periodic import Periodic
from pump.routing.origins import Trust
from pump.service import reload
from pump.service.checks.abandoned_queues import report_abandoned_queues
from pump.service.checks.preflight import preflight_on_loop
from pump.service.pauses import FOLLOW_INTERVAL, Pauses, read_pauses
from pump.transfer import Clients
from pump.workflow import Workflow, retention

FIRST_CONNECTION = 10.0
DRAIN_INTERVAL = 0.25

logger = logging.getLogger("pump")


class Runtime:
    """Starts, reloads and stops the flows, hooks and tasks of one pump."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        events: Events,
        *,
        file_iterator: FileIterator | None,
        instance: int,
    ) -> None:
        remotes = Remotes(settings.remote)
        clients = Clients(remotes, journal.store("logins"), instances=settings.instances)
        self.context = Context(settings, journal, events, remotes, clients, instance)
        self.workflow = Workflow(settings, journal, events, self._fetch_for_set)
        self.pipelines: dict[str, Pipeline] = {}
        self.monitor = Monitor(settings, journal, events, self.pipelines, instance)
        self.counters = self.monitor.counters
        self.monitor_url: str | None = None
        self.pauses = Pauses()
        self._file_iterator = file_iterator
        self._hooks = HookManager(
            events, lambda: self.context.settings.housekeeping, lambda: self.context.clients
        )
        self._common: list[HookRunner] = []
        self._clients = [self.context.clients]  # earlier ones too: flows that a reload spared have them
        self._group = asyncio.TaskGroup()
        self._flows: dict[str, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()
        self._changed = asyncio.Event()  # set when it may be time to end
        self._stop = asyncio.Event()
        self._failed_jobs = 0

    @property
    def left(self) -> int:
        return self._failed_jobs + sum(pipeline.left for pipeline in self.pipelines.values())

    @property
    def is_up(self) -> bool:
        """Whether every flow has been started, and no stop has begun."""
        flows = self.context.settings.flow
        return not self._stop.is_set() and all(flow.name in self.pipelines for flow in flows)

    def stop(self) -> None:
        self._stop.set()

    def drain(self, *, even_if_paused: bool = False) -> None:
        """Stop once nothing is left to take or to try."""
        if not self.context.listening:  # its command would wait for ever
            raise PumpError("only a command stands in for pump here: it exits when its work is done")
        if self.pauses.held and not even_if_paused:
            raise PumpError("something is paused, so a drain would never end: `pump resume` first")
        self.monitor.declare(draining=True)
        self._changed.set()
        logger.info("draining, which cannot end before `pump resume`" if self.pauses.held else "draining")

    async def run(self, hooks: Sequence[object], on_ready: Callable[[], object], listening: bool) -> None:
        """Return when stopped or drained, or when every flow has done its `max_messages`."""
        self.context = dataclasses.replace(self.context, listening=listening)
        settings = self.context.settings
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close_clients)
            await stack.enter_async_context(self._hooks.background)
            stack.push_async_callback(self._hooks.stop)
            timeout = max((flow.hook_timeout for flow in settings.flow), default=300)
            self._common = [await self._hooks.get(n, hook, "", timeout) for n, hook in enumerate(hooks)]
            pipelines = [
                self._build(flow, self.context, await self._hooks_of(flow, settings))
                for flow in settings.flow
            ]
            if self.context.journal.shared:
                await self._follow_pauses()
                await stack.enter_async_context(
                    running(Periodic(self._follow_pauses, lambda: FOLLOW_INTERVAL).run(), "pauses")
                )
            async with self._group as group:
                for pipeline in pipelines:
                    self._launch(pipeline)
                group.create_task(self.workflow.run(scheduling=self.context.listening), name="workflow")
                async with running(self._stop_when_done(on_ready), "oversight"):
                    await self._stop.wait()
                for pipeline in self.pipelines.values():
                    pipeline.stop()
                self.workflow.stop()
            await self._name_stuck_hooks()

    async def _follow_pauses(self) -> None:
        held = await read_pauses(self.context.journal, [flow.name for flow in self.context.settings.flow])
        self.pauses.change(held, self.pipelines.values())

    async def prune(self) -> None:
        """Delete from the journal what need no longer be remembered."""
        await store.prune(self.context.journal.database, time.time())
        await retention.prune(self.workflow.chain, time.time())

    async def _name_stuck_hooks(self) -> None:
        if stuck := self._hooks.busy:
            stay = "unfinished items stay in the journal"
            async with if_answered():
                counts = await self.context.journal.admin.counts()
                stay += f": {sum(each.waiting for each in counts.values()):,}"
            logger.warning("stopping without waiting for the hook %s; %s", ", ".join(stuck), stay)

    async def reload(self, load: Callable[[], Settings]) -> list[str]:
        """Return the flows that were touched. If it raises PumpError, everything runs as it did."""
        if self._stop.is_set():
            raise PumpError("the pump is stopping")
        change = self._group.create_task(self._reload(load), name="reload")
        async with running(self._stop.wait(), "reload's watch for a stop") as stopping:
            await asyncio.wait([change, stopping], return_when=asyncio.FIRST_COMPLETED)
        if change.cancel():  # a new hook's on_start may be taking its time
            raise PumpError("the pump is stopping")
        if isinstance(result := change.result(), PumpError):
            raise result
        return result

    async def _reload(self, load: Callable[[], Settings]) -> list[str] | PumpError:
        async with self._changing:
            hooks = self._hooks.keys
            try:
                context, pipelines = await self._prepare(load())
            except Exception as cause:  # whatever an edit sets off must not end a pump that works
                error = cause if isinstance(cause, PumpError) else PumpError(explain(cause))
                await self._hooks.stop(keep=hooks)
                self.monitor.declare(reload_error=str(error))
                detail = f"the running settings were kept: {error}"
                self.context.events.emit(Event(Kind.ALARM, subject="reload", detail=detail))
                return error
            touched = await self._switch(context, pipelines)
            await report_abandoned_queues(context)
        self.monitor.declare(reload_error="")
        await self.monitor.recount()
        logger.info("reloaded the settings; flows started or stopped: %s", ", ".join(touched) or "none")
        return touched

    async def _prepare(self, new: Settings) -> tuple[Context, list[Pipeline]]:
        """All of a reload that can fail comes before anything is stopped."""
        old = self.context.settings
        reload.require_reloadable(old, new, supervised=bool(self.context.instance))
        await preflight_on_loop(new)
        context = dataclasses.replace(self.context, settings=new, remotes=Remotes(new.remote))
        if any(remote.url.scheme in registry.TRANSFERS for remote in reload.changed_remotes(old, new)):
            context = dataclasses.replace(context, clients=context.clients.renewed(context.remotes))
        hooks = [
            (flow, await self._hooks_of(flow, new))
            for flow in new.flow
            if reload.must_restart(flow, old, new)
        ]
        try:
            self.workflow.reconfigure(new)
            return context, [self._build(flow, context, own) for flow, own in hooks]
        except Exception:
            self.workflow.reconfigure(old)
            raise

    async def _switch(self, context: Context, pipelines: list[Pipeline]) -> list[str]:
        flows = {flow.name: flow for flow in context.settings.flow}
        touched = {pipeline.flow.name for pipeline in pipelines} | (self.pipelines.keys() - flows.keys())
        ending = touched & self.pipelines.keys()
        for name in ending:
            self.pipelines[name].stop()
        if ending:
            await asyncio.wait([self._flows[name] for name in ending])
        for name in ending - flows.keys():
            del self.pipelines[name], self._flows[name]
        self.context = context
        if context.clients not in self._clients:
            self._clients.append(context.clients)
        self.monitor.follow(context.settings)
        self.pauses.keep_only(flows)
        for pipeline in pipelines if not self._stop.is_set() else ():
            self._launch(pipeline)
        keys = [key for flow in flows.values() for key in hook_keys(flow)]
        await self._hooks.stop(keep={*range(len(self._common)), *keys})
        return sorted(touched)

    async def _hooks_of(self, flow: Flow, settings: Settings) -> list[HookRunner]:
        return await self._hooks.of_flow(flow, settings, self.context.instance)

    def _build(self, flow: Flow, context: Context, hooks: list[HookRunner]) -> Pipeline:
        file_iterator = self._file_iterator.step if self._file_iterator else None
        extra_steps = ExtraSteps([*hooks, *self._common], self.workflow.stages(flow), file_iterator)
        return Pipeline(flow, context, extra_steps, lambda: self.context.settings)

    def _launch(self, pipeline: Pipeline) -> None:
        name = pipeline.flow.name
        self.pauses.apply(pipeline)
        self.pipelines[name] = pipeline
        self._flows[name] = self._group.create_task(self._run(pipeline), name=name)
        self._flows[name].add_done_callback(lambda _: self._changed.set())

    async def _stop_when_done(self, on_ready: Callable[[], object]) -> None:
        async with at_most(FIRST_CONNECTION):  # so that what is announced after the start finds a queue
            while any(pipeline.snapshot().starting for pipeline in self.pipelines.values()):
                await asyncio.sleep(POLL)
        on_ready()
        async with self._changing:
            await report_abandoned_queues(self.context)
        while True:
            await wait_for(self._changed, DRAIN_INTERVAL if self.monitor.process.draining else None)
            if await self._is_done():
                if self.monitor.process.draining:
                    await self.workflow.sources_are_empty()
                await self.monitor.recount()  # a renamed flow may have items to take over
                await self.workflow.idle()
                if self.monitor.process.draining:
                    await asyncio.sleep(DRAIN_INTERVAL)  # for what a broker had sent already
                if await self._is_done():  # a set may have asked for more files
                    if not self.monitor.process.draining:
                        self._failed_jobs = await self.workflow.failed_jobs()
                    return self.stop()

    async def _is_done(self) -> bool:
        async with self._changing:
            active = [self.pipelines[name] for name, task in self._flows.items() if not task.done()]
            if not self.monitor.process.draining:
                return bool(self._flows) and not active
        return all([await pipeline.is_drained() for pipeline in active])

    async def _run(self, pipeline: Pipeline) -> None:
        async with running(self._report(pipeline.flow), f"{pipeline.flow.name} housekeeping"):
            await pipeline.run()

    async def _report(self, flow: Flow) -> None:
        """The housekeeping line, at each interval and once more at the end."""
        counters = self.counters.flows[flow.name]
        while True:
            then, began = counters.copy(), time.monotonic()
            try:
                await asyncio.sleep(self.context.settings.housekeeping)
            finally:
                line = counters.since(then, max(time.monotonic() - began, 0.001))
                self.context.events.emit(Event(Kind.HOUSEKEEPING, flow.name, detail=line))

    async def _close_clients(self) -> None:
        async with at_most(CLEANUP_TIMEOUT):
            await asyncio.gather(*(clients.close() for clients in self._clients))

    async def _fetch_for_set(self, flow: str, announcements: Sequence[Announcement]) -> list[Event]:
        async with self._changing:  # a reload may be adding or removing this flow
            pipeline = self.pipelines.get(flow)
        if pipeline is None:
            return []
        return await pipeline.admit(announcements, Trust.OWN, "a set", provisional=True)
