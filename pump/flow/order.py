"""Order between the paths of a mirrored tree.

Versions keep the order at one path. But a directory must be empty before it goes, a link must have gone
before a directory of its name is written in, and a renamed file must be taken before its old name is
removed. So such an item lets the earlier ones at related paths go first. It waits only until each has had
a try: one that fails may need this very item to supersede it.
"""

import asyncio
import contextlib
import os
import time

from pump.announcement import Operation
from pump.background import in_thread
from pump.config.endpoint import redact
from pump.config.flow import Flow
from pump.errors import Interrupted, TransientError
from pump.flow import tree
from pump.flow.operations import link_above
from pump.flow.reading import examine
from pump.item import LAND, Item
from pump.journal.items import Items

# After these pauses an item waits in the journal, and frees its worker.
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.4, 0.4, 0.4)


async def wait_for_turn(item: Item, flow: Flow, items: Items) -> None:
    """Raise TransientError if that takes long."""
    at, below = _related(item, flow)
    if not (at or below):
        return
    pauses = iter(PAUSES)
    while await items.any_ahead(item, at, below):
        if (pause := next(pauses, None)) is None:
            raise TransientError("an earlier change to the same part of the tree must go first")
        await asyncio.sleep(pause)


async def shut_out_older(item: Item, flow: Flow, items: Items) -> None:
    """A watched file holds no path, so an older version's retry could otherwise undo what this one sends."""
    item.done.add(LAND)
    if not await items.advance(item, time.time()):
        raise Interrupted
    await wait_for_turn(item, flow, items)


async def refuse_changed(item: Item) -> None:
    """A watched file may be written again while its item waits. The next version will supersede this one."""
    announcement = item.announcement

    def is_unchanged() -> bool:
        status = os.lstat(item.watched)
        if (status.st_size, status.st_mtime) == (announcement.size, announcement.mtime):
            return True
        checksum = announcement.checksum
        return checksum is not None and examine(item.watched, checksum.method).checksum == checksum

    with contextlib.suppress(OSError):
        if not item.is_file or await in_thread(is_unchanged):
            return
    raise TransientError(f"{item.watched} has changed or gone since it was announced")


async def refuse_links(item: Item) -> None:
    """Where the feed makes the links, one that is in the way is an older version of a directory."""

    def check() -> None:
        if link := link_above(item.root, item.location):
            tree.confine(item.root, item.location.rpartition("/")[0])
            raise TransientError(f"{link} is a link, not a directory")

    if item.location and item.operation not in (Operation.REMOVE, Operation.RMDIR):
        await in_thread(check)


def _related(item: Item, flow: Flow) -> tuple[list[str], list[str]]:
    """The URLs at which, and those below which, earlier items go first."""
    at, below = [item.follows] if item.follows else [], []
    if item.watched and flow.send:  # it lands nowhere, so nothing else keeps its versions apart
        at.append(redact(item.announcement.url))
    if "link" in flow.operations or "directory" in flow.operations:
        url = redact(item.announcement.url)
        at += [url.rsplit("/", depth + 1)[0] for depth in range(item.rel_path.count("/"))]
        if item.operation is not Operation.MKDIR:
            below.append(f"{url}/")
        if item.announcement.renames_directory and item.follows:
            below.append(f"{item.follows}/")
    return at, below
