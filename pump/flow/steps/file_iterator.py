"""`pump.files()`: a step that is the body of the application's own loop."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from pump.errors import Interrupted, TransientError
from pump.hooks.item import Item, lending
from pump.item import Step, WorkItem


class FileIterator:
    """The last step of a flow that hands its files to `Pump.files()`."""

    def __init__(self) -> None:
        self.step = Step("files", self._offer)
        self._offered: deque[tuple[Item, asyncio.Future[None]]] = deque()
        self._changed = asyncio.Event()
        self._lent: set[asyncio.Future[None]] = set()
        self._closed = False

    async def _offer(self, item: WorkItem) -> None:
        if self._closed:
            raise Interrupted
        done = asyncio.get_running_loop().create_future()
        with lending([item]) as [view]:
            self._offered.append((view, done))
            self._changed.set()
            await done

    async def __aiter__(self) -> AsyncIterator[Item]:
        while not self._closed:
            if not self._offered:
                self._changed.clear()
                await self._changed.wait()
                continue
            item, done = self._offered.popleft()
            if done.cancelled():
                continue
            self._lent.add(done)
            try:
                yield item
                with contextlib.suppress(asyncio.InvalidStateError):  # its flow has stopped meanwhile
                    done.set_result(None)
            finally:
                self._lent.discard(done)
                if not done.done():
                    done.set_exception(
                        TransientError("the application's loop ended before it asked for the next file")
                    )

    def close(self, *, abandon: bool) -> None:
        """End the loops. `abandon` says that what they have in hand will never be done."""
        self._closed = True
        self._changed.set()
        for done in [done for _, done in self._offered] + list(self._lent if abandon else ()):
            if not done.done():
                done.set_exception(Interrupted())
        self._offered.clear()
