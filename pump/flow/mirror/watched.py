"""Checks for watched files that a flow uses where they are. They land nowhere, so they lock no path."""

import contextlib
import os
import time
from functools import partial

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import Interrupted, TransientError
from pump.flow.mirror.ordering import wait_for_turn
from pump.fs.hashing import hash_file
from pump.item import LAND, ORDER, Step, WorkItem
from pump.journal.items.store import ItemStore


def checks(flow: Flow) -> list[Step]:
    """What to check before the `after_accept` hooks."""
    return [Step(LAND, _refuse_changed)] if flow.uses_watched_files else []


def last_checks(flow: Flow, items: ItemStore) -> list[Step]:
    """What to do after them."""
    return (
        [Step(ORDER, partial(_supersede_older, flow, items))] if flow.uses_watched_files and flow.send else []
    )


async def _refuse_changed(item: WorkItem) -> None:
    """Raise TransientError if the file was written again while its item waited.

    The item of the next version then supersedes this one.
    """
    announcement = item.announcement
    if item.landed or not (item.source_path and item.is_file):
        return

    def is_unchanged() -> bool:
        status = os.lstat(item.source_path)
        if (status.st_size, status.st_mtime) == (announcement.size, announcement.mtime):
            return True
        checksum = announcement.checksum
        return checksum is not None and hash_file(item.source_path, checksum.method).checksum == checksum

    with contextlib.suppress(OSError):
        if await in_thread(is_unchanged):
            return
    raise TransientError(f"{item.source_path} has changed or gone since it was announced")


async def _supersede_older(flow: Flow, items: ItemStore, item: WorkItem) -> None:
    """Supersede the older versions before this one is sent, so that no retry of theirs can undo it."""
    if item.source_path and not item.landed:
        item.done.add(LAND)
        if not await items.advance(item, time.time()):
            raise Interrupted
        await wait_for_turn(flow, items, item)
