"""Seeing and steering tasks, sets and the checklist."""

import os
import time
from typing import Any

from msgspec.structs import replace

from pump.config.triggers import Key
from pump.errors import PumpError
from pump.events import Event, Kind
from pump.journal.database import Transaction
from pump.journal.workflow import checklist, jobs, sets
from pump.journal.workflow.job_admin import JobAdmin, JobView
from pump.journal.workflow.jobs import Job, JobResult
from pump.journal.workflow.sets import SetView
from pump.monitor.status import saved_snapshots
from pump.service.control import CommandContext, action, command
from pump.workflow import set_tracker
from pump.workflow.graph import TaskGraph
from pump.workflow.workers import channel, manual


@command
async def list_sets(context: CommandContext, *, limit: int = 20, name: str | None = None) -> list[SetView]:
    """The open sets, then the latest that have ended."""
    name = name and context.settings.find_set(name).name
    return await sets.overview(context.journal.database, context.settings, limit, name)


@action
async def backfill_set(context: CommandContext, *, name: str, key: Key) -> bool:
    """Return False if the set is complete already."""
    spec = context.settings.find_set(name)
    wanted = await graph_of(context).commit(lambda t: set_tracker.backfill(t, spec, key, time.time()))
    wake(context)
    return wanted


@command
async def list_jobs(context: CommandContext, *, limit: int = 100) -> list[JobView]:
    """The running, dead and waiting jobs."""
    return await JobAdmin(context.journal.database).unfinished(limit)


@command
async def latest_jobs(context: CommandContext, *, task: str | None, limit: int) -> list[JobView]:
    return await JobAdmin(context.journal.database).latest(task, limit)


@command
async def chain_jobs(context: CommandContext, *, root: int) -> list[JobView]:
    return await JobAdmin(context.journal.database).chain(root)


@command
async def is_chain_open(context: CommandContext, *, root: int) -> bool:
    return await context.journal.database.read(lambda transaction: jobs.is_chain_open(transaction, root))


@command
async def runs_elsewhere(context: CommandContext) -> bool:
    """Whether any host has a pump on this shared journal."""
    return any(each.process for each in (await saved_snapshots(context.journal, time.time())).values())


@command
async def read_checklist(context: CommandContext) -> dict[str, Any]:
    return await context.journal.database.read(checklist.read)


@action
async def clear_checklist(context: CommandContext) -> dict[str, Any]:
    """Return what it held."""
    return await graph_of(context).commit(checklist.clear)


@action
async def start_task(
    context: CommandContext, *, name: str, key: Key, files: list[str], alone: bool, again: bool
) -> int:
    """Return the root of the new chain."""
    chain, task = graph_of(context), context.settings.find_task(name)
    if not task.active:
        raise PumpError(f'task "{name}" has active = false')
    paths = [os.fsencode(file) for file in files]
    order = replace(chain.order(task, key, paths), alone=alone, again=again)

    def work(transaction: Transaction) -> int:
        root = 0
        for each in chain.keys_of_runs(task, key):
            run = chain.start(transaction, task, replace(order, key=each), root=root)
            root = root or run
        return root

    root = await chain.commit(work)
    wake(context)
    return root


# For a worker that was started by hand.


@command
async def hold_job(context: CommandContext, *, name: str, key: Key, each: Key) -> int:
    """Return its id, or 0 if the task has no such job."""
    chain, task = graph_of(context), context.settings.find_task(name)
    if job := await chain.commit(lambda transaction: manual.hold(transaction, chain, task, key, each)):
        _emit(context, job.event(Kind.JOB_STARTED, "by hand"))
    return job.id if job else 0


@command
async def tell_manager(context: CommandContext, *, job: int, section: str, message: str, payload: Any) -> Any:
    chain = graph_of(context)

    def work(transaction: Transaction) -> tuple[Job | None, Any]:
        held = jobs.find(transaction, job)
        return held, chain.tell(transaction, held, section, message, payload)

    held, answer = await chain.commit(work)
    if held and message != channel.NEED:
        _emit(context, held.event(Kind.JOB_PROGRESS, message))
    return answer


@command
async def end_job(context: CommandContext, *, job: int, result: JobResult) -> int:
    """Return the root of its chain if no pump is there to go on with it, else 0."""
    chain = graph_of(context)

    def work(transaction: Transaction) -> tuple[int, Event]:
        if held := jobs.find(transaction, job):
            task = context.settings.find_task(held.task)
            return held.root, chain.finish(transaction, task, held, replace(result, final=True))
        raise PumpError(f"job {job} has been forgotten meanwhile")

    root, event = await chain.commit(work)
    _emit(context, event)
    return 0 if context.runtime or await runs_elsewhere(context) else root


def wake(context: CommandContext) -> None:
    if context.runtime:
        context.runtime.workflow.wake()


def graph_of(context: CommandContext) -> TaskGraph:
    if context.runtime and context.runtime.workflow.chain.settings is context.settings:
        return context.runtime.workflow.chain
    return TaskGraph(context.settings, context.journal.database)


def _emit(context: CommandContext, event: Event) -> None:
    if context.runtime:
        context.runtime.context.events.emit(event)
    wake(context)
