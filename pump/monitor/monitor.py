"""Keeps an eye on a running pump: it raises the alarms, and has the status ready for whoever asks."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

import msgspec

from pump.background import at_most, running, wait_for
from pump.config.settings import Settings
from pump.config.workflow import stages_of
from pump.errors import PumpError
from pump.events import Event, Events, recording
from pump.flow.snapshot import PipelineSnapshot
from pump.journal import Journal, reassignment
from pump.journal.items.admin import Counts
from pump.journal.workflow import deadlines
from pump.journal.workflow.job_admin import JobAdmin
from pump.monitor.audit import AuditTrail
from pump.monitor.charts import ChartWriter
from pump.monitor.counters import Counters
from pump.monitor.flow_health import FlowHealth
from pump.monitor.history import History
from pump.monitor.journal_alarms import JournalAlarms, stranded_advice
from pump.monitor.renames import RenameTracker
from pump.monitor.status import (
    NAMESPACE,
    SAVE_INTERVAL,
    FlowStatus,
    Process,
    Snapshot,
    State,
    Status,
    merge,
    saved_snapshots,
)
from pump.periodic import Periodic

LOOK_INTERVAL = 1.0
ASK_INTERVAL = 10.0
ANSWER_TIMEOUT = 2.0  # for a fresh figure; a journal or a broker in trouble must not hide the status
COUNTED_PER_SECOND = 50_000  # so a journal of a million items is counted at most every 20 s


@contextlib.asynccontextmanager
async def if_answered() -> AsyncIterator[None]:
    """For what a status can do without. The status itself names the journal's trouble."""
    with contextlib.suppress(PumpError):
        async with at_most(ANSWER_TIMEOUT):
            yield


class ObservedFlow(Protocol):
    """All that the monitor may ask of a running flow."""

    def snapshot(self) -> PipelineSnapshot: ...

    async def count_backlogs(self) -> None: ...


