"""The one runner of jobs, whatever has started them."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from pump.background import in_thread, wait_for
from pump.config.endpoint import redact
from pump.config.tasks import CRASH, SUCCESS
from pump.config.workflow import base_path_of
from pump.errors import Interrupted, PermanentError
from pump.events import Events
from pump.item import WorkItem
from pump.journal.database import Transaction
from pump.journal.items import routes
from pump.journal.workflow import jobs, runs
from pump.journal.workflow.jobs import Job, JobResult, JobSpec
from pump.workflow import files
from pump.workflow.attempt import Attempt
from pump.workflow.graph import TaskGraph
from pump.workflow.launcher import Launcher

POLL = 1.0  # for what other pumps and commands change
STOP_TIMEOUT = 2.0  # for running jobs to finish at a stop


class _Waiter(NamedTuple):
    """An item that waits for its job."""

    item: WorkItem
    news: asyncio.Event


class Runner:
    """Claims and runs the jobs of one task."""

    def __init__(self, chain: TaskGraph, events: Events, root: int) -> None:
        """With a `root`, only the jobs of that chain are run."""
        self.chain = chain
        self.wake = asyncio.Event()
        self._events = events
        self._root = root
        self._running: dict[int, tuple[Job, asyncio.Task[None]]] = {}
        self._ending: set[int] = set()  # these have been told to end, or are being committed
        self._replaced: set[int] = set()  # a claim has seen the end of these, and has filled their places
        self._waiters: dict[int, _Waiter] = {}  # by run
        self._watchers: list[asyncio.Event] = []
        self._between_claims = asyncio.Event()
        self._stopping = False

    def reconfigure(self, chain: TaskGraph) -> None:
        self.chain = chain
        self._tell_all()

    def stop(self) -> None:
        self._stopping = True
        self.wake.set()

    async def idle(self) -> None:
        self._watchers.append(watcher := asyncio.Event())
        self.wake.set()
        await watcher.wait()

    async def run(self) -> None:
        launcher, owner = Launcher(self.chain.settings.state), self.chain.database.owner
        with contextlib.closing(launcher):
            await self.chain.commit(lambda transaction: jobs.release(transaction, owner))
            async with asyncio.TaskGroup() as group:
                while not self._stopping:
                    watchers = list(self._watchers)
                    busy = bool(self._running)
                    for job in await self._claim():
                        task = group.create_task(self._attend(job, launcher), name=f"job {job.id}")
                        task.add_done_callback(partial(self._gone, job))
                        self._running[job.id] = job, task
                    for watcher in () if busy or self._running else watchers:
                        self._watchers.remove(watcher)
                        watcher.set()
                    await wait_for(self.wake, POLL if self.chain.active else None)
                self._tell_all()
                if self._running:
                    await asyncio.wait([task for _, task in self._running.values()], timeout=STOP_TIMEOUT)
                self._abort(self._running)
            await self.chain.commit(lambda transaction: jobs.release(transaction, owner))

    def _tell_all(self) -> None:
        self.wake.set()
        for waiter in self._waiters.values():
            waiter.news.set()

    async def _claim(self) -> list[Job]:
        chain, awaited = self.chain, list(self._waiters)
        if not (chain.active or self._running):
            return []
        room = chain.settings.max_jobs - len(self._running)
        mine = {(job.id, job.claim) for job, _ in self._running.values()}

        def work(transaction: Transaction) -> tuple[list[Job], list[int]]:
            now, claims, kept = time.time(), jobs.claims(transaction), [number for number, _ in mine]
            if any(number not in kept for number, _, _ in claims):
                jobs.release(transaction, chain.database.owner, kept)
                claims = jobs.claims(transaction)
            lost = [number for number, _ in mine - {(number, claim) for number, claim, _ in claims}]
            busy, due = Counter(task for _, _, task in claims), []
            ready = room > 0 and (bool(mine) or jobs.any_open(transaction))
            for task in map(
                chain.active.__getitem__, chain.active.keys() - runs.paused(transaction) if ready else ()
            ):
                if (free := min(room, task.concurrency - busy[task.name])) > 0:
                    due += jobs.waiting(transaction, task.name, now, free, awaited, self._root)
            due = [job for job in due if job.id not in lost]  # its last process has yet to end
            due.sort(key=lambda job: (-chain.active[job.task].priority, job.due, job.id))
            return jobs.claim(transaction, chain.database.owner, due[: max(room, 0)], now), lost

        self._between_claims.clear()
        try:
            claimed, lost = await chain.commit(work)
        finally:
            self._between_claims.set()
        self._replaced.update(self._ending.intersection(lost) if claimed else ())
        self._abort(lost)
        return claimed

    def _abort(self, numbers: Collection[int]) -> None:
        for number in (self._running.keys() & numbers) - self._ending:
            self._ending.add(number)
            self._running[number][1].cancel()

    async def _attend(self, job: Job, launcher: Launcher) -> None:
        """A job that is not settled here is released by the next claim."""
        waiter = self._waiters.get(job.run)
        if job.task in self.chain.active and (waiter or not job.item) and not self._stopping:
            attempt = Attempt(lambda: self.chain, job, waiter.item if waiter else None, self._events)
            result = await attempt.make(launcher)
            self._ending.add(job.id)
            # A service manager's SIGTERM reaches the jobs too, and is no fault of theirs.
            if not (self._stopping and result.outcome == CRASH):
                # So that the next job's claim shares the commit of this one's end.
                await self._between_claims.wait()
                self.wake.set()
                await attempt.settle(result)

    def _gone(self, job: Job, _task: object) -> None:
        del self._running[job.id]
        self._ending.discard(job.id)
        if job.id not in self._replaced or len(self._running) + 1 >= self.chain.settings.max_jobs:
            self.wake.set()
        self._replaced.discard(job.id)
        if waiter := self._waiters.get(job.run):
            waiter.news.set()

    async def run_on(self, name: str, item: WorkItem) -> str | None:
        """A flow's step: return when the task is done with the item, or say why it passes the item by."""
        task = self.chain.active.get(name)
        if task is None:
            return "it is not active"
        if task.match and not task.match.search(item.local_path):
            return f"its match is not found in {item.local_path}"
        if self._stopping:
            raise Interrupted
        chain, order = self.chain, await self._order(name, item)
        about = (item.id, item.flow, redact(item.url))
        run = await chain.commit(
            lambda t: jobs.resume(t, item.id, name, time.time()) or chain.start(t, task, order, item=about)
        )
        self._waiters[run] = _Waiter(item, asyncio.Event())
        self.wake.set()
        try:
            results = await self._endings(name, run)
        finally:
            del self._waiters[run]
            self._abort([job.id for job, _ in self._running.values() if job.run == run])
        for result in results:
            if result.outcome != SUCCESS:
                raise PermanentError(result.error)
        return None

    async def _order(self, name: str, item: WorkItem) -> JobSpec:
        task, path = self.chain.active[name], item.path
        groups = found.groupdict("") if task.match and (found := task.match.search(item.local_path)) else {}
        flows = [flow for flow in self.chain.settings.flow if flow.name == item.flow]
        return JobSpec(
            key={field: groups[field] for field in self.chain.keys[name] if field in groups},
            fields={"url": redact(item.url), "rel_path": item.rel_path, "flow": item.flow},
            base_path=base_path_of(task, flows) or item.root,
            paths=(os.fsencode(path),) if path else (),
            stamp=await in_thread(files.stamp_of, str(path)) if path else None,
        )

    async def _endings(self, name: str, run: int) -> list[JobResult]:
        item, news = self._waiters[run]

        def look(transaction: Transaction) -> tuple[list[JobResult] | None, bool]:
            return jobs.results(transaction, run), (item.id, item.claim) in routes.valid_claims(
                transaction, [item]
            )

        while True:
            results, ours = await self.chain.database.run(look)
            under_way = any(job.run == run for job, _ in self._running.values())
            if results is not None:
                return results
            if not ours or (self._stopping and not under_way):
                raise Interrupted
            if name not in self.chain.active and not under_way:
                return []
            await wait_for(news, 5 * POLL)
