"""What an operator has paused, and when a flow counts as drained."""

import time
from collections.abc import Collection

from pump.errors import PumpError
from pump.flow.intake import Inlet
from pump.flow.lanes import BY_OPERATOR
from pump.flow.pipeline import Pipeline

SILENCE = 2.0  # from a source that cannot tell its backlog, this long means that it has none


class Pauses:
    """Kept apart from the pipelines, since a reload may replace those."""

    def __init__(self) -> None:
        self.held: set[tuple[str, str | None]] = set()  # a flow, and one origin or else all of it

    def apply(self, pipeline: Pipeline) -> None:
        lanes = pipeline.lanes
        own = {origin for flow, origin in self.held if flow == pipeline.flow.name}
        lanes.halt(BY_OPERATOR, None in own)
        for origin in filter(None, {*own, *lanes.road.suspended}):
            lanes.suspend(origin, origin in own)

    def keep_only(self, flows: Collection[str]) -> None:
        self.held = {pause for pause in self.held if pause[0] in flows}


async def is_drained(pipeline: Pipeline) -> bool:
    """Whether its sources have nothing more, and each item has finished or failed."""
    for inlet in pipeline.intake.inlets:
        if not (inlet.standby or await _is_empty(inlet)):
            return False
    return await pipeline.all_tried() and not pipeline.endings.unsettled


async def _is_empty(inlet: Inlet) -> bool:
    try:
        backlog = await inlet.feed.backlog() if inlet.feed else None
    except PumpError:
        return False
    if inlet.asking_since is None:
        return False
    return time.monotonic() - inlet.asking_since > SILENCE if backlog is None else not backlog
