"""Starting a detached job once, following it through restarts and cut links, and ending it."""

import asyncio
import base64
import logging
import pickle
import socket
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from pump.config.endpoint import Endpoint
from pump.errors import Interrupted, PermanentError, PumpError, TransientError, UnavailableError, explain
from pump.journal.database import Transaction, Work
from pump.journal.workflow import detached, jobs
from pump.journal.workflow.detached import Detached
from pump.journal.workflow.jobs import Job
from pump.retry import keep_trying
from pump.workflow.detached.links import AgentError, AgentLink, HostLoginError, open_link
from pump.workflow.graph import TaskGraph
from pump.workflow.launcher import Call, Exit, LiveOutput, as_text, output_file
from pump.workflow.workers import channel

logger = logging.getLogger("pump")

REMOTE_DIRECTORY = "~/.local/state/pump/jobs"
LONGEST_DELAY = 60.0
PATIENCE = (
    300.0  # with a host that is away: then a job that has not started fails, and one that has is an alarm
)
DISCARD_TIMEOUT = 60.0
SWEEP = 1.0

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
        for record, wanted in await chain.commit(_review):
            if wanted and record.job == self._job.id:
                self.record = record
            elif not wanted and record.work == work and not record.exited:
                try:
                    await discard(chain, record)
                except UnavailableError as error:
                    raise TransientError(
                        f"an earlier attempt may still run on {_place(record)}: {error}"
                    ) from None
        if self.record and not _is_reachable(self.record):
            if time.time() > self.record.deadline:
                raise TransientError(f"it was started on {self.record.machine}, whose pump has not come back")
            await asyncio.sleep(5 * SWEEP)
            raise Interrupted  # leave it to the pump of that machine
        return self.record

    async def run(self, start: Start, output: LiveOutput) -> Exit:
        """Return when the job has ended. If this is cancelled, the job goes on."""
        return await keep_trying(
            partial(self._connect, start, output), on=UnavailableError, longest=LONGEST_DELAY
        )

    async def _connect(self, start: Start, output: LiveOutput) -> Exit:
        host = _host(self.record) if self.record else start.host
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
            raise TransientError(f"on {_place(record)}: {news['exit']['error']}")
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


def _host(record: Detached) -> Endpoint | None:
    """The name keeps its letter case, which counts in ~/.ssh/config."""
    if not record.host:
        return None
    url = Endpoint.parse(record.host)
    at = record.host.lower().rindex(url.host)
    return Endpoint("ssh", record.host[at : at + len(url.host)], url.port, user=url.user)


def _place(record: Detached) -> str:
    return record.host or record.machine


def _is_reachable(record: Detached) -> bool:
    """A local job of a shared journal may be on another machine."""
    return bool(record.host) or record.machine == socket.gethostname() or Path(record.directory).exists()


def _review(transaction: Transaction) -> list[tuple[Detached, bool]]:
    """Each process, and whether it is wanted. One that is not stays so, even if its job is opened again."""
    found = [(record, detached.is_wanted(transaction, record)) for record in detached.every(transaction)]
    for record, wanted in found:
        if not (wanted or record.over):
            detached.put(transaction, replace(record, over=True))
    return found


async def discard(chain: TaskGraph, record: Detached) -> None:
    """End a process and delete its files. Raise UnavailableError if it may still be running."""
    try:
        if not _is_reachable(record):
            raise UnavailableError("only the pump of that machine can end it")
        async with (
            asyncio.timeout(DISCARD_TIMEOUT),
            open_link(_host(record), record.python, chain.settings.remote) as link,
        ):
            link.send({"directory": record.directory, "discard": True})
            await link.receive()
    except (UnavailableError, OSError) as error:
        if time.time() < record.deadline:
            raise UnavailableError(explain(error)) from None
        logger.warning("%s is left on %s: %s", record.directory, _place(record), explain(error))

    def forget(transaction: Transaction) -> None:
        detached.forget(transaction, record.directory)
        if not any(other.job == record.job for other in detached.every(transaction)):
            output_file(chain.settings.state, record.job).unlink(missing_ok=True)

    await chain.commit(forget)


async def _unwanted(chain: TaskGraph) -> list[Detached]:
    if not await chain.database.run(detached.every):
        return []
    return [record for record, wanted in await chain.commit(_review) if not wanted]


async def sweep(chain: TaskGraph) -> None:
    """End the processes whose jobs were cancelled or dropped. Raise PumpError if one cannot be reached."""
    left = []
    for record in await _unwanted(chain):
        try:
            await discard(chain, record)
        except UnavailableError as error:
            left += [] if record.exited else [f"job {record.job} on {_place(record)} ({error})"]
    if left:
        raise PumpError(f"not ended yet, and a running pump keeps trying: {'; '.join(left)}")


async def keep_sweeping(chain: Callable[[], TaskGraph]) -> None:
    """Discard each process that is no longer wanted, however long its host is away."""

    async def insist(record: Detached) -> None:
        def complain(error: PumpError, _delay: float) -> None:
            logger.warning("cannot end job %d on %s yet: %s", record.job, _place(record), error)

        await keep_trying(
            lambda: discard(chain(), record), on=UnavailableError, longest=PATIENCE, on_failure=complain
        )
        busy.remove(record.directory)

    busy: set[str] = set()
    async with asyncio.TaskGroup() as group:
        while True:
            for record in await _unwanted(chain()):
                if record.directory not in busy:
                    busy.add(record.directory)
                    group.create_task(insist(record), name=f"discard job {record.job}")
            await asyncio.sleep(SWEEP if chain().active else 10 * SWEEP)
