"""Stage 7: write the end of each claim to the journal, and only then tell of it as an event."""

import asyncio
import time

from pump.background import CLEANUP_TIMEOUT, at_most, ready
from pump.events import Events, Kind
from pump.flow.claims import ActiveClaims, EndedClaim
from pump.flow.steps.discard import whereabouts
from pump.item import pack
from pump.journal.items.claims import ClaimEnd
from pump.journal.items.store import ItemStore

GROUP = 1000


class Settler:
    """Commits ended claims in groups."""

    def __init__(
        self, items: ItemStore, claims: ActiveClaims, events: Events, ended: asyncio.Queue[EndedClaim]
    ) -> None:
        self._items = items
        self._claims = claims
        self._events = events
        self._ended = ended

    async def run(self) -> None:
        while True:
            group = [await self._ended.get(), *ready(self._ended, GROUP)]
            ends = await self._items.settle([claim.result for claim in group], time.time())
            await self._clear_up(group, ends)
            for claim, end in zip(group, ends, strict=True):
                self._report(claim, end)
            self._claims.on_settled(ends)

    async def _clear_up(self, group: list[EndedClaim], ends: list[ClaimEnd]) -> None:
        """Delete what was kept to resume from, for items that turn out to have no further try."""
        ended = [
            item
            for (item, *_), end in zip((claim.result for claim in group), ends, strict=True)
            if item.cleaned_claim < item.claim and end in (ClaimEnd.FINISH, ClaimEnd.DEAD)
        ]
        if self._claims.clear_up and (ended := [item for item in ended if item.location and not item.landed]):
            async with at_most(CLEANUP_TIMEOUT):
                await self._claims.clear_up(ended)

    def _report(self, claim: EndedClaim, end: ClaimEnd) -> None:
        """Emit the event for how the claim really ended, which the journal may have overruled."""
        item, _, step, detail, *_ = claim.result
        if end is ClaimEnd.FINISH and claim.kind is Kind.DELIVERED:
            self._events.emit(item.event(Kind.DELIVERED, whereabouts(item)), record=pack(item))
        elif end is ClaimEnd.FINISH:
            superseded = claim.kind is Kind.SUPERSEDED
            self._events.emit(item.event(claim.kind, "a newer version has landed" if superseded else detail))
        elif end in (ClaimEnd.RETRY, ClaimEnd.DEAD):
            self._events.emit(
                item.event(Kind.RETRY if end is ClaimEnd.RETRY else Kind.DEAD, detail, step=step)
            )
