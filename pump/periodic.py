"""Work that is done at intervals, such as pruning the journal or counting what it holds."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from pump.background import wait_for
from pump.errors import PumpError


class Periodic:
    """Calls `work` at every interval, and whenever it is asked to. A PumpError only skips that turn."""

    def __init__(self, work: Callable[[], Awaitable[None]], interval: Callable[[], float]) -> None:
        self._work = work
        self._interval = interval
        self._wanted = asyncio.Event()
        self._next_done = asyncio.Event()

    async def run(self) -> None:
        while True:
            await wait_for(self._wanted, self._interval())
            done, self._next_done = self._next_done, asyncio.Event()
            with contextlib.suppress(PumpError):  # the journal or the source reports that for itself
                await self._work()
            done.set()

    def soon(self) -> None:
        """Have the work done without waiting for the interval."""
        self._wanted.set()

    async def now(self) -> None:
        """Have the work done once more, and wait for it."""
        self.soon()
        await self._next_done.wait()
