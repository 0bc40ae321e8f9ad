"""Keeping the journal's share of tasks and sets bounded."""

import os
from functools import partial

from pump.background import in_thread
from pump.journal import kv, outbox
from pump.journal.workflow import deadlines, jobs, outcomes, processed_files, sets
from pump.workflow.graph import TaskGraph

ITEM_JOBS_LAST = 86_400.0  # there is one for each file, and the history tells of them too
_AT_ONCE = 2000


async def prune(chain: TaskGraph, now: float) -> None:
    before = now - chain.settings.remember_runs
    items_before = max(before, now - ITEM_JOBS_LAST)
    while await chain.commit(lambda transaction: jobs.prune(transaction, before, items_before, _AT_ONCE)):
        pass
    await chain.commit(lambda transaction: sets.prune(transaction, before, now))
    await chain.commit(lambda transaction: outcomes.prune(transaction, before))
    await chain.commit(lambda transaction: deadlines.prune(transaction, before))
    await chain.commit(lambda transaction: kv.prune(transaction, now))
    await chain.database.run(lambda transaction: outbox.prune(transaction, now), lock=outbox.LOCK)
    # A stamp lasts as long as its file does, or a scan would take that file again.
    while old := await chain.database.run(
        lambda transaction: processed_files.unchecked(transaction, before, _AT_ONCE)
    ):
        gone = await in_thread(_gone, old)
        await chain.commit(partial(processed_files.settle, keys=list(old), gone=gone, now=now))


def _gone(paths: dict[bytes, bytes]) -> list[bytes]:
    return [key for key, path in paths.items() if not os.path.lexists(path)]
