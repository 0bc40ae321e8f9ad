"""What an operator has paused."""

import json
import logging
from collections.abc import Collection

from pump.flow.pipeline import Pipeline
from pump.journal import Journal

FOLLOW_INTERVAL = 0.5
NAMESPACE = "pauses"  # the notes of a shared journal that hold them, so that they reach every pump

Pause = tuple[str, str | None]  # a flow, and one origin or else all of it

logger = logging.getLogger("pump")


def in_words(pauses: Collection[Pause]) -> list[str]:
    return sorted(f"{server} in flow {name}" if server else f"flow {name}" for name, server in pauses)


async def read_pauses(journal: Journal, flows: Collection[str]) -> set[Pause]:
    pauses = (json.loads(name) for name in await journal.store(NAMESPACE).read())
    return {(flow, origin) for flow, origin in pauses if flow in flows}


async def write_pauses(journal: Journal, pauses: Collection[Pause], *, paused: bool) -> None:
    await journal.store(NAMESPACE).write({json.dumps(pause): b"" if paused else None for pause in pauses})


class Pauses:
    """The flows and origins that an operator has paused.

    Kept apart from the pipelines, since a reload may replace those.
    """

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
        own = {origin for flow, origin in self.held if flow == pipeline.flow.name}
        pipeline.pause(everything=None in own, origins=list(filter(None, own)))

    def keep_only(self, flows: Collection[str]) -> None:
        self.held = {pause for pause in self.held if pause[0] in flows}
