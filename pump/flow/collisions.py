"""The alarm for URLs that differ only in their query and land on one path."""

from collections.abc import Sequence

from pump.config.flow import Flow
from pump.events import Event, Kind
from pump.flow.context import Context
from pump.flow.stages.filter import FilterResult
from pump.journal.items import variants

SHORTEST_MEMORY = 8 * 86_400  # long enough for a weekly schedule
_PATHS_KEPT = 10_000


class QueryCollisions:
    """Raises an alarm, once for each path, when a file is to replace one that came with another query."""

    def __init__(self, flow: Flow, context: Context) -> None:
        self._flow = flow
        self._context = context
        self._reported: set[str] = set()
        self._has_queries: bool | None = None  # most flows never see one, and then cost the journal nothing

    async def check(self, filtered: Sequence[FilterResult], verdicts: Sequence[Event], now: float) -> None:
        accepted = [
            (each.variant, verdict.path)
            for each, verdict in zip(filtered, verdicts, strict=True)
            if each.variant and verdict.kind is Kind.ACCEPTED
        ]
        flow, database = self._flow, self._context.journal.database
        if any(variant.query for variant, _ in accepted):
            self._has_queries = True
        elif accepted and self._has_queries is None:
            found = await database.run(lambda transaction: variants.any_in(transaction, flow.name))
            self._has_queries = self._has_queries or found
        if not (accepted and self._has_queries):
            return
        arrived, keep_until = [variant for variant, _ in accepted], now + max(flow.remember, SHORTEST_MEMORY)
        collisions = await database.run(
            lambda transaction: variants.record(transaction, flow.name, arrived, now, keep_until),
            lock=f"variants {flow.name}",
        )
        for (_, path), collides in zip(accepted, collisions, strict=True):
            if collides and path not in self._reported:
                self._report(path)

    def _report(self, path: str) -> None:
        if len(self._reported) >= _PATHS_KEPT:
            self._reported.clear()
        self._reported.add(path)
        detail = (
            "URLs that differ only in their query land on this path, so each replaces the one before. "
            'To keep them all, put {query[name]} in "filename" or "directory", for the value that differs'
        )
        self._context.events.emit(Event(Kind.ALARM, self._flow.name, path, detail, path=path))
