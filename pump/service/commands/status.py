"""The status, from the running pump or from what it has left in the journal."""

import time

import msgspec

from pump.monitor.monitor import if_answered
from pump.monitor.status import OpenSet, Status, merge, saved_snapshots
from pump.service.commands.workflow import list_jobs, list_sets
from pump.service.control import CommandContext, command

SHOWN = 20  # sets, and jobs beyond those that can be running


@command
async def read_status(context: CommandContext) -> Status:
    status = await (context.runtime.monitor.status() if context.runtime else _from_journal(context))
    async with if_answered():
        if context.settings.task:
            jobs = await list_jobs(context, limit=context.settings.max_jobs + SHOWN)
            status.jobs = [msgspec.structs.replace(job, output="") for job in jobs]  # it may print anything
        status.sets = [
            OpenSet(each.name, dict(each.key), each.have, each.required, each.deadline)
            for each in await list_sets(context, limit=SHOWN)
            if each.state == "open"
        ]
    return status


async def _from_journal(context: CommandContext) -> Status:
    now = time.time()
    snapshots = await saved_snapshots(context.journal, now)
    names = [flow.name for flow in context.settings.flow]
    return merge(list(snapshots.values()), names, await context.journal.admin.counts(), now)
