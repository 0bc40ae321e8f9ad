"""Listing, hurrying and dropping unfinished items."""

import contextlib
import time

from pump.flow import tree
from pump.item import Item
from pump.journal.retries import Listed, Selection
from pump.service.control import Desk, command


@command
async def list_items(desk: Desk, *, selection: Selection, limit: int) -> list[Listed]:
    return await desk.journal.retries.find(selection, limit)


@command
async def revive_items(desk: Desk, *, selection: Selection) -> int:
    return await desk.journal.retries.revive(selection, time.time())


@command
async def drop_items(desk: Desk, *, selection: Selection) -> int:
    def clear_up(item: Item) -> None:
        with contextlib.suppress(OSError):
            tree.sweep(desk.journal.id, item)

    return await desk.journal.retries.drop(selection, clear_up)
