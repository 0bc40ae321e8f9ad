"""Listing, hurrying, moving and dropping unfinished items, and the jobs that have no item."""

import contextlib
import time

from pump.errors import PumpError
from pump.flow import tree
from pump.item import Item
from pump.journal import handover
from pump.journal.job_list import Jobs
from pump.journal.retries import Listed, Selection
from pump.monitor.status import Process, saved_snapshots
from pump.service.commands.workflow import wake
from pump.service.control import Desk, command

_STILL_THERE = 'the {kind} "{name}" is still in use: take it out of the settings and reload, on every host'


@command
async def list_items(desk: Desk, *, selection: Selection, limit: int) -> list[Listed]:
    items = await desk.journal.retries.find(selection, limit)
    jobs = await Jobs(desk.journal.database).find(selection, limit)
    return sorted(items + jobs, key=lambda listed: listed.id)[:limit]


@command
async def revive_items(desk: Desk, *, selection: Selection) -> int:
    jobs = await Jobs(desk.journal.database).revive(selection, time.time())
    return jobs + await desk.journal.retries.revive(selection, time.time())


@command
async def drop_items(desk: Desk, *, selection: Selection) -> int:
    def clear_up(item: Item) -> None:
        with contextlib.suppress(OSError):
            tree.sweep(desk.journal.id, item)

    jobs = await Jobs(desk.journal.database).drop(selection, time.time())
    return jobs + await desk.journal.retries.drop(selection, clear_up)


@command
async def move_items(desk: Desk, *, flow: str, to: str) -> int:
    """Hand the items of a flow that is no longer run to one that is."""
    heir = desk.settings.find_flow(to).name
    if any(each.name == flow for each in desk.settings.flow) or any(
        flow in p.flows for p in await _pumps(desk)
    ):
        raise PumpError(_STILL_THERE.format(kind="flow", name=flow))
    return await handover.move_items(desk.journal.database, flow, heir)


@command
async def move_jobs(desk: Desk, *, task: str, to: str) -> int:
    """Hand the jobs of a task that is no longer run to one that is."""
    heir = desk.settings.find_task(to).name
    if task in desk.settings.tasks or any(task in pump.tasks for pump in await _pumps(desk)):
        raise PumpError(_STILL_THERE.format(kind="task", name=task))
    moved = await handover.move_jobs(desk.journal.database, task, heir)
    wake(desk)
    return moved


async def _pumps(desk: Desk) -> list[Process]:
    """The pumps that are running on a shared journal."""
    snapshots = await saved_snapshots(desk.journal, time.time())
    return [snapshot.process for snapshot in snapshots.values() if snapshot.process]
