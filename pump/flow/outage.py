"""Something that many items need, and that is away: an output, or room on a disk."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from pump.errors import TransientError, UnavailableError
from pump.events import Event, Events, Kind
from pump.item import Item
from pump.retry import backoff

LONGEST_WAIT = 3.0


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
            try:
                await run(item)
            except UnavailableError as error:
                self.begin(str(error))
                raise

        return guarded

    async def watch(self) -> None:
        relapses, ended = 0, 0.0
        while True:
            await self._began.wait()
            # A server can answer the probe and still refuse the work.
            relapses = relapses + 1 if time.monotonic() - ended < LONGEST_WAIT else 0
            await asyncio.sleep(backoff(relapses, longest=30))
            failures = 0
            while not await self._answers():
                failures += 1
                await asyncio.sleep(backoff(failures, longest=LONGEST_WAIT))
            self.cause = ""
            self._began.clear()
            self._tell(Kind.OUTAGE_OVER)
            await self._over()
            ended = time.monotonic()

    async def _answers(self) -> bool:
        with contextlib.suppress(TransientError):
            await self._probe()
            return True
        return False
