"""The workflow as the service sees it."""

import asyncio
import importlib.util
import time
from functools import partial
from pathlib import Path

from pump.background import at_most, wait_for
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.config.workflow import stages_of
from pump.errors import SettingsError, missing_extra, printable
from pump.events import Event, Events, Kind
from pump.item import FileUse, Step, StepGroup, WorkItem
from pump.journal import Journal
from pump.journal.workflow import jobs
from pump.notify.notifier import Notifier
from pump.workflow.attempt import step_name
from pump.workflow.deadlines import Deadlines
from pump.workflow.detached.sweeping import keep_sweeping
from pump.workflow.graph import TaskGraph, values_of_for_each
from pump.workflow.programs import problems
from pump.workflow.runner import POLL, Runner
from pump.workflow.schedules import Schedules
from pump.workflow.set_tracker import FetchMissing, SetTracker
from pump.workflow.workers.config import read_config

LAST_NOTICES = 1.5  # at a stop; the rest are sent at the next start
STOP_LIMIT = 7.0  # a journal that cannot be written must not hold up a stop


def preflight(settings: Settings, *, programs: bool = True) -> None:
    """Raise SettingsError if an extra or `config` is missing, or with `programs` what a task would run."""
    mail = any(each.email for each in (settings.notices, *settings.task, *settings.set))
    if mail and not importlib.util.find_spec("aiosmtplib"):
        raise missing_extra("email", "sending e-mail")
    if isinstance(settings.config, Path):
        read_config(settings.config)
    values_of_for_each(settings)
    if programs and (found := asyncio.run(problems(settings))):
        raise SettingsError("\n".join(found))


class Workflow:
    """Runs a pump's tasks, sets and schedules."""

    def __init__(self, settings: Settings, journal: Journal, events: Events, fetch: FetchMissing) -> None:
        self._events = events
        self._fetch = fetch
        self._started = time.time()
        self._stop = asyncio.Event()
        self._changed = asyncio.Event()
        self._reloaded = asyncio.Event()
        self._adopt(TaskGraph(settings, journal.database))
        self._runner = Runner(self.chain, events, root=0)
        self._notifier = Notifier(settings, journal.database)

    def _adopt(self, chain: TaskGraph) -> None:
        self.chain = chain
        self._sets = SetTracker(chain, self._events, self._fetch, self._started)

    def stages(self, flow: Flow) -> list[StepGroup]:
        """What the flow does to each item between its `after_work` hooks and its outputs."""
        stages = [
            tuple(
                Step(step_name(name), partial(self._runner.run_on, name), checkpoint=True) for name in names
            )
            for names in stages_of(flow)
        ]
        return (
            [*stages, (Step("sets", self._count, file=FileUse.NONE),)]
            if self._sets.of_flow(flow.name)
            else stages
        )

    async def _count(self, item: WorkItem) -> None:
        if await self._sets.count(item):
            self._runner.wake.set()

    def reconfigure(self, settings: Settings) -> None:
        """Take up reloaded settings. Running jobs go on."""
        self._adopt(TaskGraph(settings, self.chain.database))
        self._runner.reconfigure(self.chain)
        self._notifier.reconfigure(settings)
        self._reloaded.set()
        self._changed.set()

    def wake(self) -> None:
        """A command has changed the journal."""
        self._runner.wake.set()
        self._changed.set()

    async def run(self, *, scheduling: bool = True) -> None:
        """Return once stopped, in a few seconds at most. Without `scheduling`, the clock starts nothing."""
        notifier = self._notifier
        with self._events.listening(notifier):
            async with asyncio.TaskGroup() as group:
                runner = group.create_task(self._runner.run(), name="jobs")
                background = (self._keep_time(scheduling), notifier.keep_sending(), self._check_programs())
                others = [group.create_task(loop, name="workflow") for loop in background]
                others.append(group.create_task(keep_sweeping(lambda: self.chain), name="detached jobs"))
                filing = group.create_task(notifier.keep_saving(), name="notices")
                await self._stop.wait()
                others[0].cancel()
                await asyncio.wait([runner], timeout=STOP_LIMIT - LAST_NOTICES)
                async with at_most(LAST_NOTICES):
                    await notifier.file()
                    await notifier.send()
                for task in (runner, filing, *others):
                    task.cancel()

    async def _check_programs(self) -> None:
        """A task that cannot run is an alarm, and fails its own jobs. All else goes on."""
        while True:
            for problem in await problems(self.chain.settings):
                self._events.emit(Event(Kind.ALARM, subject="tasks", detail=printable(problem)))
            await wait_for(self._reloaded, None)

    async def _keep_time(self, scheduling: bool) -> None:
        while True:
            chain, tracker, schedules = self.chain, self._sets, Schedules(self.chain)
            deadlines = Deadlines(chain, self._events)
            timed = chain.settings.set or chain.timed or any(task.schedule for task in chain.settings.task)
            await tracker.begin()
            while chain is self.chain:
                ticks = (schedules.tick, tracker.tick, deadlines.tick) if scheduling else (tracker.tick,)
                for tick in ticks:
                    if await tick(time.time()):
                        self._runner.wake.set()
                await wait_for(self._changed, POLL - time.time() % POLL if timed else None)

    async def sources_are_empty(self) -> None:
        """Then a set's silence is no backlog. Short runs would otherwise never fetch what it lacks."""
        tracker = self._sets
        await tracker.begin()
        await tracker.tick(time.time(), drained=True)

    async def failed_jobs(self) -> int:
        """How many that no item stands for have failed since the start, and are dead or wait for a retry."""
        return await self.chain.database.run(lambda t: jobs.count_failed(t, self._started))

    async def idle(self) -> None:
        """Return when no job is running or due, and each notice has had a try."""
        await self._runner.idle()
        await self._notifier.file()
        await self._notifier.send()

    def stop(self) -> None:
        self._stop.set()
        self._runner.stop()
