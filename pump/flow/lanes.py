"""A flow's lanes: one for each origin that has work.

A feed may name any number of origins, so the lanes are limited. Items with no lane wait in the journal.
"""

import asyncio
import time
from collections.abc import Sequence

from pump.background import wait_for
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, Remotes
from pump.flow.health import Health
from pump.flow.lane import FULL, Lane, Road, Work
from pump.item import LOCAL

SURVEY_INTERVAL = 1.0
SHORTEST_INTERVAL = 0.05
SURVEYED_PER_SECOND = 5000  # origins
BY_OPERATOR = "paused by an operator"

CROWD = 100  # beyond this many lanes, a paused origin has one only for each probe
MOST_LANES = 500
CROWD_PROBES_PER_SECOND = 50


class Lanes:
    def __init__(self, road: Road, remotes: Sequence[Remote]) -> None:
        self.road = road
        self.by_origin: dict[str, Lane] = {}
        self._resting: dict[str, Health] = {}  # paused origins that have no lane
        self._remotes = remotes
        self._unstarted: asyncio.Queue[Lane] = asyncio.Queue()

    def expect(self, origin: str, *, fresh: bool = False) -> None:
        """The journal has something for this origin."""
        if (lane := self.by_origin.get(origin)) is None:
            if not self._may_open(origin):
                return  # a survey will find it
            health = self._resting.pop(origin, None) or Health()
            lane = self.by_origin[origin] = Lane(origin, health, self._width(origin), self.road)
            self._unstarted.put_nowait(lane)
        lane.fresh += fresh
        lane.wake()

    def _may_open(self, origin: str) -> bool:
        if health := self._resting.get(origin):  # probes that hang must leave room for the healthy
            return len(self.by_origin) < MOST_LANES // 2 and time.monotonic() >= health.next_probe
        return len(self.by_origin) < MOST_LANES or origin == LOCAL

    def healths(self) -> dict[str, Health]:
        return {name: lane.origin.health for name, lane in self.by_origin.items()} | self._resting

    async def wait_for_room(self, runs_ahead: bool) -> None:
        """Backpressure. What waits for a paused origin does not count, so that it holds up no other."""
        road = self.road
        while BY_OPERATOR in road.halts or (not runs_ahead and self._is_behind()):
            road.room.clear()
            await road.room.wait()

    def _is_behind(self) -> bool:
        flow = self.road.flow
        if FULL in self.road.halts and "remove" in flow.operations:
            return False  # the removals that would free the disk are further on in the feed
        return sum(lane.fresh for lane in self.by_origin.values() if not lane.paused) >= flow.batch

    def halt(self, reason: str, halted: bool = True) -> None:
        """Start or end one reason for claiming nothing. What is under way goes on."""
        (self.road.halts.add if halted else self.road.halts.discard)(reason)
        self._stir()

    def suspend(self, origin: str, suspended: bool = True) -> None:
        (self.road.suspended.add if suspended else self.road.suspended.discard)(origin)
        self._stir()

    def _stir(self) -> None:
        self.road.room.set()
        for lane in self.by_origin.values():
            lane.wake()

    async def hurry(self, *origins: str) -> None:
        """Try now what waits at these origins: what it failed for is over."""
        for origin in origins or await self.road.items.survey():
            await self.road.items.hurry(origin, time.time())
            self.expect(origin)

    async def run(self, work: Work) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._survey(), name=f"{self.road.flow.name} survey")
            while True:
                lane = await self._unstarted.get()
                group.create_task(self._run(lane, work), name=f"{self.road.flow.name} {lane.origin.name}")

    async def _run(self, lane: Lane, work: Work) -> None:
        await lane.run(work, crowded=lambda: len(self.by_origin) > CROWD)
        name, health = lane.origin.name, lane.origin.health
        del self.by_origin[name]
        if health.trouble:
            turn = time.monotonic() + len(self._resting) / CROWD_PROBES_PER_SECOND
            health.next_probe = max(health.next_probe, turn)
            self._resting[name] = health
        self.road.endings.requeued.set()  # in case something came for it as it ended
        self.road.room.set()

    async def _survey(self) -> None:
        """The one timer for all retries. It also finds what an earlier run or another pump has left."""
        while True:
            due = await self.road.items.survey()
            now = time.time()
            self._resting = {origin: health for origin, health in self._resting.items() if origin in due}
            for origin in sorted(due, key=lambda origin: (origin in self._resting, due[origin])):
                if due[origin] <= now:
                    self.expect(origin)
            await asyncio.sleep(max(SHORTEST_INTERVAL, len(due) / SURVEYED_PER_SECOND))
            soonest = min(
                (when - time.time() for when in due.values() if when > now), default=SURVEY_INTERVAL
            )
            await wait_for(self.road.endings.requeued, min(soonest, SURVEY_INTERVAL))

    def _width(self, origin: str) -> int:
        """Enough workers for the server's most generous remote. Each remote's throttle does the rest."""
        if origin == LOCAL:
            return self.road.flow.batch
        server = Endpoint.parse(origin)
        remotes = [remote for remote in self._remotes if server.covers(remote.url)]
        return max(remote.connections for remote in (*remotes, Remotes(self._remotes).find(server)))
