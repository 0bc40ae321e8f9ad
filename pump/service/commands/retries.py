"""Listing, hurrying, moving and dropping unfinished items, and the jobs that have no item."""

import contextlib
import sys
import time

from pump.errors import PumpError
from pump.flow.download.temp_files import remove_temp_files
from pump.item import WorkItem
from pump.journal import reassignment
from pump.journal.items.admin import ListedItem, Selection
from pump.journal.items.survey import TimeLimit, survey
from pump.journal.workflow.job_admin import JobAdmin
from pump.monitor.status import Process, saved_snapshots
from pump.monitor.waiting import with_reason
from pump.service.commands.status import flow_status
from pump.service.commands.workflow import wake
from pump.service.control import CommandContext, action, command

_STILL_THERE = 'the {kind} "{name}" is still in use: take it out of the settings and reload, on every host'


@command
async def list_items(context: CommandContext, *, selection: Selection, limit: int) -> list[ListedItem]:
    items = await context.journal.admin.find(selection, limit)
    jobs = await JobAdmin(context.journal.database).find(selection, limit)
    status = await flow_status(context)
    return [with_reason(each, status) for each in sorted(items + jobs, key=lambda listed: listed.id)[:limit]]


@command
async def count_items(context: CommandContext, *, selection: Selection) -> tuple[int, int]:
    """Return how many items and jobs an action would touch, and the highest of their ids."""
    items = await survey(context.journal.database, selection, TimeLimit())
    jobs = await JobAdmin(context.journal.database).find(selection, sys.maxsize)
    return items.count + len(jobs), max([items.last_id, *(job.id for job in jobs)])


@action
async def revive_items(context: CommandContext, *, selection: Selection) -> int:
    jobs = await JobAdmin(context.journal.database).revive(selection, time.time())
    return jobs + await context.journal.admin.revive(selection, time.time())


@action
async def drop_items(context: CommandContext, *, selection: Selection) -> int:
    def clear_up(item: WorkItem) -> None:
        with contextlib.suppress(OSError):
            remove_temp_files(context.journal.id, item)

    jobs = await JobAdmin(context.journal.database).drop(selection, time.time())
    return jobs + await context.journal.admin.drop(selection, clear_up)


@action
async def move_items(context: CommandContext, *, flow: str, to: str) -> int:
    """Hand the items of a flow that is no longer run to one that is."""
    heir = context.settings.find_flow(to).name
    if any(each.name == flow for each in context.settings.flow) or any(
        flow in p.flows for p in await _pumps(context)
    ):
        raise PumpError(_STILL_THERE.format(kind="flow", name=flow))
    return await reassignment.move_items(context.journal.database, flow, heir)


@action
async def move_jobs(context: CommandContext, *, task: str, to: str) -> int:
    """Hand the jobs of a task that is no longer run to one that is."""
    heir = context.settings.find_task(to).name
    if task in context.settings.tasks or any(task in pump.tasks for pump in await _pumps(context)):
        raise PumpError(_STILL_THERE.format(kind="task", name=task))
    moved = await reassignment.move_jobs(context.journal.database, task, heir)
    wake(context)
    return moved


async def _pumps(context: CommandContext) -> list[Process]:
    """The pumps that are running on a shared journal."""
    snapshots = await saved_snapshots(context.journal, time.time())
    return [snapshot.process for snapshot in snapshots.values() if snapshot.process]
