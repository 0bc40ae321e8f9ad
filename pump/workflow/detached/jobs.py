"""Starting a detached job once, and following it through restarts and cut links."""

import asyncio
import base64
import pickle
import socket
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from pump.config.endpoint import Endpoint
from pump.errors import Interrupted, PermanentError, TransientError, UnavailableError
from pump.journal.database import Transaction, Work
from pump.journal.workflow import detached, jobs
from pump.journal.workflow.detached import Detached
from pump.journal.workflow.jobs import Job
from pump.retry import keep_trying
from pump.workflow.detached import sweeping
from pump.workflow.detached.links import AgentError, AgentLink, HostLoginError, open_link
from pump.workflow.graph import TaskGraph
from pump.workflow.launcher import Call, Exit, LiveOutput, as_text
from pump.workflow.workers import channel

REMOTE_DIRECTORY = "~/.local/state/pump/jobs"
LONGEST_DELAY = 60.0
# With a host that is away: then a job that has not started fails, and one that has is an alarm.
PATIENCE = 300.0

Commit = Callable[[Work[Any]], Awaitable[Any]]


class Listener(Protocol):
    """The attempt that a detached job reports to."""

    async def answer(self, subject: str, fields: dict[str, Any], commit: Commit) -> object:
        """Deal with an event. What goes through `commit` is done once, however often the event comes."""

    def progress(self, detail: str) -> None: ...

    async def alarm(self, detail: str) -> None: ...


class Start(NamedTuple):
    """All that is needed to start a detached job."""

    call: Call  # on another host, its environment is added to that of the login
    host: Endpoint | None
    python: str  # for the agent on that host
    hello: dict[str, Any] | None  # what a worker or plugin is told
    library: dict[str, str]  # modules to put on its path


