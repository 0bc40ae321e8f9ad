"""Something that many items need, and that is away: an output, or room on a disk."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pump.errors import PumpError, UnavailableError
from pump.events import Event, Events, Kind
from pump.item import Item
from pump.retry import backoff

LONGEST_WAIT = 3.0
LOOK_OUT_INTERVAL = 1.0


class Outage:
    """One probe looks for its return, so that its items neither keep trying nor sit out their backoff."""

    def __init__(
        self,
        probe: Callable[[], Awaitable[None]],
        over: Callable[[], Awaitable[None]],
        events: Events,
        flow: str,
        name: str,
    ) -> None:
        self._probe = probe
        self._over = over
        self._tell: Callable[[Kind], None] = lambda kind: events.emit(Event(kind, flow, name, self.cause))
        self._began = asyncio.Event()
        self._under_way = 0
        self.cause = ""

    def begin(self, cause: str) -> None:
        if not self.cause:
            self.cause = cause
            self._tell(Kind.OUTAGE)
            self._began.set()

    def guard(self, run: Callable[[Item], Awaitable[None]]) -> Callable[[Item], Awaitable[None]]:
        """A step that begins the outage when its server is unavailable, and fails at once during it."""

        async def guarded(item: Item) -> None:
            if self.cause:
                raise UnavailableError(self.cause)
            self._under_way += 1
            try:
                await run(item)
            except UnavailableError as error:
                self.begin(str(error))
                raise
            finally:
                self._under_way -= 1

        return guarded

    async def look_out(self) -> None:
        """Probe while steps are under way: a server may say why they wait long before their deadline."""
        while True:
            await asyncio.sleep(LOOK_OUT_INTERVAL)
            if self._under_way and not self.cause and (trouble := await self._trouble()):
                self.begin(trouble)

    async def watch(self) -> None:
        relapses, ended = 0, 0.0
        while True:
            await self._began.wait()
            # A server can answer the probe and still refuse the work.
            relapses = relapses + 1 if time.monotonic() - ended < LONGEST_WAIT else 0
            await asyncio.sleep(backoff(relapses, longest=30))
            failures = 0
            while await self._trouble():
                failures += 1
                await asyncio.sleep(backoff(failures, longest=LONGEST_WAIT))
            self.cause = ""
            self._began.clear()
            self._tell(Kind.OUTAGE_OVER)
            await self._over()
            ended = time.monotonic()

    async def _trouble(self) -> str:
        try:
            await self._probe()
        except PumpError as error:
            return str(error)
        return ""
