"""With `duplicates_by`, another copy takes the place of a first one that is lost or overwritten."""

import time
from collections.abc import Sequence

import msgspec

from pump.config.flow import Flow
from pump.events import Kind
from pump.flow.context import Context
from pump.flow.origins.scheduler import OriginScheduler
from pump.item import WorkItem
from pump.journal.database import Transaction
from pump.journal.items import admission, copies
from pump.journal.items.admission import Candidate, Verdict


class Spares:
    """Notes which contents a flow has delivered, and admits the spare copies that are needed after all."""

    def __init__(self, flow: Flow, context: Context, scheduler: OriginScheduler) -> None:
        self._flow = flow
        self._database = context.journal.database
        self._events = context.events
        self._scheduler = scheduler
        self._lock = f"flow {flow.name}"
        self.in_use = flow.duplicates_by != "path"

    async def load(self) -> None:
        """Earlier settings may have left some."""
        self.in_use = self.in_use or await self._database.run(lambda t: copies.any_spares(t, self._flow.name))

    async def note_delivered(self, items: Sequence[WorkItem]) -> None:
        if items := [item for item in items if item.content_key]:
            name, until = self._flow.name, time.time() + self._flow.remember
            await self._database.run(lambda t: copies.note_delivered(t, name, items, until), lock=self._lock)

    async def admit_needed(self) -> bool:
        """Return whether there were any."""
        found = False
        while self.in_use and (judged := await self._database.run(self._admit_some, lock=self._lock)):
            found = True
            for item, verdict in judged:
                self._scheduler.notify(item.link.origin)
                if verdict.kind is Kind.ACCEPTED:
                    event = item.event(Kind.ACCEPTED, "its first copy was not delivered, or is replaced")
                    self._events.emit(msgspec.structs.replace(event, item=verdict.item, source="the journal"))
        return found

    def _admit_some(self, transaction: Transaction) -> list[tuple[WorkItem, Verdict]]:
        flow, now = self._flow, time.time()
        candidates = [Candidate(*each) for each in copies.take_needed_spares(transaction, flow.name)]
        if not candidates:
            return []
        verdicts = admission.admit(transaction, flow.name, candidates, now, now + flow.remember)
        return [(item, verdict) for (item, _), verdict in zip(candidates, verdicts, strict=True)]
