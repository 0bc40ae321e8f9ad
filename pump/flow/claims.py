"""The items that a flow has claimed from the journal, and the ways in which a stage can end a claim."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pump.config.endpoint import hide_secrets, redact
from pump.config.flow import Flow
from pump.errors import Interrupted, PermanentError, Reject, TransientError, explain
from pump.events import Kind
from pump.flow.download.progress import Transfers
from pump.item import LAND, WorkItem
from pump.journal.items.claims import ClaimEnd, ClaimResult
from pump.journal.items.store import Claimed
from pump.retry import backoff, delay_after
from pump.transfer import descriptors

LONGEST_ERROR = 2000


class EndedClaim(NamedTuple):
    """A claim's result on its way to the `settle` stage."""

    result: ClaimResult
    kind: Kind = Kind.SUPERSEDED  # the event to emit if the item finishes


class ActiveClaims:
    """Tracks each claimed item until its result is in the journal, and decides what a failure leads to."""

    def __init__(self, flow: Flow, ended: asyncio.Queue[EndedClaim]) -> None:
        self._give_up = flow.give_up
        self._ended = ended
        self.active: set[WorkItem] = set()  # claimed, and with no result yet
        self.transfers = Transfers()
        self.clear_up: Callable[[list[WorkItem]], Awaitable[None]] | None = (
            None  # for items that end unlanded
        )
        self.unsettled = 0  # claimed, and with no result in the journal yet
        self.settled = asyncio.Event()  # set when paths may have come free
        self.requeued = asyncio.Event()  # set when items have gone back to wait

    def add(self, claimed: Claimed) -> list[WorkItem]:
        """Track items that have just been claimed, and return them in the order to work on them."""
        items = claimed.fresh + claimed.retried
        self.active.update(items)
        self.unsettled += len(items)
        return items

    def finish(self, item: WorkItem, kind: Kind = Kind.DELIVERED, detail: str = "") -> None:
        """End the item for good."""
        self._end(ClaimResult(item, ClaimEnd.FINISH, error=detail), kind)

    def release(self, item: WorkItem) -> None:
        """Put the item back in the queue, with no failure counted."""
        self._end(ClaimResult(item, ClaimEnd.RELEASE))

    def fail(self, item: WorkItem, step: str, error: Exception, *, at_once: bool = False) -> None:
        """Retry the item later or put it in the dead list, according to the error's type.

        `at_once` leaves out the delay. It is for an origin that is down, whose probes space the tries.
        """
        if isinstance(error, Interrupted):
            return self.release(item)
        cause = hide_secrets(explain(error)).removeprefix(f"{redact(item.url)}: ")[:LONGEST_ERROR]
        if isinstance(error, Reject):
            return self.finish(item, Kind.DECLINED, f"{step}: {cause}")
        now = time.time()
        if descriptors.ran_out(error):  # no fault of the item's, so it is no attempt
            return self._end(ClaimResult(item, ClaimEnd.RETRY, step, cause, now + backoff(1), at_once=True))
        item.attempts += 1
        item.failing_since = item.failing_since or now
        deadline = item.failing_since + self._give_up
        if isinstance(error, PermanentError):
            result = ClaimResult(item, ClaimEnd.DEAD, step, cause, link_at_fault=step == LAND)
        elif now >= deadline:
            result = ClaimResult(
                item, ClaimEnd.DEAD, step, f"gave up after {item.attempts} attempts: {cause}"
            )
        else:
            due = now if at_once else min(now + delay_after(error, item.attempts), deadline)
            result = ClaimResult(item, ClaimEnd.RETRY, step, cause, due, at_once=at_once)
        if result.end is ClaimEnd.DEAD:
            item.losses, item.consumed = 0, False  # whoever revives it wants it to have every chance
        return self._end(result)

    def will_retry(self, item: WorkItem, error: Exception) -> bool:
        """Whether an item that fails like this now is to be tried again."""
        now = time.time()
        in_time = now < (item.failing_since or now) + self._give_up
        return isinstance(error, Interrupted) or (isinstance(error, TransientError) and in_time)

    def on_settled(self, ends: list[ClaimEnd]) -> None:
        """Note that the journal has these results, and wake whatever waits for that."""
        self.unsettled -= len(ends)
        self.settled.set()
        if any(end is not ClaimEnd.FINISH for end in ends):
            self.requeued.set()

    def _end(self, result: ClaimResult, kind: Kind = Kind.SUPERSEDED) -> None:
        self.active.remove(result.item)
        self._ended.put_nowait(EndedClaim(result, kind))
