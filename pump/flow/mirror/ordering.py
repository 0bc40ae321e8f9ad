"""Order between the paths of a mirrored tree.

Versions keep the order at one path. But a directory must be empty before it goes, a link must have gone
before a directory of its name is written in, and a renamed file must be taken before its old name is
removed. So such an item lets the earlier ones at related paths go first. It waits only until each has had
a try: one that fails may need this very item to supersede it.
"""

import asyncio
from functools import partial

from pump.announcement import Operation
from pump.background import in_thread
from pump.config.endpoint import redact
from pump.config.flow import Flow
from pump.errors import TransientError
from pump.flow.mirror.changes import link_above
from pump.fs import tree
from pump.item import ORDER, Step, WorkItem
from pump.journal.items.store import ItemStore

# After these pauses an item waits in the journal, and frees its worker.
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.4, 0.4, 0.4)


def steps(flow: Flow, items: ItemStore) -> list[Step]:
    """What the `prepare` stage must do to keep this flow's changes in order."""
    needed = flow.operations != {"create"} or flow.uses_watched_files
    return [Step(ORDER, partial(wait_for_turn, flow, items))] if needed else []


async def wait_for_turn(flow: Flow, items: ItemStore, item: WorkItem) -> None:
    """Wait for the earlier items at related paths. Raise TransientError if that takes long."""
    at, below = _related(item, flow)
    if not (at or below):
        return
    pauses = iter(PAUSES)
    while await items.any_ahead(item, at, below):
        if (pause := next(pauses, None)) is None:
            raise TransientError("an earlier change to the same part of the tree must go first")
        await asyncio.sleep(pause)


async def refuse_links(item: WorkItem) -> None:
    """Where the feed makes the links, one that is in the way is an older version of a directory."""

    def check() -> None:
        if link := link_above(item.root, item.location):
            tree.confine(item.root, item.location.rpartition("/")[0])
            raise TransientError(f"{link} is a link, not a directory")

    if item.location and item.operation not in (Operation.REMOVE, Operation.RMDIR):
        await in_thread(check)


def _related(item: WorkItem, flow: Flow) -> tuple[list[str], list[str]]:
    """The URLs at which, and those below which, earlier items go first."""
    at, below = [item.rename_partner] if item.rename_partner else [], []
    if item.source_path and flow.send:  # it lands nowhere, so nothing else keeps its versions apart
        at.append(redact(item.announcement.url))
    if "link" in flow.operations or "directory" in flow.operations:
        url = redact(item.announcement.url)
        at += [url.rsplit("/", depth + 1)[0] for depth in range(item.rel_path.count("/"))]
        if item.operation is not Operation.MKDIR:
            below.append(f"{url}/")
        if item.announcement.renames_directory and item.rename_partner:
            below.append(f"{item.rename_partner}/")
    return at, below
