"""One attempt at one job, from its claim to the commit of its ending."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from pump.background import in_thread
from pump.config.endpoint import hide_secrets
from pump.config.nowcast import DECIDER_MODULE, LOCALHOST
from pump.config.tasks import CRASH, FAILURE, SUCCESS, Task
from pump.errors import Interrupted, PermanentError, TransientError, explain
from pump.events import Event, Events, Kind
from pump.item import FileStat, WorkItem
from pump.journal.database import Transaction
from pump.journal.workflow import checklist, jobs, processed_files
from pump.journal.workflow.jobs import Job, JobResult, JobSpec
from pump.workflow import files, nowcast, placement
from pump.workflow.commands import CommandBuilder, judge, worker_init
from pump.workflow.detached.jobs import Commit, DetachedJob, Start
from pump.workflow.graph import TaskGraph, agree
from pump.workflow.launcher import Exit, Launcher, LiveOutput, output_file
from pump.workflow.plugins import cleanup
from pump.workflow.workers import channel, logs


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
        self._detached = DetachedJob(chain, job, self)
        self._interrupted = False

    async def make(self, launcher: Launcher) -> JobResult:
        if self._job.damage:
            return JobResult(FAILURE, f"{self._job.damage}: drop it, and start the work again", final=True)
        try:
            if self._job.order.scan:
                return await self._scan()
            async with launcher.locks.alone(self._job.id, self._task.time_limit, self.progress) as lock:
                return await self._run(launcher, lock)
        except Interrupted:
            self._interrupted = True
            return JobResult(CRASH)
        except PermanentError as error:
            return JobResult(FAILURE, str(error), final=True)
        except (OSError, ValueError, TransientError) as error:
            return JobResult(CRASH, f"could not be run: {explain(error)}")

    def progress(self, detail: str) -> None:
        self._events.emit(self._job.event(Kind.JOB_PROGRESS, detail))

    async def alarm(self, detail: str, commit: Commit | None = None) -> None:
        chain, event = self._chain(), self._job.event(Kind.ALARM, detail)
        if self._task.notify != "never":
            await (commit or chain.commit)(lambda transaction: chain.notices.add(transaction, event))
            self._events.emit(event)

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
        # Only a job that has been claimed before can have a process, whatever the settings now say.
        found = await self._detached.find() if self._job.claim > 1 or self._may_detach() else None
        if found:
            await self._chain().commit(lambda transaction: jobs.keep_start(transaction, self._job))
        self._events.emit(
            self._job.event(Kind.JOB_STARTED, "found again" if found else "", self._job.attempts)
        )
        if order.stamp and paths and self._job.claim > 1 and not found:
            await in_thread(files.restore, paths[0], order.stamp)
        builder = CommandBuilder(self._settings, task, order, paths, local_path)
        start = await self._start(builder)
        before = order.stamp if found else None
        tracker = await in_thread(files.Tracker, paths, before) if paths else files.Tracker(())
        with contextlib.closing(tracker):
            result = judge(task, await self._execute(start, launcher, lock), self._report)
            if result.outcome != SUCCESS and await self._has_damaged_its_file():
                return replace(result, final=True)  # its flow fetches the file again, and starts a new job
            if result.outcome != SUCCESS:
                return result
            self._done = await in_thread(tracker.locate) if paths else {}
        if self._item and self._item.location:
            try:
                await self._follow_the_file(self._item, builder.result(), paths[0])
            except PermanentError as error:
                return replace(result, outcome=FAILURE, error=str(error), final=True)
        return result

    def _may_detach(self) -> bool:
        launch = nowcast.launch_of(self._job)
        return bool(self._task.detach or self._task.host or (launch and launch.host != LOCALHOST))

    async def _start(self, builder: CommandBuilder) -> Start:
        settings, task, launch = self._settings, self._task, nowcast.launch_of(self._job)
        call = placement.launched(settings, task, launch) if launch else builder.call()
        hello = builder.init_message() if task.worker or task.plugin else None
        if task.worker == DECIDER_MODULE:
            if not (hello and (question := nowcast.question_of(self._job))):
                raise PermanentError("only a worker's message starts this task")
            hello |= question | {"config": settings.nowcast}
            call = call._replace(module="")  # a warm process could keep an installed system's old code
        arguments = (settings, task, call, hello, launch)
        if task.has_own_environment:
            return await in_thread(placement.place, *arguments)
        return placement.place(*arguments)

    async def _execute(self, start: Start, launcher: Launcher, lock: int) -> Exit:
        file, detached = output_file(self._settings.state, self._job.id), self._detached
        if not detached.record and self._job.claim > 1:
            file.unlink(missing_ok=True)  # of an earlier attempt
        with contextlib.closing(LiveOutput(file)) as output:
            try:
                if detached.record or self._may_detach():
                    exit = await detached.run(start, output)
                    self._report = detached.report
                    return exit
                self._init = start.hello or {}
                return await launcher.run(start.call, lock, self.answer if start.hello else None, output)
            finally:
                # A detached job's goes with its process.
                if output.has_file and not detached.record:
                    file.unlink(missing_ok=True)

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

    async def answer(self, subject: str, fields: dict[str, Any], commit: Commit | None = None) -> object:
        """Deal with what a worker or plugin has sent."""
        chain, job = self._chain(), self._job
        commit = commit or chain.commit
        if subject == channel.HELLO:
            return self._init
        if subject == channel.EXPIRED:
            return await cleanup.expired(chain, self._files()[0], fields["before"], job.item)
        if subject == channel.END:
            self._report = fields
        elif subject == channel.LOG:
            await self._log(fields, commit)
        elif subject == channel.LAUNCH:
            launch = msgspec.convert(fields, nowcast.Launch)
            if cause := nowcast.refusal(chain.settings, launch):
                return cause
            await commit(lambda transaction: nowcast.start(transaction, chain, launch, job) and None)
        else:
            answer = await commit(lambda t: self._tell(t, chain, fields["message"], fields["payload"]))
            if fields["message"] != channel.NEED:
                self.progress(fields["message"])
            return answer
        return None

    def _tell(self, transaction: Transaction, chain: TaskGraph, message: str, payload: Any) -> Any:
        task, job = self._task, self._job
        if message == channel.NEED and nowcast.name_of(self._settings, task):
            return checklist.section(transaction, str(payload))  # a system's checklist has no keys
        answer = chain.tell(transaction, job, task.checklist_key or job.task, message, payload)
        if message not in (channel.NEED, channel.CLEAR_CHECKLIST):
            nowcast.hear(transaction, chain, task, job, message, payload)
        return answer

    async def _log(self, record: dict[str, Any], commit: Commit) -> None:
        if record["line"] is not None:
            try:
                directory = worker_init(self._settings, None)["logs"]
                await in_thread(logs.append, directory, record["level"], record["line"])
            except OSError as error:
                self.progress(f"cannot write its log: {explain(error)}")
        if record["alarm"] is not None:
            await self.alarm(f"CRITICAL: {hide_secrets(record['alarm'])}", commit)

    async def settle(self, result: JobResult) -> None:
        if self._interrupted:
            return
        chain, job, task = self._chain(), self._job, self._task
        decision = None
        if task.worker == DECIDER_MODULE and result.outcome == SUCCESS:
            decision, result = (
                msgspec.convert(result.payload, nowcast.AfterResult),
                replace(result, payload=None),
            )
        result = replace(result, error=hide_secrets(result.error), output=hide_secrets(result.output))
        # A copy, since the item's other tasks may change it while the journal's thread reads it.
        item = self._item and replace(
            self._item, done=set(self._item.done), saved=self._done.get(self._item.location)
        )

        def work(transaction: Transaction) -> list[Event]:
            if not jobs.is_claimed(transaction, job):
                return []
            self._detached.finish(transaction)
            scanned = job.order.scan and result.outcome == SUCCESS
            final = self._enqueue_scanned(transaction, chain) if scanned else result
            event = chain.finish(transaction, task, job, final, notify=not scanned)
            if event.kind is not Kind.JOB_RETRY and not job.order.scan:
                nowcast.hear_ending(transaction, chain, task, job, result)
            alarms = nowcast.carry_out(transaction, chain, job, decision) if decision else []
            if self._done and not task.repeats:
                processed_files.add(transaction, task.name, job.order.each, self._done, time.time())
            if item and result.outcome == SUCCESS:
                results = jobs.results(transaction, job.run)
                whole = results and all(each.outcome == SUCCESS for each in results)
                jobs.keep_item(
                    transaction, replace(item, done=item.done | {step_name(task.name)}) if whole else item
                )
            return [] if scanned else [event, *alarms]

        for event in await chain.commit(work):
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
