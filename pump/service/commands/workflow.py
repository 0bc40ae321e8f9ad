"""Seeing and steering tasks, sets and the checklist."""

from typing import Any

from pump.journal import checklist, sets
from pump.journal.jobs import Jobs, JobView
from pump.journal.sets import SetView
from pump.service.control import Desk, command


@command
async def list_sets(desk: Desk, *, limit: int = 20, name: str | None = None) -> list[SetView]:
    """The open sets, then the latest that have ended."""
    return await sets.overview(
        desk.journal.database, desk.settings, limit, name and desk.settings.find_set(name).name
    )


@command
async def list_jobs(desk: Desk, *, limit: int = 100) -> list[JobView]:
    """The running, dead and waiting jobs."""
    return await Jobs(desk.journal.database).unfinished(limit)


@command
async def count_jobs(desk: Desk) -> dict[str, dict[str, int]]:
    """By task: how many jobs are `waiting`, `running` and `dead`."""
    return await Jobs(desk.journal.database).counts()


@command
async def read_checklist(desk: Desk) -> dict[str, Any]:
    return await desk.journal.database.read(checklist.read)
