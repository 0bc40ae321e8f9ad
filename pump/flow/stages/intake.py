"""Stage 1: take from the sources, write to the journal, and ack. The one ack in pump is here."""

import asyncio
import time
from array import array
from collections.abc import Sequence
from contextlib import nullcontext

from pump.announcement import Message
from pump.announcement.limits import shorten
from pump.announcement.model import Arrival
from pump.background import at_most
from pump.config.endpoint import hide_secrets
from pump.config.flow import Flow
from pump.errors import PumpError, TransientError, explain
from pump.events import Event, Kind
from pump.flow.collisions import QueryCollisions
from pump.flow.context import Context
from pump.flow.offload import Offloader
from pump.flow.origins.scheduler import OriginScheduler
from pump.flow.source_state import SourceState
from pump.flow.stages.filter import Filter, FilterResult
from pump.item import Refusal
from pump.journal.items.admission import RefusedArrival, Verdict
from pump.journal.items.store import ItemStore
from pump.retry import keep_trying
from pump.routing.origins import Trust
from pump.sources.base import Feed, Prefetching, Source
from pump.sources.mapped import map_again

LONGEST_RECONNECT = 5.0
KEEP_ALIVE_INTERVAL = 0.5  # how often a feed is checked while the flow has no room


class Intake:
    """Reads each source for as long as the flow has room, and admits what the filter accepts."""

    def __init__(
        self,
        flow: Flow,
        context: Context,
        items: ItemStore,
        scheduler: OriginScheduler,
        sources: Sequence[Source],
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._scheduler = scheduler
        self._filter = Filter(flow, context.settings.workflow_of(flow))
        self._offloader = Offloader()
        self._collisions = QueryCollisions(flow, context)
        self._unfinished = flow.spool  # at least as many as there are; counted again when it reaches `spool`
        self._next_count = 0.0
        self._spool_alarmed = False
        self.sources = [SourceState(source) for source in sources]
        self.busy = asyncio.Lock()  # held from a take to its ack
        self.admitted = 0
        self.own_items = array("q")  # the ids that `max_messages` answers for; other pumps have theirs

    @property
    def reached_limit(self) -> bool:
        return 0 < self._flow.max_messages <= self.admitted

    async def read(self, state: SourceState) -> None:
        """Keep a source connected and take from it, until `max_messages` is reached."""
        source = state.source

        async def attempt() -> None:
            state.standby = source.exclusive
            lock = f"{self._flow.name} {source.name}"
            async with self._context.journal.leader_lock(lock) if source.exclusive else nullcontext():
                state.standby = False
                if not self.reached_limit:
                    await self._connect_and_take(state)

        def on_failure(error: PumpError, delay: float) -> None:
            if str(error) != state.error:
                self._emit(Kind.DISCONNECTED, state, str(error))
            state.error, state.tried = str(error), True

        await keep_trying(attempt, on=TransientError, longest=LONGEST_RECONNECT, on_failure=on_failure)

    async def _connect_and_take(self, state: SourceState) -> None:
        source, overflow = state.source, self._flow.overflow
        runs_ahead = (
            overflow == "journal" if overflow else source.short_queue or self._scheduler.has_priorities
        )
        async with source.open() as feed:
            state.feed, state.error, state.tried = feed, "", True
            self._emit(Kind.CONNECTED, state)
            prefetching = feed if isinstance(feed, Prefetching) else None
            try:
                while not self.reached_limit:
                    if await self._has_room(runs_ahead) and (room := await self._room_in_spool()):
                        state.asking_since = time.monotonic()
                        arrivals = await feed.take(min(room, self._allowance()))
                        state.asking_since = None
                        await self._wait_while_paused(prefetching)
                        await self._admit_and_ack(arrivals, feed, source)
                        continue
                    # Room or not: a lost link may have left the only copy, and a late ack costs the link.
                    while prefetching and await prefetching.keep_alive() and not self.reached_limit:
                        overdue = await prefetching.take_overdue(self._allowance())
                        await self._admit_and_ack(overdue, feed, source)
            finally:
                state.feed = state.asking_since = None

    async def _admit_and_ack(self, arrivals: Sequence[Arrival], feed: Feed, source: Source) -> None:
        async with self.busy:
            # With several sources, another may have used up `max_messages` during the take.
            allowed = arrivals[: self._allowance()]
            await self.admit(allowed, feed.trust, source.name)
            if len(allowed) < len(arrivals):
                raise TransientError("max_messages left no room for all that was taken")
            if self._scheduler.has_priorities:
                self._scheduler.on_read_ahead(len(allowed))
            await feed.ack()

    async def _has_room(self, runs_ahead: bool) -> bool:
        """Wait for room in the origins' pools, but only until the feed is to be checked."""
        async with at_most(KEEP_ALIVE_INTERVAL):
            await self._scheduler.wait_for_room(runs_ahead)
            return True
        return False

    async def _wait_while_paused(self, feed: Prefetching | None) -> None:
        """Hold back what a take has brought during a pause, for as long as the feed can bear it."""
        while not await self._has_room(runs_ahead=True):
            if feed and await feed.keep_alive():
                return

    def _allowance(self) -> int:
        batch, limit = self._flow.batch, self._flow.max_messages
        return max(0, min(batch, limit - self.admitted)) if limit else batch

    async def _room_in_spool(self) -> int:
        """Return how many more items may be admitted. If none may, wait a little first."""
        spool, began = self._flow.spool, time.monotonic()
        if self._unfinished >= spool and began >= self._next_count:
            self._unfinished = await self._items.count()
            if self._unfinished > spool - max(1, spool // 100):  # a margin, so that counting is rare
                self._unfinished = spool
                self._next_count = time.monotonic() + max(0.02, 50 * (time.monotonic() - began))
                if not self._spool_alarmed and spool > 10 * self._flow.batch:
                    detail = f"intake has stopped: about {spool:,} items are unfinished, which is the spool"
                    self._context.events.emit(Event(Kind.ALARM, self._flow.name, "spool", detail))
            self._spool_alarmed = self._unfinished >= spool
        if self._unfinished < spool:
            return spool - self._unfinished
        await asyncio.sleep(min(self._next_count - time.monotonic(), KEEP_ALIVE_INTERVAL))
        return 0

    async def admit(
        self, arrivals: Sequence[Arrival], trust: Trust, source: str, *, provisional: bool = False
    ) -> list[Event]:
        """Return the verdict on each arrival, once the journal has all that must be kept.

        A provisional item is admitted only if no version of its file is known, and any later one replaces it.
        """
        now = time.time()
        filtered = await self._offloader.map(lambda arrival: self._judge(arrival, trust, now), arrivals)
        candidates = [candidate for each in filtered for candidate in each.candidates]
        refused = [
            _refused(arrival, each, trust)
            for arrival, each in zip(arrivals, filtered, strict=True)
            if each.kind is Kind.REFUSED
        ]
        for item, _ in candidates if provisional else ():
            item.rank = 0.0
        verdicts, dead = (
            await self._items.admit(candidates, refused, now) if candidates or refused else ([], range(0))
        )
        for (item, due), verdict in zip(candidates, verdicts, strict=True):
            if verdict.kind is not Kind.STALE:
                fresh = verdict.kind is Kind.ACCEPTED and due <= now
                self._scheduler.notify(item.link.origin, fresh=fresh, urgency=item.urgency if fresh else 0)
            self._unfinished += verdict.kind is Kind.ACCEPTED

        if self._flow.max_messages:
            self.own_items.extend([*(each.item for each in verdicts if each.kind is Kind.ACCEPTED), *dead])

        events, position, dead_ids = [], 0, iter(dead)
        for arrival, each in zip(arrivals, filtered, strict=True):
            verdict = Verdict(each.kind, next(dead_ids) if each.kind is Kind.REFUSED else 0)
            if each.candidates:
                verdict, position = verdicts[position], position + len(each.candidates)
            events.append(self._report(arrival, each, verdict, source))
        await self._collisions.check(filtered, events, now)
        return events

    def _judge(self, arrival: Arrival, trust: Trust, now: float) -> FilterResult:
        """A message that stopped pump would come back unacked, and stop it at every start."""
        try:
            return self._filter.judge(arrival, trust, now)
        except Exception as error:
            return FilterResult(Kind.REFUSED, f"it cannot be judged: {hide_secrets(explain(error))}")

    def _report(self, arrival: Arrival, filtered: FilterResult, verdict: Verdict, source: str) -> Event:
        kind, announcement = verdict.kind, filtered.announcement
        if kind is Kind.ACCEPTED or (kind is Kind.REFUSED and announcement):
            self.admitted += 1
        topic, detail = ".".join(arrival.topic), filtered.detail
        if kind is Kind.REFUSED:
            detail += f" (dead item {verdict.item}{topic and ', topic '}{topic})"
        event = Event(
            kind,
            self._flow.name,
            filtered.subject,
            detail,
            verdict.item,
            filtered.candidates[0].item.location if filtered.candidates else "",
            published=announcement.published if announcement else 0.0,
            topic=topic,
            source=source,
        )
        self._context.events.emit(event)
        return event

    async def reconsider(self) -> None:
        """Judge again the refused arrivals that an operator has revived."""
        refusals = await self._items.revived_refusals()
        for refusal in refusals.values():
            arrivals = map_again(refusal.message, self._flow, time.time()) if refusal.message else []
            arrivals += [refusal.announcement] if refusal.announcement else []
            await self.admit(arrivals, refusal.trust, "the dead list")
        if refusals:
            await self._items.dismiss(list(refusals))

    def _emit(self, kind: Kind, state: SourceState, detail: str = "") -> None:
        self._context.events.emit(Event(kind, self._flow.name, state.source.name, detail))


def _refused(arrival: Arrival, filtered: FilterResult, trust: Trust) -> RefusedArrival:
    if isinstance(arrival, Message):
        message = shorten(arrival, len(arrival.body))  # the in-process broker hands over any size
        return RefusedArrival(Refusal(trust, message=message), filtered.subject, filtered.detail)
    subject = filtered.subject if filtered.announcement else arrival.rel_path[:4096]
    return RefusedArrival(Refusal(trust, announcement=filtered.announcement), subject, filtered.detail)
