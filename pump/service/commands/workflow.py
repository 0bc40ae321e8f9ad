"""Seeing and steering tasks, sets and the checklist."""

import os
import time
from typing import Any

from msgspec.structs import replace

from pump.config.triggers import Key
from pump.errors import PumpError
from pump.events import Event, Kind
from pump.journal import checklist, jobs, sets
from pump.journal.database import Transaction
from pump.journal.job_list import Jobs, JobView
from pump.journal.jobs import Ending, Job
from pump.journal.sets import SetView
from pump.monitor.status import saved_snapshots
from pump.service.control import Desk, command
from pump.workflow import by_hand, gathering, link
from pump.workflow.chain import Chain


@command
async def list_sets(desk: Desk, *, limit: int = 20, name: str | None = None) -> list[SetView]:
    """The open sets, then the latest that have ended."""
    name = name and desk.settings.find_set(name).name
    return await sets.overview(desk.journal.database, desk.settings, limit, name)


@command
async def backfill_set(desk: Desk, *, name: str, key: Key) -> bool:
    """Return False if the set is complete already."""
    spec = desk.settings.find_set(name)
    wanted = await _chain(desk).commit(lambda t: gathering.backfill(t, spec, key, time.time()))
    wake(desk)
    return wanted


@command
async def list_jobs(desk: Desk, *, limit: int = 100) -> list[JobView]:
    """The running, dead and waiting jobs."""
    return await Jobs(desk.journal.database).unfinished(limit)


@command
async def latest_jobs(desk: Desk, *, task: str | None, limit: int) -> list[JobView]:
    return await Jobs(desk.journal.database).latest(task, limit)


@command
async def chain_jobs(desk: Desk, *, root: int) -> list[JobView]:
    return await Jobs(desk.journal.database).chain(root)


@command
async def chain_goes_on(desk: Desk, *, root: int) -> bool:
    return await desk.journal.database.read(lambda transaction: jobs.goes_on(transaction, root))


@command
async def runs_elsewhere(desk: Desk) -> bool:
    """Whether any host has a pump on this shared journal."""
    return any(each.process for each in (await saved_snapshots(desk.journal, time.time())).values())


@command
async def read_checklist(desk: Desk) -> dict[str, Any]:
    return await desk.journal.database.read(checklist.read)


@command
async def clear_checklist(desk: Desk) -> dict[str, Any]:
    """Return what it held."""
    return await _chain(desk).commit(checklist.clear)


@command
async def start_task(desk: Desk, *, name: str, key: Key, files: list[str], alone: bool, again: bool) -> int:
    """Return the root of the new chain."""
    chain, task = _chain(desk), desk.settings.find_task(name)
    if not task.active:
        raise PumpError(f'task "{name}" has active = false')
    paths = [os.fsencode(file) for file in files]
    order = replace(chain.order(task, key, paths), alone=alone, again=again)
    root = await chain.commit(lambda transaction: chain.start(transaction, task, order))
    wake(desk)
    return root


# For a worker that was started by hand.


@command
async def hold_job(desk: Desk, *, name: str, key: Key, each: Key) -> int:
    """Return its id, or 0 if the task has no such job."""
    chain, task = _chain(desk), desk.settings.find_task(name)
    if job := await chain.commit(lambda transaction: by_hand.hold(transaction, chain, task, key, each)):
        _emit(desk, job.event(Kind.JOB_STARTED, "by hand"))
    return job.id if job else 0


@command
async def tell_manager(desk: Desk, *, job: int, section: str, message: str, payload: Any) -> Any:
    chain = _chain(desk)

    def work(transaction: Transaction) -> tuple[Job | None, Any]:
        held = next(iter(jobs.select(transaction, "id = ?", job)), None)
        return held, chain.tell(transaction, held, section, message, payload)

    held, answer = await chain.commit(work)
    if held and message != link.NEED:
        _emit(desk, held.event(Kind.JOB_PROGRESS, message))
    return answer


@command
async def end_job(desk: Desk, *, job: int, ending: Ending) -> int:
    """Return the root of its chain if no pump is there to go on with it, else 0."""
    chain = _chain(desk)

    def work(transaction: Transaction) -> tuple[int, Event]:
        for held in jobs.select(transaction, "id = ?", job):
            task = desk.settings.find_task(held.task)
            return held.root, chain.finish(transaction, task, held, replace(ending, final=True))
        raise PumpError(f"job {job} has been forgotten meanwhile")

    root, event = await chain.commit(work)
    _emit(desk, event)
    return 0 if desk.runtime or await runs_elsewhere(desk) else root


def wake(desk: Desk) -> None:
    if desk.runtime:
        desk.runtime.workflow.wake()


def _chain(desk: Desk) -> Chain:
    return Chain(desk.settings, desk.journal.database)


def _emit(desk: Desk, event: Event) -> None:
    if desk.runtime:
        desk.runtime.context.events.emit(event)
    wake(desk)
