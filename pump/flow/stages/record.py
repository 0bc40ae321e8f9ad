"""Before `settle`, with `keep` or `duplicates_by`: note what must be known of items after their end."""

import asyncio

from pump.background import ready
from pump.events import Kind
from pump.flow.claims import EndedClaim
from pump.flow.keep.recorder import Recorder
from pump.flow.spares import Spares
from pump.journal.items.claims import ClaimEnd

GROUP = 1000


async def record(
    ended: asyncio.Queue[EndedClaim],
    recorded: asyncio.Queue[EndedClaim],
    spares: Spares,
    recorder: Recorder | None,
) -> None:
    """Pass on each ended claim once it is noted. After a crash in between, its item is noted again."""
    while True:
        group = [await ended.get(), *ready(ended, GROUP)]
        finished = [(claim.result.item, claim.kind) for claim in group if claim.result.end is ClaimEnd.FINISH]
        await spares.note_delivered([item for item, kind in finished if kind is Kind.DELIVERED])
        if recorder:
            await recorder.stamp(
                [c.result.item for c in group if c.result.end in (ClaimEnd.RETRY, ClaimEnd.DEAD)]
            )
            # The file of a superseded item has been replaced.
            await recorder.note([item for item, kind in finished if kind is not Kind.SUPERSEDED])
        for claim in group:
            recorded.put_nowait(claim)
