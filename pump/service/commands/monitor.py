"""What the monitor needs of a pump, which may be in another process."""

import json
import re

import msgspec

from pump.config.endpoint import hide_secrets
from pump.events import Kind
from pump.journal.retries import Counts, Listed, Selection
from pump.journal.sets import SetView
from pump.monitor.status import Snapshot, Status
from pump.monitor.vitals import Sample
from pump.monitor.watch import if_answered
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, read_checklist
from pump.service.control import Desk, command

DEAD_SHOWN = 20
ENDED_SETS_SHOWN = 3
LONGEST_SECTION = 4000  # of the checklist
_SECRET = re.compile(
    r'(?i)("[^"\n]*(?:password|passwd|passphrase|secret|token|api_?key)[^"\n]*": )"(?:[^"\\]|\\.)*"'
)

Counted = tuple[dict[Kind, int], int, float, int]  # the first fields of Figures


class Share(msgspec.Struct):
    """One process's own part. The tables are by flow."""

    snapshot: Snapshot
    counts: dict[str, Counts]
    figures: dict[str, Counted]
    samples: dict[str, list[Sample]]


class Page(msgspec.Struct):
    status: Status
    dead: list[Listed] = []
    sets: list[SetView] = []
    checklist: list[tuple[str, str]] = []


@command
async def read_share(desk: Desk, *, fresh: bool, charts: bool) -> Share:
    """Unless it is to be `fresh`, this waits for nothing."""
    watch = desk.running.watch
    if fresh:
        await watch.refresh()
    return Share(
        watch.snapshot(),
        watch.counts,
        {
            name: (dict(f.counts), f.transferred, f.lag_sum, f.lag_count)
            for name, f in watch.tally.flows.items()
        },
        {name: list(vitals.samples) for name, vitals in watch.vitals.items() if charts},
    )


@command
async def read_page(desk: Desk) -> Page:
    page = Page(await read_status(desk))
    async with if_answered():
        for name in (name for name, flow in page.status.flows.items() if flow.dead):
            dead = await desk.journal.retries.find(Selection(flow=name, state="dead"), DEAD_SHOWN)
            page.dead += [
                msgspec.structs.replace(each, message=None) for each in dead
            ]  # it may hold anything
        page.sets = await list_sets(desk, limit=len(page.status.sets) + ENDED_SETS_SHOWN)
        page.checklist = [(name, _shown(value)) for name, value in (await read_checklist(desk)).items()]
    return page


def _shown(section: object) -> str:
    """A worker may have reported its login along with its result."""
    text = hide_secrets(_SECRET.sub(r'\1"***"', json.dumps(section, indent=2, ensure_ascii=False)))
    return text[:LONGEST_SECTION] + "…" * (len(text) > LONGEST_SECTION)
