"""What the console reads, beside the commands that it shares with the command line."""

import time
from functools import partial

import msgspec

from pump.config.triggers import Key, agree
from pump.journal import overview
from pump.journal.audit import AuditPage
from pump.journal.charts import Span
from pump.journal.items.admin import ListedItem, Selection
from pump.journal.items.survey import TimeLimit, survey
from pump.journal.overview import JobGroup, JobRow, JobRows, SetRow, SetRows
from pump.journal.workflow import runs
from pump.journal.workflow.jobs import JobState
from pump.monitor.charts import Point, read_points
from pump.monitor.waiting import with_reason
from pump.service.commands.status import flow_status
from pump.service.control import CommandContext, action, command
from pump.workflow.steering import Target

CAUSES_SHOWN = 8
EARLIER_SETS = 28


class QueuePage(msgspec.Struct):
    """Some items of a selection, oldest first, and what is known of all of it."""

    items: list[ListedItem]
    count: int
    complete: bool  # whether `count` is all of them
    more: bool  # whether later items are left out
    causes: list[tuple[str, int]]
    other_causes: int
    searched: int  # how many items the causes are of


class SetPage(msgspec.Struct):
    """One key of a set, with its members and the set's other keys."""

    row: SetRow
    flow: str
    axes: dict[str, tuple[str, ...]]
    members: dict[str, str]  # "done", "under way", "failing", "dead", "missing" or "optional"
    items: dict[str, ListedItem]  # of the members that have an unfinished one
    complete: bool  # whether all of the flow's items were searched for those
    earlier: SetRows


@command
async def console_url(context: CommandContext) -> str:
    listening = context.runtime and context.runtime.monitor_url
    return context.settings.console_url or listening or f"http://{context.settings.monitor}/"


@command
async def read_audit(context: CommandContext, *, limit: int, offset: int) -> AuditPage:
    return await context.audit_trail.read(limit, offset)


@action
async def backfill_stopped(context: CommandContext, *, name: str) -> None:
    """Only for the audit trail: the web server itself runs the console's backfills."""


@command
async def read_chart(context: CommandContext, *, flow: str, span: Span) -> list[Point]:
    return await read_points(context.journal.database, flow, span, time.time())


@command
async def browse_queue(
    context: CommandContext, *, selection: Selection, limit: int, seconds: float | None
) -> QueuePage:
    """`selection.after` says where the page begins. The search stops after about so many `seconds`."""
    whole, status = msgspec.structs.replace(selection, after=0), await flow_status(context)
    found = await survey(context.journal.database, whole, TimeLimit(seconds))
    ids = [number for number in found.ids if number > selection.after][: limit + 1]
    if selection.after and len(ids) <= limit and (found.count > len(found.ids) or not found.complete):
        items = await context.journal.admin.find(selection, limit + 1)
    else:
        items = await context.journal.admin.find(Selection(ids=tuple(ids)), len(ids)) if ids else []
    count, complete = found.count, found.complete
    if not complete and whole.state != "running" and whole == Selection(flow=whole.flow, state=whole.state):
        flows = [flow for name, flow in status.flows.items() if whole.flow in (None, name)]
        totals = (f.dead * (whole.state != "waiting") + f.waiting * (whole.state != "dead") for f in flows)
        count, complete = max(count, sum(totals)), True  # the monitor has counted these
    return QueuePage(
        # An unreadable message may hold anything.
        items=[with_reason(msgspec.structs.replace(item, message=None), status) for item in items[:limit]],
        count=count,
        complete=complete,
        more=len(items) > limit,
        causes=found.causes[:CAUSES_SHOWN],
        other_causes=len(found.causes[CAUSES_SHOWN:]),
        searched=found.count,
    )


@command
async def browse_jobs(
    context: CommandContext, *, task: str | None, group: JobGroup | None, limit: int, offset: int
) -> JobRows:
    work = partial(overview.list_jobs, task=task, group=group, limit=limit, offset=offset)
    return await context.journal.database.read(work)


@command
async def job_rows(context: CommandContext, *, ids: list[int], item: int = 0) -> list[JobRow]:
    """The jobs with these ids, or those of an item."""
    return await context.journal.database.read(partial(overview.find_jobs, ids=ids, item=item))


@command
async def count_unfinished_jobs(context: CommandContext, *, task: str, key: Key) -> int:
    """How many jobs `cancel_task` would end."""
    target, states = Target(context.settings, task, key), [JobState.OPEN, JobState.HELD, JobState.DEAD]
    rows = await context.journal.database.read(lambda t: runs.jobs_of(t, task, target.key, states))
    return sum(agree(target.each, row.order.each) for row in rows)


@command
async def browse_sets(context: CommandContext, *, name: str | None, limit: int, offset: int) -> SetRows:
    specs = {name: context.settings.find_set(name)} if name else context.settings.sets
    return await context.journal.database.read(lambda t: overview.list_sets(t, specs, limit, offset))


@command
async def read_set(context: CommandContext, *, name: str, key: Key) -> SetPage | None:
    spec, database = context.settings.find_set(name), context.journal.database
    if not (found := await database.read(lambda t: overview.find_set(t, spec, key))):
        return None
    (row, have), flow = found, context.settings.find_flow(spec.flow).name
    ids, complete = await database.read(lambda t: overview.member_items(t, spec, row.key, flow))
    listed = await context.journal.admin.find(Selection(ids=tuple(ids.values())), len(ids)) if ids else []
    status = await flow_status(context)
    by_id = {item.id: with_reason(item, status) for item in listed}
    items = {
        member: by_id[number] for member, number in ids.items() if number in by_id and member not in have
    }
    members = dict.fromkeys(spec.roster, "optional") | dict.fromkeys(spec.required, "missing")
    members |= {member: _member_state(item) for member, item in items.items()}
    members |= dict.fromkeys(have.intersection(members), "done")
    earlier = await database.read(
        lambda t: overview.list_sets(t, {spec.name: spec}, EARLIER_SETS, state="complete")
    )
    return SetPage(row, flow, spec.axes, members, items, complete, earlier)


def _member_state(item: ListedItem) -> str:
    return "dead" if item.state == "dead" else "failing" if item.error else "under way"
