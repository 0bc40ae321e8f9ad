"""One attempt at one job, from its claim to the commit of its ending."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from pump.background import in_thread
from pump.config.endpoint import hide_secrets
from pump.config.tasks import CRASH, FAILURE, SUCCESS, Task
from pump.errors import PermanentError, TransientError, explain
from pump.events import Event, Events, Kind
from pump.item import FileStat, WorkItem
from pump.journal.database import Transaction
from pump.journal.workflow import jobs, processed_files
from pump.journal.workflow.jobs import Job, JobResult, JobSpec
from pump.workflow import files
from pump.workflow.commands import CommandBuilder, judge
from pump.workflow.graph import TaskGraph, agree
from pump.workflow.launcher import Launcher
from pump.workflow.plugins import cleanup
from pump.workflow.workers import channel


def step_name(task: str) -> str:
    return f"task {task}"


class Attempt:
    """One attempt at a job, from its command line to its result."""

    def __init__(
        self, chain: Callable[[], TaskGraph], job: Job, item: WorkItem | None, events: Events
    ) -> None:
        self._chain = chain  # what follows a long job is up to the settings of that later time
        self._settings = chain().settings
        self._task: Task = self._settings.tasks[job.task]
        self._job = job
        self._item = item
        self._events = events
        self._init: dict[str, Any] = {}
        self._report: dict[str, Any] | None = None
        self._found: dict[str, FileStat] = {}  # by a scan
        self._done: dict[str, FileStat] = {}

    async def make(self, launcher: Launcher) -> JobResult:
        if self._job.damage:
            return JobResult(FAILURE, f"{self._job.damage}: drop it, and start the work again", final=True)
        try:
            if self._job.order.scan:
                return await self._scan()
            async with launcher.alone(self._job.id, self._task.time_limit, self._progress) as lock:
                self._events.emit(self._job.event(Kind.JOB_STARTED, attempts=self._job.attempts))
                return await self._run(launcher, lock)
        except PermanentError as error:
            return JobResult(FAILURE, str(error), final=True)
        except (OSError, ValueError, TransientError) as error:
            return JobResult(CRASH, f"could not be run: {explain(error)}")

    def _progress(self, detail: str) -> None:
        self._events.emit(self._job.event(Kind.JOB_PROGRESS, detail))

    async def _scan(self) -> JobResult:
        order, pattern = self._job.order, self._task.match

        def wanted(path: str) -> bool:
            found = pattern and pattern.search(path)
            return bool(found and agree(order.key, found.groupdict("")))

        self._found = await in_thread(files.scan, self._settings, order.base_path, wanted)
        return JobResult(SUCCESS)

    async def _run(self, launcher: Launcher, lock: int) -> JobResult:
        task, order = self._task, self._job.order
        paths, local_path = self._files()
        if order.stamp and paths and self._job.claim > 1:
            await in_thread(files.restore, paths[0], order.stamp)
        builder = CommandBuilder(self._settings, task, order, paths, local_path)
        call = builder.call()
        if linked := task.worker or task.plugin:
            self._init = builder.init_message()
        with contextlib.closing(await in_thread(files.Tracker, paths)) as tracker:
            result = judge(
                task, await launcher.run(call, lock, self._answer if linked else None), self._report
            )
            if result.outcome != SUCCESS and await self._has_damaged_its_file():
                return replace(result, final=True)  # its flow fetches the file again, and starts a new job
            if result.outcome != SUCCESS:
                return result
            self._done = await in_thread(tracker.locate)
        if self._item and self._item.location:
            try:
                await self._follow_the_file(self._item, builder.result(), paths[0])
            except PermanentError as error:
                return replace(result, outcome=FAILURE, error=str(error), final=True)
        return result

    async def _has_damaged_its_file(self) -> bool:
        """Whether an attempt has left a downloaded file changed or gone, so that another must not use it."""
        if not (self._item and self._item.location and (before := self._job.order.stamp)):
            return False
        await in_thread(files.restore, self._item.location, before)
        now = await in_thread(files.stamp_of, self._item.location)
        return now is None or not now.is_same_file(before)

    def _files(self) -> tuple[list[str], str | None]:
        if item := self._item:
            return [str(item.path)] if item.path else [], item.local_path
        paths, base = self._job.order.files, os.path.join(self._job.order.base_path, "")
        return paths, paths[0].removeprefix(base) if len(paths) == 1 else None

    async def _follow_the_file(self, item: WorkItem, result: str | None, was: str) -> None:
        if result:
            result = os.path.join(os.path.dirname(was), result)
            if not await in_thread(os.path.isfile, result):
                raise PermanentError(f"it succeeded, but its result {result} is not there")
            await in_thread(files.save, [result])
            item.path = result
        elif (now := next(iter(self._done), was)) != was and now.startswith(f"{item.root}/"):
            item.path = now

    async def _answer(self, subject: str, fields: dict[str, Any]) -> object:
        if subject == channel.HELLO:
            return self._init
        if subject == channel.EXPIRED:
            return await cleanup.expired(self._chain(), self._files()[0], fields["before"], self._job.item)
        if subject == channel.END:
            self._report = fields
            return None
        chain, job, message = self._chain(), self._job, fields["message"]
        section = self._task.checklist_key or job.task
        answer = await chain.commit(lambda t: chain.tell(t, job, section, message, fields["payload"]))
        if message != channel.NEED:
            self._progress(message)
        return answer

    async def settle(self, result: JobResult) -> None:
        chain, job, task = self._chain(), self._job, self._task
        result = replace(result, error=hide_secrets(result.error), output=hide_secrets(result.output))
        # A copy, since the item's other tasks may change it while the journal's thread reads it.
        item = self._item and replace(
            self._item, done=set(self._item.done), saved=self._done.get(self._item.location)
        )

        def work(transaction: Transaction) -> Event | None:
            if not jobs.is_claimed(transaction, job):
                return None
            scanned = job.order.scan and result.outcome == SUCCESS
            final = self._enqueue_scanned(transaction, chain) if scanned else result
            event = chain.finish(transaction, task, job, final, notify=not scanned)
            if self._done and not task.repeats:
                processed_files.add(transaction, task.name, job.order.each, self._done, time.time())
            if item and result.outcome == SUCCESS:
                results = jobs.results(transaction, job.run)
                whole = results and all(each.outcome == SUCCESS for each in results)
                jobs.keep_item(
                    transaction, replace(item, done=item.done | {step_name(task.name)}) if whole else item
                )
            return None if scanned else event

        if event := await chain.commit(work):
            self._events.emit(event)

    def _enqueue_scanned(self, transaction: Transaction, chain: TaskGraph) -> JobResult:
        """Make the jobs for what a scan has found."""
        task, job = self._task, self._job
        flows_own = jobs.open_for_items(transaction, task.name)
        taken = {path for other in flows_own for path in other.order.files}
        orders: list[JobSpec] = []
        for each in chain.fan_outs.get(task.name, ()):
            repeat = task.repeats or job.order.again
            done = {} if repeat else processed_files.find(transaction, task.name, each, list(self._found))
            left = {
                os.fsencode(path): stamp
                for path, stamp in self._found.items()
                if path not in taken and done.get(path) != (stamp.size, stamp.mtime_ns)
            }
            order = replace(job.order, scan=False, each=each)
            if task.plugin:
                orders += [replace(order, paths=tuple(left))] if left else []
            else:
                orders += [replace(order, paths=(path,), stamp=stamp) for path, stamp in left.items()]
        jobs.add(transaction, task.name, orders, time.time(), run=job.run, root=job.root)
        summary = (
            f"files that match in {job.order.base_path}: {len(self._found):,}; jobs for them: {len(orders):,}"
        )
        return JobResult(SUCCESS, output=summary)
