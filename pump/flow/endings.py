"""The last stage: every claim ends here, in the journal first and then as an event."""

import asyncio
import time
from typing import NamedTuple

import msgspec

from pump.background import ready
from pump.config.endpoint import hide_secrets, redact
from pump.config.flow import Flow
from pump.errors import Interrupted, PermanentError, Reject, explain
from pump.events import Event, Events, Kind
from pump.item import LAND, Item, pack
from pump.journal.items import Claimed, Items
from pump.journal.progress import End, Outcome
from pump.retry import backoff
from pump.transfer import descriptors

LONGEST_ERROR = 2000


class _Ending(NamedTuple):
    outcome: Outcome
    kind: Kind = Kind.SUPERSEDED  # what to call it if the item finishes


class Endings:
    def __init__(self, flow: Flow, items: Items, events: Events) -> None:
        self._flow = flow
        self._items = items
        self._events = events
        self._queue: asyncio.Queue[_Ending] = asyncio.Queue()
        self.in_hand: set[Item] = set()  # claimed, and with no outcome yet
        self.unsettled = 0  # claimed, and not yet settled in the journal
        self.settled = asyncio.Event()  # set when paths may have come free
        self.requeued = asyncio.Event()  # set when items have gone back to wait

    def take(self, claimed: Claimed) -> list[Item]:
        """Answer for these items from now on."""
        items = claimed.fresh + claimed.retried
        self.in_hand.update(items)
        self.unsettled += len(items)
        return items

    def finish(self, item: Item, kind: Kind = Kind.DELIVERED, detail: str = "") -> None:
        self._end(_Ending(Outcome(item, End.FINISH, error=detail), kind))

    def release(self, item: Item) -> None:
        self._end(_Ending(Outcome(item, End.RELEASE)))

    def fail(self, item: Item, step: str, error: Exception, *, at_once: bool = False) -> None:
        """`at_once` is for a paused origin's items: its probes space their tries."""
        if isinstance(error, Interrupted):
            return self.release(item)
        cause = hide_secrets(explain(error)).removeprefix(f"{redact(item.url)}: ")[:LONGEST_ERROR]
        if isinstance(error, Reject):
            return self.finish(item, Kind.DECLINED, f"{step}: {cause}")
        now = time.time()
        if descriptors.ran_out(error):  # no fault of the item's, so it is no attempt
            return self._end(_Ending(Outcome(item, End.RETRY, step, cause, now + backoff(1), at_once=True)))
        item.attempts += 1
        item.failing_since = item.failing_since or now
        deadline = item.failing_since + self._flow.give_up
        if isinstance(error, PermanentError):
            outcome = Outcome(item, End.BURY, step, cause, link_at_fault=step == LAND)
        elif now >= deadline:
            outcome = Outcome(item, End.BURY, step, f"gave up after {item.attempts} attempts: {cause}")
        else:
            due = now if at_once else min(now + backoff(item.attempts), deadline)
            outcome = Outcome(item, End.RETRY, step, cause, due, at_once=at_once)
        if outcome.end is End.BURY:
            item.losses = 0  # whoever revives it wants it to have every chance
        return self._end(_Ending(outcome))

    def _end(self, ending: _Ending) -> None:
        self.in_hand.remove(ending.outcome.item)
        self._queue.put_nowait(ending)

    async def run(self) -> None:
        while True:
            endings = [await self._queue.get(), *ready(self._queue, 1000)]
            ends = await self._items.settle([ending.outcome for ending in endings], time.time())
            for ending, end in zip(endings, ends, strict=True):
                if event := _event(ending, end):
                    self._events.emit(event)
            self.unsettled -= len(endings)
            self.settled.set()
            if any(end is not End.FINISH for end in ends):
                self.requeued.set()


def _event(ending: _Ending, end: End) -> Event | None:
    item, _, step, detail, *_ = ending.outcome
    if end is End.FINISH and ending.kind is Kind.DELIVERED:
        return msgspec.structs.replace(item.event(Kind.DELIVERED), record=pack(item))
    if end is End.FINISH:
        return item.event(
            ending.kind, "a newer version has landed" if ending.kind is Kind.SUPERSEDED else detail
        )
    if end in (End.RETRY, End.BURY):
        return item.event(Kind.RETRY if end is End.RETRY else Kind.DEAD, detail, step=step)
    return None
