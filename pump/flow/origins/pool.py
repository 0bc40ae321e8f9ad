"""One origin's items under way, and the loop that claims them: fresh, retried and recovered alike."""

import asyncio
import collections
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pump.background import wait_for
from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.events import Event, Events, Kind
from pump.flow.claims import ActiveClaims
from pump.flow.origins.breaker import OriginBreaker
from pump.flow.origins.policy import ClaimPlan, ClaimPolicy, Halts, probe_plan
from pump.flow.origins.requests import Origin
from pump.flow.origins.tickets import DownloadTicket, Tickets
from pump.item import LAND, WorkItem
from pump.journal.items.store import Claimed, ItemStore
from pump.transfer.limits.ticket import TICKET

IDLE_TIMEOUT = 60.0  # a pool with nothing to do ends after this long
TICK = 0.25
QUICK_TICK = 0.02
QUIET = 2.0  # then other origins get a chance at the items that a silent one has not started
OFFERED_FOR = 0.5


class Worker(NamedTuple):
    """What a pool does with each item: the `prepare` stage, and if that lets it go on, `fetch`."""

    prepare: Callable[[WorkItem], Awaitable[bool]]
    fetch: Callable[[WorkItem, Origin], Awaitable[None]]


class OriginPool:
    """Claims one origin's items, at most `batch` ahead, and gives each a task.

    The remote's controller decides which of them are transferred, and how many at a time.
    """

    def __init__(
        self,
        name: str,
        breaker: OriginBreaker,
        *,
        is_one_remote: bool,
        flow: Flow,
        items: ItemStore,
        claims: ActiveClaims,
        events: Events,
        policy: ClaimPolicy,
        halts: Halts,
        on_room: Callable[[], None],
        count_handed_on: Callable[[], int] | None,
    ) -> None:
        """With `count_handed_on`, the later stages are kept from filling, so that an urgent item passes."""
        self._count_handed_on = count_handed_on
        self._changed = asyncio.Event()
        self.origin = Origin(name, breaker, self._changed)
        self.unclaimed = 0  # an estimate of the fresh items that wait in the journal, for backpressure
        self._flow = flow
        self._items = items
        self._claims = claims
        self._events = events
        self._policy = policy
        self._halts = halts
        self._on_room = on_room
        self._tickets = Tickets(self.origin, self._on_change, is_one_remote=is_one_remote)
        self._may_prepare = asyncio.Semaphore(flow.batch)
        self._preparing = 0
        self._urgent = collections.Counter[int]()  # new items that must not wait for room, by urgency
        self._offered_at = 0.0
        self._due = True  # whether the journal may have something for this origin
        self._was_down = bool(breaker.error)

    @property
    def paused(self) -> bool:
        """Whether the origin is down, or an operator has paused it."""
        return bool(self.origin.breaker.error) or self.origin.name in self._halts.paused_origins

    @property
    def size(self) -> int:
        return len(self._tickets.all)

    def is_slow(self, after: float) -> bool:
        """Whether an item has waited this long for a connection, so that the origin itself is the limit."""
        return self._tickets.longest_wait() > after

    def wake(self, urgency: int = 0) -> None:
        if urgency:
            self._urgent[urgency] += 1
        self._due = True
        self._changed.set()

    async def run(self, worker: Worker, count_pools: Callable[[], int], many: int) -> None:
        """Work until there has been nothing to do for a while.

        One of more than `many` pools ends at once, and also between probes, to leave its place to another.
        """
        self._worker, breaker = worker, self.origin.breaker
        async with asyncio.TaskGroup() as self._group:
            while True:
                now = time.monotonic()
                breaker.check_silence(now)
                self._follow_breaker()
                if self._halts.stop(self.origin.name):
                    self._withdraw_unstarted()
                elif breaker.error:
                    await self._probe()
                elif count_pools() > 1 and self._offers_to_others(now):
                    pass
                elif await self._claim_urgent() or (self._has_room() and await self._refill()):
                    continue
                is_one_of_many = count_pools() > many
                idle = not (self._tickets.all or (self._due and not (is_one_of_many and breaker.error)))
                timeout = IDLE_TIMEOUT if idle and not is_one_of_many else self._tick()
                if not await wait_for(self._changed, timeout) and idle:
                    return

    def _tick(self) -> float:
        """Nothing wakes the pool when the later stages have room again, so it looks often if that matters."""
        is_free = not (self.paused or self._halts.reasons)
        return (
            QUICK_TICK if self._count_handed_on and self._due and is_free and not self._has_room() else TICK
        )

    @property
    def _unstarted(self) -> int:
        """The items that have no connection. A batch may be in slow hooks besides."""
        return len(self._tickets.all) - self._tickets.transferring - self._preparing

    def _count_queued(self) -> int:
        """What counts against the `batch` that may be claimed ahead."""
        if self._count_handed_on:
            return self._count_handed_on() + self.size + self._flow.batch // 10
        return self._unstarted

    def _has_room(self) -> bool:
        policy = self._policy
        return (
            self._due
            and policy.has_room(self._count_queued())
            and not policy.yields_to_intake(time.monotonic())
        )

    def _on_change(self) -> None:
        if self._has_room():
            self._changed.set()

    async def _work(self, item: WorkItem, ticket: DownloadTicket) -> None:
        async with self._may_prepare:
            self._preparing += 1
            goes_on = ticket.is_withdrawn or await self._worker.prepare(item)
            self._preparing -= 1
        if goes_on and ticket.is_withdrawn:
            self._claims.release(item)
        elif goes_on:
            TICKET.set(ticket)
            await self._worker.fetch(item, self.origin)
        del self._tickets.all[ticket]
        self._on_change()

    def _offers_to_others(self, now: float) -> bool:
        """While the origin is silent, give back what has not started now and then: it may have mirrors."""
        if self.origin.breaker.silent_for(now) < QUIET:
            return False
        if now - self._offered_at > QUIET:
            self._offered_at = now
            self._withdraw_unstarted()
        return now - self._offered_at < OFFERED_FOR

    async def _claim_urgent(self) -> bool:
        """Claim new items that are more urgent than those that fill the pool. Return whether it did."""
        if not self._urgent or self._has_room():
            return False
        urgency = max(self._urgent)
        wanted = min(self._urgent.pop(urgency), self._flow.batch - self._tickets.count_unstarted(urgency))
        if wanted > 0 and self._unstarted < 4 * self._flow.batch:
            fresh, _ = await self._claim(ClaimPlan(wanted, retries=0))
            self.unclaimed = max(0, self.unclaimed - len(fresh))
        return True

    async def _refill(self) -> bool:
        """Claim what there is room for, and return whether there may be more."""
        name, now, expected = self.origin.name, time.monotonic(), self.unclaimed
        plan, rationed = self._policy.plan(name, self._count_queued(), now), self._policy.is_rationing(now)
        self._due = False
        self._urgent.clear()
        fresh, retried = await self._claim(plan)
        self._policy.record(name, len(fresh), len(retried), now)
        full = len(fresh) + len(retried) == plan.limit
        self.unclaimed = max(0, self.unclaimed - (len(fresh) if full else expected))
        self._on_room()
        more = self._due or full
        self._due = more or rationed  # then it looks for retries again at the next tick
        return more

    async def _probe(self) -> None:
        """Try one item of an origin that is down, if it is time to."""
        breaker = self.origin.breaker
        if self._tickets.longest_wait():  # the last probe still has no connection
            if breaker.silent:
                self.origin.free_a_connection()
            return
        if not self._due or time.monotonic() < breaker.next_probe:
            return
        if time.monotonic() - breaker.paused_at >= self._flow.give_up:
            await self._give_up_on_overdue()
        self._due = False
        if any(await self._claim(probe_plan(breaker.probes if breaker.may_be_files else None))):
            self._due = True
            breaker.take_probe(time.monotonic())

    async def _give_up_on_overdue(self) -> None:
        """Put what has waited for `give_up` in the dead list. Probes alone would never reach most of it."""
        flow, error = self._flow, PermanentError(f"gave up: {self.origin.breaker.error}")
        while overdue := self._claims.add(
            await self._items.claim(
                self.origin.name, time.time() - flow.give_up, limit=flow.batch, retries=flow.batch
            )
        ):
            for item in overdue:
                self._claims.fail(item, LAND, error)

    async def _claim(self, plan: ClaimPlan) -> Claimed:
        claimed = await self._items.claim(self.origin.name, time.time(), **plan._asdict())
        for item in self._claims.add(claimed):
            self._group.create_task(self._work(item, self._tickets.add(item)), name=self._flow.name)
        return claimed

    def _follow_breaker(self) -> None:
        """Report that the origin has gone down or come back, and act on it."""
        error = self.origin.breaker.error
        if bool(error) == self._was_down:
            return
        self._was_down = bool(error)
        kind = Kind.ORIGIN_PAUSED if error else Kind.ORIGIN_RESUMED
        self._events.emit(Event(kind, self._flow.name, self.origin.name, error))
        self._due = True
        if error:
            self._withdraw_unstarted()
            self._on_room()

    def _withdraw_unstarted(self) -> None:
        """Put the unstarted items back in the journal, where another origin may have them too."""
        self._tickets.withdraw_unstarted()
        self._due |= bool(self._tickets.all)