class DetachedJob:
    """One attempt at a detached job, which an earlier pump may have begun."""

    def __init__(self, chain: Callable[[], TaskGraph], job: Job, listener: Listener) -> None:
        self._chain = chain
        self._job = job
        self._listener = listener
        self._name = f"{job.task}-{job.id}-"
        self._away_since = 0.0
        self._alarmed = False
        self.record: Detached | None = None
        self.report: dict[str, Any] | None = None

    async def find(self) -> Detached | None:
        """Look for the job's process. Earlier ones for the same work are ended first."""
        chain, work = self._chain(), self._job.order.identity(self._job.task)
        if self._job.claim > 1 and (
            lost := await chain.commit(partial(detached.take_damaged, name=self._name))
        ):
            raise PermanentError(
                f"the journal's record of its process is damaged: see that nothing runs from {lost[0]}, "
                "and then retry it"
            )
        for record, wanted in await chain.commit(sweeping.review):
            if wanted and record.job == self._job.id:
                self.record = record
            elif not wanted and record.work == work and not record.exited:
                try:
                    await sweeping.discard(chain, record)
                except UnavailableError as error:
                    raise TransientError(
                        f"an earlier attempt may still run on {sweeping.place_of(record)}: {error}"
                    ) from None
        if self.record and not sweeping.is_reachable(self.record):
            if time.time() > self.record.deadline:
                raise TransientError(f"it was started on {self.record.machine}, whose pump has not come back")
            await asyncio.sleep(5 * sweeping.INTERVAL)
            raise Interrupted  # leave it to the pump of that machine
        return self.record

    async def run(self, start: Start, output: LiveOutput) -> Exit:
        """Return when the job has ended. If this is cancelled, the job goes on."""
        return await keep_trying(
            partial(self._connect, start, output), on=UnavailableError, longest=LONGEST_DELAY
        )

    async def _connect(self, start: Start, output: LiveOutput) -> Exit:
        host = sweeping.host_of(self.record) if self.record else start.host
        python = self.record.python if self.record else start.python
        try:
            async with open_link(host, python, self._chain().settings.remote) as link:
                return await self._follow(link, await self._recorded(start), start, output)
        except UnavailableError as error:
            cause = f"{host or 'its agent'}: {error}"
            self._away_since = self._away_since or time.monotonic()
            long = time.monotonic() - self._away_since > min(PATIENCE, start.call.timeout)
            hopeless = isinstance(error, HostLoginError | AgentError)
            if not self.record and (long or hopeless):
                raise TransientError(cause) from None
            self._listener.progress(f"{cause}; trying again")
            if long and not self._alarmed:
                self._alarmed = True
                await self._listener.alarm(f"cannot follow the job, which may still be running: {cause}")
            if isinstance(error, HostLoginError):  # servers ban those who fail many logins
                await asyncio.sleep(PATIENCE)
            raise

    async def _recorded(self, start: Start) -> Detached:
        """The journal knows of a process before it can exist."""
        chain, job = self._chain(), self._job
        parent = REMOTE_DIRECTORY if start.host else chain.settings.state / "detached"
        new = Detached(
            directory=f"{parent}/{self._name}{uuid.uuid4().hex[:16]}",
            job=job.id,
            work=job.order.identity(job.task),
            host=start.host.server if start.host else "",
            machine=socket.gethostname(),
            python=start.python,
            deadline=0,
        )

        def work(transaction: Transaction) -> Detached | None:
            record = detached.find(transaction, self.record.directory) if self.record else new
            if record is None or record.over or not jobs.is_claimed(transaction, job):
                return None
            if not record.started:
                record = replace(record, deadline=time.time() + start.call.timeout + PATIENCE)
                detached.put(transaction, record)
            return record

        if (record := await chain.commit(work)) is None:
            raise Interrupted
        self.record = record
        return record

    async def _follow(self, link: AgentLink, record: Detached, start: Start, output: LiveOutput) -> Exit:
        directory, commit = record.directory, self._chain().commit
        job = None if record.started else _request(start)
        link.send({"directory": directory, "job": job, "event": record.event, "printed": record.printed})
        if record.answer:
            _reply(link, *record.answer)
        while "exit" not in (news := await link.receive()):
            self._away_since, self._alarmed = 0.0, False
            output.write(base64.b64decode(news["output"]))
            for event, subject, fields in news["events"]:
                once = partial(self._once, directory, event, asked=subject != channel.LOG)
                answer = await self._listener.answer(subject, fields, once)
                if subject != channel.LOG:
                    await once(partial(_given, answer))  # in case it has committed nothing
                    _reply(link, event, pickle.dumps(answer, channel.PROTOCOL))
            await commit(partial(_advance, directory, news))
        await commit(partial(detached.change, directory=directory, exited=True))
        if "error" in news["exit"]:
            raise TransientError(f"on {sweeping.place_of(record)}: {news['exit']['error']}")
        self.report = news["exit"]["report"]
        return Exit(news["exit"]["code"], as_text(base64.b64decode(news["output"])))

    async def _once(self, directory: str, event: int, work: Work[Any], *, asked: bool) -> Any:
        def unless_done(transaction: Transaction) -> Any:
            record = detached.find(transaction, directory)
            if record is None or record.over or not jobs.is_claimed(transaction, self._job):
                return Interrupted
            if record.event >= event:
                return None
            result = work(transaction)
            answer = (event, pickle.dumps(result, channel.PROTOCOL)) if asked else record.answer
            detached.put(transaction, replace(record, event=event, answer=answer))
            return result

        if (result := await self._chain().commit(unless_done)) is Interrupted:
            raise Interrupted
        return result

    def finish(self, transaction: Transaction) -> None:
        """Give up the process, in the commit that records how the attempt has ended."""
        if self.record:
            detached.change(transaction, self.record.directory, over=True)


def _given(answer: object, _transaction: Transaction) -> object:
    return answer


def _advance(directory: str, news: dict[str, Any], transaction: Transaction) -> None:
    if record := detached.find(transaction, directory):
        event = max([record.event, *(event for event, _, _ in news["events"])])
        detached.put(transaction, replace(record, started=True, event=event, printed=news["printed"]))


def _reply(link: AgentLink, event: int, answer: bytes) -> None:
    link.send([event, base64.b64encode(answer).decode()])


def _request(start: Start) -> dict[str, Any]:
    call = start.call
    return {
        "arguments": list(call.arguments),
        "directory": str(call.directory),
        "environment": dict(call.environment or {}),
        "inherit": bool(start.host) or call.environment is None,
        "timeout": call.timeout,
        "hello": start.hello and base64.b64encode(pickle.dumps(start.hello, channel.PROTOCOL)).decode(),
        "library": start.library,
    }
