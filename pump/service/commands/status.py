"""The status, from the running pump or from what it has left in the journal."""

import time

import msgspec

from pump.journal import overview
from pump.journal.workflow.job_admin import JobAdmin
from pump.monitor.monitor import if_answered
from pump.monitor.status import OpenSet, Status, merge, saved_snapshots
from pump.service.commands.runs import list_late, paused_tasks
from pump.service.commands.workflow import list_jobs
from pump.service.control import CommandContext, command

SHOWN = 20  # sets, and jobs beyond those that can be running
EXPIRED_SHOWN_FOR = 2 * 86_400


@command
async def read_status(context: CommandContext, *, fresh: bool = True) -> Status:
    """Unless it is to be `fresh`, no source is asked for its backlog, and a long queue is not counted."""
    monitor = context.runtime.monitor if context.runtime else None
    status = await (monitor.status() if monitor and fresh else flow_status(context))
    async with if_answered():
        if monitor and not fresh:
            await monitor.count_if_cheap()
            status = monitor.latest_status()
        await _add_workflow(context, status)
    return status


async def flow_status(context: CommandContext) -> Status:
    """The status without jobs and sets. A running pump gives it at once."""
    if context.runtime:
        return context.runtime.monitor.latest_status()
    now = time.time()
    snapshots = await saved_snapshots(context.journal, now)
    names = [flow.name for flow in context.settings.flow]
    return merge(list(snapshots.values()), names, await context.journal.admin.counts(), now)


async def _add_workflow(context: CommandContext, status: Status) -> None:
    database, specs = context.journal.database, context.settings.sets
    if context.settings.task:
        jobs = await list_jobs(context, limit=context.settings.max_jobs + SHOWN)
        status.jobs = [msgspec.structs.replace(job, output="") for job in jobs]  # it may print anything
        status.job_counts = await JobAdmin(database).counts()
        status.paused_tasks = await paused_tasks(context)
        status.late = await list_late(context)
    if specs:
        found = await database.read(lambda t: overview.list_sets(t, specs, SHOWN, state="open"))
        expired = await database.read(lambda t: overview.list_sets(t, specs, SHOWN, state="expired"))
        status.sets, status.set_counts = list(map(_open_set, found.rows)), found.counts
        lately = status.time - EXPIRED_SHOWN_FOR
        status.expired_sets = [_open_set(row) for row in expired.rows if row.changed > lately]


def _open_set(row: overview.SetRow) -> OpenSet:
    return OpenSet(row.name, dict(row.key), row.have, row.required, row.deadline)
