"""What each address of the console shows. A view's values fill its template, or go out as JSON."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import msgspec

from pump.config.triggers import comparable
from pump.journal.charts import Span
from pump.journal.items.admin import Id, Selection, Text
from pump.journal.overview import JobGroup
from pump.monitor.attention import concerns
from pump.monitor.status import State, Status
from pump.service.commands import console, runs
from pump.service.commands.history import item_history, search_files
from pump.service.commands.monitor import shown_checklist
from pump.service.console.visit import NoSuchPageError, Visit
from pump.workflow.overview import StepView

PAGE = 50
STORIES = 20
PREVIEW = 10  # of a list that has a page of its own

Values = dict[str, Any]
View = Callable[[Visit, Status], Awaitable[Values]]


class _Query(msgspec.Struct):
    """The parameters of all addresses but the queue's."""

    name: Text = ""
    url: Text = ""
    text: Text = ""
    flow: Text | None = None
    task: Text | None = None
    state: JobGroup | None = None
    id: Id = 0
    span: Span = "hour"
    days: Annotated[int, msgspec.Meta(ge=1, le=366)] = 7
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0


async def overview(visit: Visit, status: Status) -> Values:
    def rank(name: str) -> tuple[int, bool]:
        flow = status.flows[name]
        return min(list(State).index(flow.state), list(State).index(State.FLOWING)), not flow.dead

    return {"status": status, "attention": concerns(status), "order": sorted(status.flows, key=rank)}


async def flow(visit: Visit, status: Status) -> Values:
    query = visit.query(_Query)
    if query.name not in status.flows:
        raise NoSuchPageError(f'There is no flow "{query.name}".')
    points = await visit.ask(console.read_chart, flow=query.name, span=query.span)
    return {"name": query.name, "flow": status.flows[query.name], "span": query.span, "points": points}


async def origin(visit: Visit, status: Status) -> Values:
    if not (url := visit.query(_Query).url):
        raise NoSuchPageError("The address names no origin.")
    peers = {name: peer for name, flow in status.flows.items() for peer in flow.origins if peer.name == url}
    return {"url": url, "flows": peers} | await _queue(visit, status, Selection(origin=url))


async def queue(visit: Visit, status: Status) -> Values:
    return await _queue(visit, status, visit.query(Selection))


async def _queue(visit: Visit, status: Status, selection: Selection) -> Values:
    states: list[Literal["dead", "running", "waiting"]] = ["dead", "running", "waiting"]
    pages = {
        state: await visit.ask(
            console.browse_queue,
            selection=msgspec.structs.replace(selection, state=state),
            limit=PAGE if selection.state else PREVIEW,
            seconds=visit.seconds,
        )
        for state in ([selection.state] if selection.state else states)
    }
    return {"selection": selection, "pages": pages}


async def files(visit: Visit, status: Status) -> Values:
    query = visit.query(_Query)
    found = await visit.ask(
        search_files,
        text=query.text,
        flow=query.flow,
        limit=STORIES,
        offset=query.offset,
        seconds=visit.seconds,
    )
    return {"text": query.text, "flow": query.flow, "found": found, "offset": query.offset, "limit": STORIES}


async def file(visit: Visit, status: Status) -> Values:
    number = visit.query(_Query).id
    if not (story := await visit.ask(item_history, item=number)):
        raise NoSuchPageError(f"Item {number} is not in the journal, and the history does not tell of it.")
    return {"story": story, "jobs": await visit.ask(console.job_rows, ids=[], item=number)}


async def run_grid(visit: Visit, status: Status) -> Values:
    days = visit.query(_Query).days
    found = await visit.ask(runs.list_runs, key={}, days=days)
    grid = defaultdict[str, dict[str, list[StepView]]](dict)
    for step in found.steps:
        grid[step.name].setdefault(comparable(step.key).get("date", ""), []).append(step)
    durations = await _durations(visit, found.steps)
    return {"grid": grid, "dates": found.dates[-days:], "all_dates": len(found.dates), "durations": durations}


async def run(visit: Visit, status: Status) -> Values:
    steps = (await visit.ask(runs.list_runs, key=visit.key, days=1)).steps
    return {"key": visit.key, "steps": steps, "durations": await _durations(visit, steps)}


async def _durations(visit: Visit, steps: list[StepView]) -> dict[int, float | None]:
    """By job, of the steps that have only one."""
    ids = [step.jobs[0] for step in steps if len(step.jobs) == 1]
    return {job.id: job.duration for job in await visit.ask(console.job_rows, ids=ids)}


async def jobs(visit: Visit, status: Status) -> Values:
    query = visit.query(_Query)
    found = await visit.ask(
        console.browse_jobs, task=query.task, group=query.state, limit=PAGE, offset=query.offset
    )
    return {"task": query.task, "state": query.state, "jobs": found, "offset": query.offset, "limit": PAGE}


async def job(visit: Visit, status: Status) -> Values:
    number = visit.query(_Query).id
    for row in await visit.ask(console.job_rows, ids=[number]):
        output = (await visit.ask(runs.job_output, job=number)).text if visit.login else None
        return {"job": row, "output": output}
    raise NoSuchPageError(f"Job {number} is not in the journal.")


async def sets(visit: Visit, status: Status) -> Values:
    query = visit.query(_Query)
    found = await visit.ask(console.browse_sets, name=query.name or None, limit=PAGE, offset=query.offset)
    return {"name": query.name, "sets": found, "offset": query.offset, "limit": PAGE}


async def one_set(visit: Visit, status: Status) -> Values:
    name, offset = (query := visit.query(_Query)).name, query.offset
    if not (page := await visit.ask(console.read_set, name=name, key=visit.key)):
        raise NoSuchPageError(f'The set "{name}" has had no member with this key.')
    states = ("dead", "failing", "missing", "under way")
    lacking = [member for state in states for member, its in page.members.items() if its == state]
    return {"set": page, "lacking": lacking, "offset": offset, "limit": PAGE}


async def checklist(visit: Visit, status: Status) -> Values:
    return {"checklist": await visit.ask(shown_checklist)}


async def backfills(visit: Visit, status: Status) -> Values:
    visit.require_login()
    return {"backfills": visit.backfills.views}


async def audit(visit: Visit, status: Status) -> Values:
    visit.require_login()
    offset = visit.query(_Query).offset
    return {
        "audit": await visit.ask(console.read_audit, limit=PAGE, offset=offset),
        "offset": offset,
        "limit": PAGE,
    }


VIEWS: dict[str, View] = {
    "status": overview,
    "flow": flow,
    "origin": origin,
    "queue": queue,
    "files": files,
    "file": file,
    "runs": run_grid,
    "run": run,
    "jobs": jobs,
    "job": job,
    "sets": sets,
    "set": one_set,
    "checklist": checklist,
    "backfills": backfills,
    "audit": audit,
}
