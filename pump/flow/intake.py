"""From the sources into the journal. The one ack in pump is here."""

import asyncio
import time
from array import array
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from pump.announcement import Message
from pump.announcement.limits import shorten
from pump.background import at_most
from pump.config.endpoint import hide_secrets
from pump.config.flow import Flow
from pump.errors import TransientError, explain
from pump.events import Event, Kind
from pump.flow.collisions import QueryCollisions
from pump.flow.context import Context
from pump.flow.lanes import Lanes
from pump.flow.offload import Offloader
from pump.flow.screen import Arrival, Screen, Screened
from pump.item import Refusal
from pump.journal.admission import Refused, Verdict
from pump.journal.items import Items
from pump.retry import backoff
from pump.routing.origins import Trust
from pump.sources.base import Feed, Prefetching, Source

LONGEST_RECONNECT = 5.0
KEEP_ALIVE_INTERVAL = 0.5  # how often a feed is checked while the flow has no room


@dataclass
class Inlet:
    """A source, and how it is doing."""

    source: Source
    feed: Feed | None = None  # while it is connected
    trouble: str = ""  # why it is not
    tried: bool = False  # whether the first attempt to connect is over
    standby: bool = False  # another pump has it
    asking_since: float | None = None  # while it waits for the source, and not for the pipeline


