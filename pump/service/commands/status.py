"""The status, from the running pump or from what it has left in the journal."""

import time

import msgspec

from pump.monitor.status import OpenSet, Status, merge, saved_snapshots
from pump.monitor.watch import if_answered
from pump.service.commands.workflow import list_jobs, list_sets
from pump.service.control import Desk, command

SHOWN = 20  # sets, and jobs beyond those that can be running


@command
async def read_status(desk: Desk) -> Status:
    status = await (desk.runtime.watch.status() if desk.runtime else _from_journal(desk))
    async with if_answered():
        if desk.settings.task:
            jobs = await list_jobs(desk, limit=desk.settings.max_jobs + SHOWN)
            status.jobs = [msgspec.structs.replace(job, output="") for job in jobs]  # it may print anything
        status.sets = [
            OpenSet(each.name, dict(each.key), each.have, each.required, each.deadline)
            for each in await list_sets(desk, limit=SHOWN)
            if each.state == "open"
        ]
    return status


async def _from_journal(desk: Desk) -> Status:
    now = time.time()
    snapshots = await saved_snapshots(desk.journal, now)
    names = [flow.name for flow in desk.settings.flow]
    return merge(list(snapshots.values()), names, await desk.journal.retries.counts(), now)