class Monitor:
    """Gathers the flows' snapshots and events into a status, and raises alarms from it."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        events: Events,
        pipelines: Mapping[str, ObservedFlow],
        instance: int,
    ) -> None:
        self.counters = Counters()
        self.history = History(journal, settings)
        self.audit_trail = AuditTrail(journal.database)
        self._charts = ChartWriter(journal.database, self.counters)
        self.health: dict[str, FlowHealth] = {}
        self.process = Process(host=socket.gethostname(), pid=os.getpid(), started_at=time.time())
        self.settings = settings
        self._journal = journal
        self._events = events
        self._pipelines = pipelines
        # A pump that starts again finds its counts under the same key.
        self._key = f"{self.process.host} {settings.state} {instance}" if journal.shared else "local"
        self._before: dict[str, FlowStatus] = {}
        self._others: dict[str, Snapshot] = {}
        self.counts: dict[str, Counts] = {}
        self._counted_at = 0.0
        self._changed = asyncio.Event()  # set when the other pumps should not wait for the next snapshot
        self._in_a_job: set[str] = set()  # flows
        self._renames = RenameTracker(journal, self._key)
        self._recount = Periodic(self._ask_journal, self._interval)
        self._refreshers = [self._recount, Periodic(self._ask_sources, self._interval)]

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        self._others = await saved_snapshots(self._journal, time.time())
        self._before = self._others.pop(self._key, Snapshot(None, {})).flows
        self.follow(self.settings)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._sign_off)
            stack.enter_context(self._events.listening(self.counters.note))
            stack.enter_context(recording(self._events, self.history.note))
            self.history.pruning.soon()
            loops = [self.history.keep(), self._keep_looking(), self._keep_saving()]
            for loop in (*loops, *(each.run() for each in (*self._refreshers, self.history.pruning))):
                await stack.enter_async_context(running(loop, "monitor"))
            await self.recount()
            yield

    def _interval(self) -> float:
        return min(ASK_INTERVAL, self.settings.stuck_after / 4)

    def follow(self, settings: Settings) -> None:
        self.settings = self.history.settings = settings
        self._alarms = JournalAlarms(settings, self._journal.database, self._events)
        self.declare(flows=tuple(flow.name for flow in settings.flow), tasks=tuple(settings.tasks))
        self._recount.soon()
        if self._journal.shared:
            self._changed.set()
        for name in {flow.name for flow in settings.flow} - self.health.keys():
            before = self._before.get(name, FlowStatus())
            self.health[name] = FlowHealth(name, self.counters.flows[name], before, time.time())
        for flow in settings.flow:
            self.health[flow.name].expect_every = flow.expect_every

    def declare(self, **facts: object) -> None:
        """Change what the status says of this process."""
        self.process = msgspec.structs.replace(self.process, **facts)

    async def status(self) -> Status:
        await self.refresh()
        return self.latest_status()

    def latest_status(self) -> Status:
        """The status from the figures at hand, without asking the journal or the sources."""
        names = [flow.name for flow in self.settings.flow]
        return merge([self.snapshot(), *self._others.values()], names, self.counts, time.time())

    async def count_if_cheap(self) -> None:
        """Count the items again, unless there are so many that this is left to the usual interval."""
        if sum(map(sum, self.counts.values())) < COUNTED_PER_SECOND / 10:
            await self.count()

    def recount_soon(self) -> None:
        """Have the journal's figures read again, however many items it has."""
        self._counted_at = 0.0
        self._recount.soon()

    async def refresh(self) -> None:
        async with at_most(ANSWER_TIMEOUT):
            await asyncio.gather(*(refresher.now() for refresher in self._refreshers))

    async def recount(self) -> None:
        """Bring the counts up to date, follow renames, and raise the alarms for stranded and dead items."""
        async with at_most(ANSWER_TIMEOUT):
            await self._recount.now()

    def snapshot(self) -> Snapshot:
        now, error = time.time(), self._journal.database.error
        flows = {
            name: health.status(self._look_at(name), error, self.settings.stuck_after, now)
            for name, health in self.health.items()
        }
        flows = {  # of a flow that this pump no longer has, only the counts still hold
            name: flow if name in self.process.flows else msgspec.structs.replace(flow, state=State.STOPPED)
            for name, flow in (self._before | flows).items()
        }
        return Snapshot(msgspec.structs.replace(self.process, journal_trouble=error), flows, now)

    def _look_at(self, flow: str) -> PipelineSnapshot | None:
        return self._pipelines[flow].snapshot() if flow in self._pipelines else None

    async def _keep_looking(self) -> None:
        states: list[State] = []
        dead = 0
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            now = time.time()
            for name, health in self.health.items():
                health.look(self._look_at(name), now, in_a_job=name in self._in_a_job)
                if self._journal.shared:
                    heard = now if self._journal.database.error else self._received_elsewhere(name)
                    health.share(heard, delay=2 * (SAVE_INTERVAL + LOOK_INTERVAL))
            if dead != (dead := sum(counters.dead for counters in self.counters.flows.values())):
                self._recount.soon()
            flows = self.snapshot().flows
            if self._journal.shared and states != (states := [flow.state for flow in flows.values()]):
                self._changed.set()
            for name, pipeline in list(self._pipelines.items()):
                for alarm in self.health[name].alarms(pipeline.snapshot(), flows[name], now):
                    if await self._is_news(alarm, flows[name]):
                        self._events.emit(alarm)

    def _received_elsewhere(self, name: str) -> float:
        shares = (each.flows[name] for each in self._others.values() if name in each.flows)
        return max((share.last_received_at or 0 for share in shares), default=0)

    async def _is_news(self, alarm: Event, own: FlowStatus) -> bool:
        """Whether this pump is to raise the alarm. Only one of those that run a flow reports its silence."""
        if not (self._journal.shared and alarm.subject == "quiet"):
            return True
        since = max(own.last_received_at or 0, self._received_elsewhere(alarm.flow))
        async with if_answered():
            return await self._alarms.claim_silence(alarm, since)
        return True

    async def _keep_saving(self) -> None:
        saved = Snapshot(None, {})
        while True:
            await wait_for(self._changed, SAVE_INTERVAL)
            snapshot = self.snapshot()
            # Where the journal is shared, the others take a fresh snapshot as a sign of life.
            if self._journal.shared or (snapshot.process, snapshot.flows) != (saved.process, saved.flows):
                await self._save(saved := snapshot)
            await self._charts.save()
            await self.audit_trail.flush()
            await self._read_others()

    async def _read_others(self) -> None:
        if self._journal.shared:
            self._others = await saved_snapshots(self._journal, time.time())
            self._others.pop(self._key, None)

    async def _save(self, snapshot: Snapshot) -> None:
        await self._journal.store(NAMESPACE).write({self._key: msgspec.json.encode(snapshot)})

    async def _sign_off(self) -> None:
        async with at_most(ANSWER_TIMEOUT):
            await self.history.flush()
            await self._save(Snapshot(None, self.snapshot().flows, time.time()))
            await self._charts.save()
            await self.audit_trail.flush()

    async def count(self) -> None:
        self.counts, self._counted_at = await self._journal.admin.counts(), time.monotonic()
        for name, health in self.health.items():
            health.recount(self.counts.get(name, Counts()))

    async def _ask_journal(self) -> None:
        if time.monotonic() - self._counted_at > sum(map(sum, self.counts.values())) / COUNTED_PER_SECOND:
            await self.count()
        jobs = await JobAdmin(self._journal.database).counts() if self.settings.task else {}
        tasks = {task for task, counts in jobs.items() if counts["running"] or counts["waiting"]}
        self._in_a_job = {
            flow.name
            for flow in self.settings.flow
            if any(counts["running"] for counts in jobs.values())
            and any(map(tasks.intersection, stages_of(flow)))
        }
        await self._read_others()
        timed = [task.name for task in self.settings.task if task.active and task.deadline]
        late = await self._journal.database.read(lambda t: deadlines.find(t, "late", timed)) if timed else []
        self.declare(late=late)
        await self._find_stranded()
        for name in [flow.name for flow in self.settings.flow]:
            await self._alarms.report_dead(name)

    async def _find_stranded(self) -> None:
        """Raise an alarm for work whose flow or task no running pump has, unless it was only renamed."""
        await self._renames.take_up(self.settings)
        pumps = [self.process, *(each.process for each in self._others.values() if each.process)]
        flows, tasks = {name for p in pumps for name in p.flows}, {name for p in pumps for name in p.tasks}
        if await self._renames.hand_over(flows, tasks):
            await self.count()
        jobs, before = await self._journal.database.read(reassignment.open_jobs), self.process
        waiting = {name for name, counts in self.counts.items() if counts.waiting}
        self.declare(
            stranded_flows={name: stranded_advice("flow", name, "items") for name in sorted(waiting - flows)},
            stranded_tasks={
                name: stranded_advice("task", name, "jobs") for name in sorted(jobs.keys() - tasks)
            },
        )
        if self.process != before:
            self._changed.set()
        await self._alarms.report_stranded(before, self.process)

    async def _ask_sources(self) -> None:
        await asyncio.gather(*(pipeline.count_backlogs() for pipeline in self._pipelines.values()))