class Intake:
    def __init__(
        self, flow: Flow, context: Context, items: Items, lanes: Lanes, sources: Sequence[Source]
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._lanes = lanes
        self._screen = Screen(flow, context.settings.workflow_of(flow))
        self._offloader = Offloader()
        self._collisions = QueryCollisions(flow, context)
        self._unfinished = flow.spool  # at least as many as there are; counted again when it reaches `spool`
        self._next_count = 0.0
        self._spool_alarmed = False
        self.inlets = [Inlet(source) for source in sources]
        self.busy = asyncio.Lock()  # held from a take to its ack
        self.admitted = 0
        self.own_items = array("q")  # the ids that `max_messages` answers for; other pumps have theirs

    @property
    def reached_limit(self) -> bool:
        return 0 < self._flow.max_messages <= self.admitted

    async def read(self, inlet: Inlet) -> None:
        """Keep a source connected and take from it, until `max_messages` is reached."""
        failures = 0
        while not self.reached_limit:
            opened = time.monotonic()
            try:
                source = inlet.source
                inlet.standby = source.exclusive
                duty = f"{self._flow.name} {source.name}"
                async with self._context.journal.lead(duty) if source.exclusive else nullcontext():
                    inlet.standby = False
                    await self._connect_and_take(inlet)
            except TransientError as error:
                if str(error) != inlet.trouble:
                    self._emit(Kind.DISCONNECTED, inlet, str(error))
                inlet.trouble, inlet.tried = str(error), True
                failures = 1 if time.monotonic() - opened > LONGEST_RECONNECT else failures + 1
                await asyncio.sleep(backoff(failures, longest=LONGEST_RECONNECT))

    async def _connect_and_take(self, inlet: Inlet) -> None:
        source, overflow = inlet.source, self._flow.overflow
        runs_ahead = overflow == "journal" if overflow else source.short_queue
        async with source.open() as feed:
            inlet.feed, inlet.trouble, inlet.tried = feed, "", True
            self._emit(Kind.CONNECTED, inlet)
            prefetching = feed if isinstance(feed, Prefetching) else None
            try:
                while not self.reached_limit:
                    if await self._has_room(runs_ahead) and (room := await self._room_in_spool()):
                        inlet.asking_since = time.monotonic()
                        arrivals = await feed.take(min(room, self._allowance()))
                        inlet.asking_since = None
                        await self._wait_while_paused(prefetching)
                        await self._admit_and_ack(arrivals, feed, source)
                        continue
                    # Room or not: a lost link may have left the only copy, and a late ack costs the link.
                    while prefetching and await prefetching.keep_alive() and not self.reached_limit:
                        overdue = await prefetching.take_overdue(self._allowance())
                        await self._admit_and_ack(overdue, feed, source)
            finally:
                inlet.feed = inlet.asking_since = None

    async def _admit_and_ack(self, arrivals: Sequence[Arrival], feed: Feed, source: Source) -> None:
        async with self.busy:
            # With several sources, another may have used up `max_messages` during the take.
            allowed = arrivals[: self._allowance()]
            await self.admit(allowed, feed.trust, source.name)
            if len(allowed) < len(arrivals):
                raise TransientError("max_messages left no room for all that was taken")
            await feed.ack()

    async def _has_room(self, runs_ahead: bool) -> bool:
        """Wait for room in the lanes, but only until the feed is to be checked."""
        async with at_most(KEEP_ALIVE_INTERVAL):
            await self._lanes.wait_for_room(runs_ahead)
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
        screened = await self._offloader.map(lambda arrival: self._judge(arrival, trust, now), arrivals)
        candidates = [candidate for each in screened for candidate in each.candidates]
        refused = [
            _refused(arrival, each, trust)
            for arrival, each in zip(arrivals, screened, strict=True)
            if each.kind is Kind.REFUSED
        ]
        for item, _ in candidates if provisional else ():
            item.rank = 0.0
        verdicts, dead = (
            await self._items.admit(candidates, refused, now) if candidates or refused else ([], range(0))
        )
        for (item, due), verdict in zip(candidates, verdicts, strict=True):
            if verdict.kind is not Kind.STALE:
                self._lanes.expect(item.link.origin, fresh=verdict.kind is Kind.ACCEPTED and due <= now)
            self._unfinished += verdict.kind is Kind.ACCEPTED

        if self._flow.max_messages:
            self.own_items.extend([*(each.item for each in verdicts if each.kind is Kind.ACCEPTED), *dead])

        events, position, dead_ids = [], 0, iter(dead)
        for arrival, each in zip(arrivals, screened, strict=True):
            verdict = Verdict(each.kind, next(dead_ids) if each.kind is Kind.REFUSED else 0)
            if each.candidates:
                verdict, position = verdicts[position], position + len(each.candidates)
            events.append(self._report(arrival, each, verdict, source))
        await self._collisions.check(screened, events, now)
        return events

    def _judge(self, arrival: Arrival, trust: Trust, now: float) -> Screened:
        """A message that stopped pump would come back unacked, and stop it at every start."""
        try:
            return self._screen.judge(arrival, trust, now)
        except Exception as error:
            return Screened(Kind.REFUSED, f"it cannot be judged: {hide_secrets(explain(error))}")

    def _report(self, arrival: Arrival, screened: Screened, verdict: Verdict, source: str) -> Event:
        kind, announcement = verdict.kind, screened.announcement
        if kind is Kind.ACCEPTED or (kind is Kind.REFUSED and announcement):
            self.admitted += 1
        topic, detail = ".".join(arrival.topic), screened.detail
        if kind is Kind.REFUSED:
            detail += f" (dead item {verdict.item}{topic and ', topic '}{topic})"
        event = Event(
            kind,
            self._flow.name,
            screened.subject,
            detail,
            verdict.item,
            screened.candidates[0].item.location if screened.candidates else "",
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
            arrivals = [arrival for arrival in (refusal.message, refusal.announcement) if arrival]
            await self.admit(arrivals, refusal.trust, "the dead list")
        if refusals:
            await self._items.dismiss(list(refusals))

    def _emit(self, kind: Kind, inlet: Inlet, detail: str = "") -> None:
        self._context.events.emit(Event(kind, self._flow.name, inlet.source.name, detail))


def _refused(arrival: Arrival, screened: Screened, trust: Trust) -> Refused:
    if isinstance(arrival, Message):
        message = shorten(arrival, len(arrival.body))  # the in-process broker hands over any size
        return Refused(Refusal(trust, message=message), screened.subject, screened.detail)
    subject = screened.subject if screened.announcement else arrival.rel_path[:4096]
    return Refused(Refusal(trust, announcement=screened.announcement), subject, screened.detail)
