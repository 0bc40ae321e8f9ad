"""What the monitor needs of a pump, which may be in another process."""

import json
import re

import msgspec

from pump.config.endpoint import SECRET_WORDS, hide_secrets
from pump.events import Kind
from pump.journal.items.admin import Counts
from pump.monitor.status import Snapshot
from pump.service.commands.workflow import read_checklist
from pump.service.control import CommandContext, command

LONGEST_SECTION = 4000  # of the checklist
_SECRET = re.compile(rf'(?i)("[^"\n]*(?:{SECRET_WORDS})[^"\n]*": )"(?:[^"\\]|\\.)*"')

Counted = tuple[dict[Kind, int], int, float, int, int]  # the first fields of FlowCounters


class InstanceSnapshot(msgspec.Struct):
    """One process's own part. The tables are by flow."""

    snapshot: Snapshot
    counts: dict[str, Counts]
    counters: dict[str, Counted]


@command
async def read_instance(context: CommandContext, *, fresh: bool) -> InstanceSnapshot:
    """Unless it is to be `fresh`, this waits for nothing."""
    monitor = context.running.monitor
    if fresh:
        await monitor.refresh()
    return InstanceSnapshot(
        monitor.snapshot(),
        monitor.counts,
        {
            name: (dict(f.counts), f.transferred, f.lag_sum, f.lag_count, f.streamed)
            for name, f in monitor.counters.flows.items()
        },
    )


@command
async def shown_checklist(context: CommandContext) -> list[tuple[str, str]]:
    return [(name, _shown(value)) for name, value in (await read_checklist(context)).items()]


def _shown(section: object) -> str:
    """A worker may have reported its login along with its result."""
    text = hide_secrets(_SECRET.sub(r'\1"***"', json.dumps(section, indent=2, ensure_ascii=False)))
    return text[:LONGEST_SECTION] + "…" * (len(text) > LONGEST_SECTION)
