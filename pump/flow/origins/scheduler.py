"""Gives each origin that has work a pool of workers, and tells intake when there is room for more.

A feed may name any number of origins, so the pools are limited. Items with no pool wait in the journal.
"""

import asyncio
import time
from collections.abc import Collection

from pump.background import wait_for
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.flow.claims import ActiveClaims
from pump.flow.context import Context
from pump.flow.origins.breaker import OriginBreaker
from pump.flow.origins.policy import BY_OPERATOR, FULL, ClaimPolicy, Halts
from pump.flow.origins.pool import OriginPool, Worker
from pump.flow.snapshot import OriginSnapshot
from pump.item import LOCAL
from pump.journal.items.store import ItemStore

SCAN_INTERVAL = 1.0
SHORTEST_INTERVAL = 0.05
SCANNED_PER_SECOND = 5000  # origins
RECEIVING_LASTS = 2.0

# An origin is slow if its items wait this long for a connection. Its backlog then goes to the journal.
SLOW_ALONE = 2.0
SLOW_BESIDE_OTHERS = 0.25

MANY_POOLS = 100  # beyond this many, an origin that is down has a pool only for each probe
MOST_POOLS = 500
IDLE_PROBES_PER_SECOND = 50  # over all the origins that are down and have no pool


class OriginScheduler:
    """Starts and ends one flow's pools, and wakes them when the journal has items that are due."""

    def __init__(self, flow: Flow, context: Context, items: ItemStore, claims: ActiveClaims) -> None:
        self.halts = Halts()
        self._flow = flow
        self._context = context
        self._items = items
        self._claims = claims
        self.has_priorities = len({mask.priority for mask in flow.masks if mask.accept}) > 1
        self._policy = ClaimPolicy(flow.batch)
        self._pools: dict[str, OriginPool] = {}
        self._idle_breakers: dict[str, OriginBreaker] = {}  # of origins that are down and have no pool
        self._unstarted = asyncio.Queue[OriginPool]()
        self._room = asyncio.Event()  # set when intake may have room again

    def notify(self, origin: str, *, fresh: bool = False, urgency: int = 0) -> None:
        """Say that the journal has an item for this origin."""
        if (pool := self._pools.get(origin)) is None:
            if not self._may_open(origin):
                return  # a scan will find it
            pool = self._pools[origin] = self._make_pool(origin)
            self._unstarted.put_nowait(pool)
        pool.unclaimed += fresh
        pool.wake(urgency)

    def on_read_ahead(self, count: int) -> None:
        """Say that intake has admitted so many messages in its search for urgent ones."""
        self._policy.on_read_ahead(count, time.monotonic())

    async def retry_now(self, *origins: str) -> None:
        """Make the items that wait for a retry at these origins, or at all, due now."""
        for origin in origins or await self._items.next_due():
            await self._items.retry_now(origin, time.time())
            self.notify(origin)

    async def wait_for_room(self, runs_ahead: bool) -> None:
        """Wait until intake may take more: this is the backpressure. One that `runs_ahead` needs no room."""
        while self.halts.by_operator or (not runs_ahead and self._is_behind()):
            self._room.clear()
            await self._room.wait()

    def halt(self, reason: str, halted: bool = True) -> None:
        """Add or remove one reason for claiming nothing. What is under way goes on."""
        (self.halts.reasons.add if halted else self.halts.reasons.discard)(reason)
        self._room.set()
        for pool in self._pools.values():
            pool.wake()

    def pause(self, *, everything: bool, origins: Collection[str]) -> None:
        self.halts.paused_origins = set(origins)
        self.halt(BY_OPERATOR, everything)

    def refusing(self) -> list[str]:
        """The origins that have refused or failed, rather than only been slow."""
        return [name for name, breaker in self._breakers().items() if breaker.error and not breaker.silent]

    def snapshot(self) -> list[OriginSnapshot]:
        paused, lately = self.halts.paused_origins, time.monotonic() - RECEIVING_LASTS
        return [OriginSnapshot(name, paused=True) for name in paused] + [
            OriginSnapshot(
                name,
                error=breaker.error,
                transfers=breaker.open_requests,
                receiving=bool(breaker.open_requests and not breaker.error and breaker.heard_at > lately),
            )
            for name, breaker in self._breakers().items()
            if name not in paused
        ]

    async def run(self, worker: Worker) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._scan(), name=f"{self._flow.name} scan")
            while True:
                pool = await self._unstarted.get()
                group.create_task(self._run_pool(pool, worker), name=f"{self._flow.name} {pool.origin.name}")

    async def _run_pool(self, pool: OriginPool, worker: Worker) -> None:
        await pool.run(worker, self._pools.__len__, MANY_POOLS)
        name, breaker = pool.origin.name, pool.origin.breaker
        del self._pools[name]
        self._policy.forget(name)
        if breaker.error:
            turn = time.monotonic() + len(self._idle_breakers) / IDLE_PROBES_PER_SECOND
            breaker.next_probe = max(breaker.next_probe, turn)
            self._idle_breakers[name] = breaker
        self._claims.requeued.set()  # in case something came for it as it ended
        self._room.set()

    async def _scan(self) -> None:
        """Look for due items in the journal: retries, and what an earlier run or another pump has left."""
        while True:
            due = await self._items.next_due()
            now = time.time()
            self._idle_breakers = {name: each for name, each in self._idle_breakers.items() if name in due}
            for origin in sorted(due, key=lambda origin: (origin in self._idle_breakers, due[origin])):
                if due[origin] <= now:
                    self.notify(origin)
            await asyncio.sleep(max(SHORTEST_INTERVAL, len(due) / SCANNED_PER_SECOND))
            soonest = min((when - time.time() for when in due.values() if when > now), default=SCAN_INTERVAL)
            await wait_for(self._claims.requeued, min(soonest, SCAN_INTERVAL))

    def _is_behind(self) -> bool:
        """Whether a batch waits unclaimed. Origins that are down or slow do not count, so delay no other."""
        if FULL in self.halts.reasons and "remove" in self._flow.operations:
            return False  # the removals that would free the disk are further on in the feed
        pools = [pool for pool in self._pools.values() if pool.unclaimed and not pool.paused]
        if self._flow.overflow != "broker":
            after = SLOW_BESIDE_OTHERS if len(self._pools) - (LOCAL in self._pools) > 1 else SLOW_ALONE
            pools = [pool for pool in pools if not pool.is_slow(after)]
        return sum(pool.unclaimed for pool in pools) >= self._flow.batch

    def _may_open(self, origin: str) -> bool:
        if breaker := self._idle_breakers.get(origin):  # probes that hang must leave room for the healthy
            return len(self._pools) < MOST_POOLS // 2 and time.monotonic() >= breaker.next_probe
        return len(self._pools) < MOST_POOLS or origin == LOCAL

    def _make_pool(self, origin: str) -> OriginPool:
        return OriginPool(
            origin,
            self._idle_breakers.pop(origin, OriginBreaker()),
            is_one_remote=self._is_one_remote(origin),
            flow=self._flow,
            items=self._items,
            claims=self._claims,
            events=self._context.events,
            policy=self._policy,
            halts=self.halts,
            on_room=self._room.set,
            count_handed_on=self._count_handed_on if self.has_priorities and self._flow.send else None,
        )

    def _count_handed_on(self) -> int:
        """How many claimed items have left their pools for the later stages."""
        return len(self._claims.active) - sum(pool.size for pool in self._pools.values())

    def _is_one_remote(self, origin: str) -> bool:
        """Whether all of the server's paths have the same limits and login."""
        if origin == LOCAL:
            return True
        return len(self._context.remotes.on_server(Endpoint.parse(origin))) <= 1

    def _breakers(self) -> dict[str, OriginBreaker]:
        return {name: pool.origin.breaker for name, pool in self._pools.items()} | self._idle_breakers
