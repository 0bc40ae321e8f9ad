"""The workers of one origin, and the loop that claims their items: fresh, retried and recovered alike."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pump.background import ready, wait_for
from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.events import Event, Events, Kind
from pump.flow.claims import ActiveClaims
from pump.flow.origins.breaker import OriginBreaker
from pump.flow.origins.policy import PROBE, ClaimPlan, ClaimPolicy, Halts
from pump.flow.origins.requests import Origin
from pump.item import LAND, WorkItem
from pump.journal.items.store import Claimed, ItemStore

IDLE_TIMEOUT = 60.0  # a pool with nothing to do ends after this long
TICK = 0.25


class Worker(NamedTuple):
    """What a pool does with each item: the `prepare` stage, and if that lets it go on, `fetch`."""

    prepare: Callable[[WorkItem], Awaitable[bool]]
    fetch: Callable[[WorkItem, Origin], Awaitable[None]]
    has_hooks: bool  # then more items may be in `prepare` than the origin has connections


class OriginPool:
    """Claims one origin's items, at most `batch` ahead, and fetches `connections` of them at a time."""

    def __init__(
        self,
        name: str,
        breaker: OriginBreaker,
        connections: int,
        *,
        flow: Flow,
        items: ItemStore,
        claims: ActiveClaims,
        events: Events,
        policy: ClaimPolicy,
        halts: Halts,
        on_room: Callable[[], None],
    ) -> None:
        self._changed = asyncio.Event()
        self.origin = Origin(name, breaker, self._changed)
        self.unclaimed = 0  # an estimate of the fresh items that wait in the journal, for backpressure
        self._connections = connections
        self._flow = flow
        self._items = items
        self._claims = claims
        self._events = events
        self._policy = policy
        self._halts = halts
        self._on_room = on_room
        self._queue = asyncio.Queue[WorkItem]()  # the policy keeps it within `batch`
        self._slots = asyncio.Semaphore(connections)
        self._workers: list[asyncio.Task[None]] = []
        self._busy = 0
        self._due = True  # whether the journal may have something for this origin
        self._was_down = bool(breaker.error)

    @property
    def paused(self) -> bool:
        """Whether the origin is down, or an operator has paused it."""
        return bool(self.origin.breaker.error) or self.origin.name in self._halts.paused_origins

    def wake(self) -> None:
        self._due = True
        self._changed.set()

    async def run(self, worker: Worker, is_one_of_many: Callable[[], bool]) -> None:
        """Work until there has been nothing to do for a while.

        One of very many pools ends at once, and also between probes, to leave its place to another origin.
        """
        async with asyncio.TaskGroup() as group:
            self._add_worker(group, worker)
            await self._keep_claiming(is_one_of_many)
            for task in self._workers:
                task.cancel()

    def _add_worker(self, group: asyncio.TaskGroup, worker: Worker) -> None:
        name = f"{self._flow.name} {self.origin.name}"
        self._workers.append(group.create_task(self._work(group, worker), name=name))

    async def _work(self, group: asyncio.TaskGroup, worker: Worker) -> None:
        most = max(self._connections, self._flow.batch if worker.has_hooks else 0)
        while True:
            item = await self._queue.get()
            if self._due and self._policy.has_room(self._queue.qsize()):
                self._changed.set()
            self._busy += 1
            if self._busy == len(self._workers) < most:  # so that one is ready for the next item
                self._add_worker(group, worker)
            if await worker.prepare(item):
                await self._fetch(worker, item)
            self._busy -= 1

    async def _fetch(self, worker: Worker, item: WorkItem) -> None:
        had_to_wait = self._slots.locked()
        async with self._slots:
            if had_to_wait and (self.paused or self._halts.stop(self.origin.name)):
                self._release(item)
            else:
                await worker.fetch(item, self.origin)

    async def _keep_claiming(self, is_one_of_many: Callable[[], bool]) -> None:
        breaker = self.origin.breaker
        while True:
            breaker.check_silence(time.monotonic())
            self._follow_breaker()
            if self._halts.stop(self.origin.name):
                self._release_queued()
            elif breaker.error:
                await self._probe()
            elif self._due and self._policy.has_room(self._queue.qsize()) and await self._refill():
                continue
            has_work = self._due and not (is_one_of_many() and breaker.error)
            idle = not (has_work or self._busy or self._queue.qsize())
            timeout = IDLE_TIMEOUT if idle and not is_one_of_many() else TICK
            if not await wait_for(self._changed, timeout) and idle:
                return

    async def _refill(self) -> bool:
        """Claim what there is room for, and return whether there may be more."""
        name, now, expected = self.origin.name, time.monotonic(), self.unclaimed
        plan, rationed = self._policy.plan(name, self._queue.qsize(), now), self._policy.is_rationing(now)
        self._due = False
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
        if not self._due or self._queue.qsize() or time.monotonic() < breaker.next_probe:
            return
        if time.monotonic() - breaker.paused_at >= self._flow.give_up:
            await self._give_up_on_overdue()
        self._due = False
        if any(await self._claim(PROBE)):
            self._due = True
            breaker.take_probe(time.monotonic())
            if breaker.open_requests >= self._connections:
                self.origin.free_a_connection()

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
            self._queue.put_nowait(item)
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
            self._release_queued()
            self._on_room()

    def _release_queued(self) -> None:
        """Put the unstarted items back in the journal, where another origin may have them too."""
        for item in ready(self._queue, self._queue.qsize()):
            self._release(item)

    def _release(self, item: WorkItem) -> None:
        self._claims.release(item)
        self._due = True
