"""Listing, hurrying and dropping unfinished items, and the jobs that have no item."""

import contextlib
import time

from pump.flow import tree
from pump.item import Item
from pump.journal.job_list import Jobs
from pump.journal.retries import Listed, Selection
from pump.service.control import Desk, command


@command
async def list_items(desk: Desk, *, selection: Selection, limit: int) -> list[Listed]:
    items = await desk.journal.retries.find(selection, limit)
    jobs = await Jobs(desk.journal.database).find(selection, limit)
    return sorted(items + jobs, key=lambda listed: listed.id)[:limit]


@command
async def revive_items(desk: Desk, *, selection: Selection) -> int:
    jobs = await Jobs(desk.journal.database).revive(selection, time.time())
    return jobs + await desk.journal.retries.revive(selection, time.time())


@command
async def drop_items(desk: Desk, *, selection: Selection) -> int:
    def clear_up(item: Item) -> None:
        with contextlib.suppress(OSError):
            tree.sweep(desk.journal.id, item)

    jobs = await Jobs(desk.journal.database).drop(selection, time.time())
    return jobs + await desk.journal.retries.drop(selection, clear_up)
