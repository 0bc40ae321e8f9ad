"""The parts of a status that are read from the journal. None of this needs the settings' models."""

import time

import msgspec

from pump.config.outline import Outline
from pump.journal import Journal, overview
from pump.journal.workflow import deadlines, runs
from pump.journal.workflow.job_admin import JobAdmin
from pump.monitor.status import OpenSet, Status, merge, saved_snapshots

SHOWN = 20  # sets, and jobs beyond those that can be running
EXPIRED_SHOWN_FOR = 2 * 86_400


async def saved_flows(journal: Journal, names: list[str]) -> Status:
    """The status without jobs and sets, as the pumps have last saved it."""
    now = time.time()
    snapshots = await saved_snapshots(journal, now)
    return merge(list(snapshots.values()), names, await journal.admin.counts(), now)


async def add_workflow(journal: Journal, outline: Outline, status: Status) -> None:
    database, specs = journal.database, outline.sets
    if outline.tasks:
        jobs = await JobAdmin(database).unfinished(outline.max_jobs + SHOWN)
        status.jobs = [msgspec.structs.replace(job, output="") for job in jobs]  # it may print anything
        status.job_counts = await JobAdmin(database).counts()
        status.paused_tasks = sorted(set(outline.tasks).intersection(await database.read(runs.paused)))
        timed = outline.timed_tasks
        status.late = await database.read(lambda t: deadlines.find(t, "late", timed)) if timed else []
    if specs:
        found = await database.read(lambda t: overview.list_sets(t, specs, SHOWN, state="open"))
        expired = await database.read(lambda t: overview.list_sets(t, specs, SHOWN, state="expired"))
        status.sets, status.set_counts = list(map(_open_set, found.rows)), found.counts
        lately = status.time - EXPIRED_SHOWN_FOR
        status.expired_sets = [_open_set(row) for row in expired.rows if row.changed > lately]


def _open_set(row: overview.SetRow) -> OpenSet:
    return OpenSet(row.name, dict(row.key), row.have, row.required, row.deadline)
