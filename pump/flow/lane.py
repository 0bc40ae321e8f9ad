"""The feeder of one origin: it serves fresh, waiting, retried and recovered items alike."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from pump.background import ready, wait_for
from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.events import Event, Events, Kind
from pump.flow.endings import Endings
from pump.flow.health import Health
from pump.flow.origin import Origin
from pump.item import LAND, LOCAL, Item
from pump.journal.items import Items

IDLE = 60.0  # a lane with nothing to do ends after this long
TICK = 0.25
RETRIES_BESIDE_A_BACKLOG = 50  # a second, so that a mass of old failures cannot crowd out fresh files

FULL = "the disk is full"  # a halt that spares what needs no download, since that may free the disk

Work = Callable[[Item, Origin], Awaitable[None]]


@dataclass
class Road:
    """What the lanes of one flow share."""

    flow: Flow
    items: Items
    endings: Endings
    events: Events
    room: asyncio.Event = field(default_factory=asyncio.Event)  # set when intake may have some again
    halts: set[str] = field(default_factory=set)  # reasons why no lane may claim
    suspended: set[str] = field(default_factory=set)  # origins that an operator has paused
    backlog_until: float = 0.0  # fresh files are arriving faster than they leave


class Lane:
    def __init__(self, name: str, health: Health, width: int, road: Road) -> None:
        self._changed = asyncio.Event()
        self.origin = Origin(name, health, self._changed)
        self.fresh = 0  # admitted for this lane and not yet claimed
        self.working = 0
        self._width = width
        self._road = road
        self._queue: asyncio.Queue[Item] = asyncio.Queue()
        self._workers: list[asyncio.Task[None]] = []
        self._due = True  # whether the journal may have something for it
        self._paused = bool(health.trouble)
        self._next_retries = 0.0

    @property
    def paused(self) -> bool:
        return bool(self.origin.health.trouble) or self.origin.name in self._road.suspended

    def wake(self) -> None:
        self._due = True
        self._changed.set()

    async def run(self, work: Work, crowded: Callable[[], bool]) -> None:
        """Return once there has been nothing to do for a while. In a crowd, it may not stay only to wait."""
        async with asyncio.TaskGroup() as group:
            self._hire(group, work)
            await self._feed(crowded)
            for worker in self._workers:
                worker.cancel()

    def _hire(self, group: asyncio.TaskGroup, work: Work) -> None:
        name = f"{self._road.flow.name} {self.origin.name}"
        self._workers.append(group.create_task(self._work(group, work), name=name))

    async def _work(self, group: asyncio.TaskGroup, work: Work) -> None:
        half = self._road.flow.batch // 2
        while True:
            item = await self._queue.get()
            if self._due and self._queue.qsize() <= half:
                self._changed.set()
            self.working += 1
            if self.working == len(self._workers) < self._width:  # so that one is ready for the next item
                self._hire(group, work)
            await work(item, self.origin)
            self.working -= 1

    async def _feed(self, crowded: Callable[[], bool]) -> None:
        road, health = self._road, self.origin.health
        while True:
            health.notice_silence(time.monotonic())
            self._follow_health()
            halts = road.halts if self.origin.name != LOCAL else road.halts - {FULL}
            if halts or self.origin.name in road.suspended:
                self._hand_back()
            elif health.trouble:
                await self._probe()
            elif self._due and self._queue.qsize() <= road.flow.batch // 2 and await self._refill():
                continue
            has_work = self._due and not (crowded() and health.trouble)
            idle = not (has_work or self.working or self._queue.qsize())
            if not await wait_for(self._changed, IDLE if idle and not crowded() else TICK) and idle:
                return

    async def _refill(self) -> bool:
        """Claim what there is room for, and return whether there may be more."""
        road, now, admitted = self._road, time.monotonic(), self.fresh
        room = road.flow.batch - self._queue.qsize()
        rationed = now < road.backlog_until
        ration = max(1, min(room // 2, RETRIES_BESIDE_A_BACKLOG // 5)) if now >= self._next_retries else 0
        self._due = False
        fresh, retried = await self._claim(limit=room, retries=ration if rationed else room, first=ration)
        if retried:
            self._next_retries = now + len(retried) / RETRIES_BESIDE_A_BACKLOG if rationed else now
        full = len(fresh) + len(retried) == room
        if len(fresh) >= road.flow.batch / 4:
            road.backlog_until = now + 1
        self.fresh = max(0, self.fresh - (len(fresh) if full else admitted))
        road.room.set()
        more = self._due or full
        self._due = more or rationed  # then it looks for retries again at the next tick
        return more

    async def _probe(self) -> None:
        road, health = self._road, self.origin.health
        if not self._due or self._queue.qsize() or time.monotonic() < health.next_probe:
            return
        if time.monotonic() - health.paused_at >= road.flow.give_up:
            await self._give_up()
        self._due = False
        if any(await self._claim(limit=1, retries=1)):
            self._due = True
            health.take_probe(time.monotonic())
            if health.open_requests >= self._width:
                self.origin.free_a_connection()

    async def _give_up(self) -> None:
        """Probes try few items. The rest must not wait for ever without a failure to their name."""
        road, limit = self._road, self._road.flow.batch
        while True:
            claimed = await road.items.claim(
                self.origin.name, time.time() - road.flow.give_up, limit=limit, retries=limit
            )
            if not (overdue := road.endings.take(claimed)):
                return
            for item in overdue:
                road.endings.fail(item, LAND, PermanentError(f"gave up: {self.origin.health.trouble}"))

    async def _claim(self, *, limit: int, retries: int, first: int = 0) -> tuple[list[Item], list[Item]]:
        claimed = await self._road.items.claim(
            self.origin.name, time.time(), limit=limit, retries=retries, first=first
        )
        for item in self._road.endings.take(claimed):
            self._queue.put_nowait(item)
        return claimed

    def _follow_health(self) -> None:
        trouble = self.origin.health.trouble
        if bool(trouble) == self._paused:
            return
        self._paused = bool(trouble)
        kind = Kind.ORIGIN_PAUSED if trouble else Kind.ORIGIN_RESUMED
        self._road.events.emit(Event(kind, self._road.flow.name, self.origin.name, trouble))
        self._due = True
        if trouble:
            self._hand_back()
            self._road.room.set()

    def _hand_back(self) -> None:
        """What has not been started waits in the journal, where another origin may have it too."""
        for item in ready(self._queue, self._queue.qsize()):
            self._road.endings.release(item)
            self._due = True
