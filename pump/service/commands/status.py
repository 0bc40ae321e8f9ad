"""The status, from the running pump or from what it has left in the journal."""

import time

from pump.monitor.status import Status, merge, saved_snapshots
from pump.service.control import Desk, command


@command
async def read_status(desk: Desk) -> Status:
    if desk.runtime:
        return await desk.runtime.watch.status()
    now = time.time()
    snapshots = await saved_snapshots(desk.journal, now)
    names = [flow.name for flow in desk.settings.flow]
    return merge(list(snapshots.values()), names, await desk.journal.retries.counts(), now)
