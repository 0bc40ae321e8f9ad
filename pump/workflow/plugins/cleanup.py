"""Which files the `cleanup` plugin may delete. Pump decides, since the plugin's process has no journal."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

from pump.background import in_thread
from pump.config.workflow import stages_of
from pump.item import FileStat
from pump.journal import needs
from pump.journal.database import Transaction
from pump.journal.workflow import processed_files
from pump.workflow import files
from pump.workflow.graph import TaskGraph

_AT_ONCE = 2000


async def expired(
    chain: TaskGraph, paths: Sequence[str], before: float, own_item: int
) -> dict[str, FileStat]:
    """Return those of the files that are from before this time and that nothing needs, as they are now.

    A landed file has its origin's mtime, so it is dated by its ctime too. The rename into place sets that,
    nothing can put it back, and it needs no record that could have been forgotten.
    """
    limit = before * 1e9
    old = await in_thread(_modified_before, paths, limit)
    for path in await _landed(chain, [path for path, stamp in old.items() if stamp.ctime_ns >= limit]):
        del old[path]
    names = [(path, path) for path in old]
    for path in await needs.needed(chain.database, chain.settings, names, own_item=own_item):
        del old[path]
    return old


def _modified_before(paths: Iterable[str], limit: float) -> dict[str, FileStat]:
    return {path: stamp for path in paths if (stamp := files.stamp_of(path)) and stamp.mtime_ns < limit}


async def _landed(chain: TaskGraph, paths: Sequence[str]) -> set[str]:
    """Those of the files that pump may have put there."""
    flows = chain.settings.flow
    places = [str(root) for flow in flows for root in flow.roots]
    places += [send.url.path for flow in flows for send in flow.send if send.url.scheme == "file"]
    landed = await in_thread(_below, places, paths)
    others = [path for path in paths if path not in landed]
    for start in range(0, len(others), _AT_ONCE):
        landed |= await chain.database.run(partial(_recorded, chain, others[start : start + _AT_ONCE]))
    return landed


def _below(directories: Iterable[str], paths: Iterable[str]) -> set[str]:
    prefixes, real = tuple(os.path.join(os.path.realpath(each), "") for each in directories), needs.resolver()
    return {path for path in paths if real(path).startswith(prefixes)}


def _recorded(chain: TaskGraph, paths: Sequence[str], transaction: Transaction) -> set[str]:
    """The files that landed in a directory that no flow has now, or that a flow's task has moved out."""
    found = processed_files.landed(transaction, paths)
    for flow in (flow for flow in chain.settings.flow if flow.download):
        for task in (name for stage in stages_of(flow) for name in stage):
            for each in chain.fan_outs[task]:
                found |= processed_files.find(transaction, task, each, paths).keys()
    return found
