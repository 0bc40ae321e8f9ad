"""What the monitor needs of a pump, which may be in another process."""

import json
import re

import msgspec

from pump.config.endpoint import hide_secrets
from pump.events import Kind
from pump.journal.items.admin import Counts, ListedItem, Selection
from pump.journal.workflow.sets import SetView
from pump.monitor.flow_health import Sample
from pump.monitor.monitor import if_answered
from pump.monitor.status import Snapshot, Status
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_sets, read_checklist
from pump.service.control import CommandContext, command

DEAD_SHOWN = 20
ENDED_SETS_SHOWN = 3
LONGEST_SECTION = 4000  # of the checklist
_SECRET = re.compile(
    r'(?i)("[^"\n]*(?:password|passwd|passphrase|secret|token|api_?key)[^"\n]*": )"(?:[^"\\]|\\.)*"'
)

Counted = tuple[dict[Kind, int], int, float, int]  # the first fields of FlowCounters


class InstanceSnapshot(msgspec.Struct):
    """One process's own part. The tables are by flow."""

    snapshot: Snapshot
    counts: dict[str, Counts]
    counters: dict[str, Counted]
    samples: dict[str, list[Sample]]


class StatusPage(msgspec.Struct):
    """All that the status page shows."""

    status: Status
    dead: list[ListedItem] = []
    sets: list[SetView] = []
    checklist: list[tuple[str, str]] = []


@command
async def read_instance(context: CommandContext, *, fresh: bool, charts: bool) -> InstanceSnapshot:
    """Unless it is to be `fresh`, this waits for nothing."""
    monitor = context.running.monitor
    if fresh:
        await monitor.refresh()
    return InstanceSnapshot(
        monitor.snapshot(),
        monitor.counts,
        {
            name: (dict(f.counts), f.transferred, f.lag_sum, f.lag_count)
            for name, f in monitor.counters.flows.items()
        },
        {name: list(health.samples) for name, health in monitor.health.items() if charts},
    )


@command
async def read_page(context: CommandContext) -> StatusPage:
    page = StatusPage(await read_status(context))
    async with if_answered():
        for name in (name for name, flow in page.status.flows.items() if flow.dead):
            dead = await context.journal.admin.find(Selection(flow=name, state="dead"), DEAD_SHOWN)
            page.dead += [
                msgspec.structs.replace(each, message=None) for each in dead
            ]  # it may hold anything
        page.sets = await list_sets(context, limit=len(page.status.sets) + ENDED_SETS_SHOWN)
        page.checklist = [(name, _shown(value)) for name, value in (await read_checklist(context)).items()]
    return page


def _shown(section: object) -> str:
    """A worker may have reported its login along with its result."""
    text = hide_secrets(_SECRET.sub(r'\1"***"', json.dumps(section, indent=2, ensure_ascii=False)))
    return text[:LONGEST_SECTION] + "…" * (len(text) > LONGEST_SECTION)
