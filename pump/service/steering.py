"""What an operator has paused, and when a flow counts as drained."""

import json
import logging
import time
from collections.abc import Collection

from pump.errors import PumpError
from pump.flow.intake import Inlet
from pump.flow.lanes import BY_OPERATOR
from pump.flow.pipeline import Pipeline
from pump.journal import Journal

SILENCE = 2.0  # from a source that cannot tell its backlog, this long means that it has none
FOLLOW_INTERVAL = 0.5
BOOK = "pauses"  # the notes of a shared journal that hold them, so that they reach every pump

Pause = tuple[str, str | None]  # a flow, and one origin or else all of it

logger = logging.getLogger("pump")


def in_words(pauses: Collection[Pause]) -> list[str]:
    return sorted(f"{server} in flow {name}" if server else f"flow {name}" for name, server in pauses)


async def read_pauses(journal: Journal, flows: Collection[str]) -> set[Pause]:
    pauses = (json.loads(name) for name in await journal.notes(BOOK).read())
    return {(flow, origin) for flow, origin in pauses if flow in flows}


async def write_pauses(journal: Journal, pauses: Collection[Pause], *, paused: bool) -> None:
    await journal.notes(BOOK).write({json.dumps(pause): b"" if paused else None for pause in pauses})


class Pauses:
    """Kept apart from the pipelines, since a reload may replace those."""

    def __init__(self) -> None:
        self.held: set[Pause] = set()

    def change(self, held: set[Pause], pipelines: Collection[Pipeline]) -> None:
        for verb, pauses in (("paused", held - self.held), ("resumed", self.held - held)):
            for each in in_words(pauses):
                logger.info("an operator has %s %s", verb, each)
        if held != self.held:
            self.held = held
            for pipeline in pipelines:
                self.apply(pipeline)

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
