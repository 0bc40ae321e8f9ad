"""A remote's limits on concurrent transfers, requests a second and bytes a second."""

import asyncio
import time

from pump.config.remote import Remote
from pump.transfer.descriptors import Slots, transfer_limit


class Throttle:
    """The limits on requests and bytes for one remote.

    `async with throttle:` goes around each request, and `spend` follows the bytes.
    """

    def __init__(self, remote: Remote, shared: Slots | None = None) -> None:
        """`shared` limits the transfers of all remotes together."""
        self._shared = shared or Slots(transfer_limit())
        self.connections = remote.connections
        self._bandwidth = remote.bandwidth
        self._slots = asyncio.Semaphore(remote.connections)
        self._requests = _Allowance(remote.rate, burst=1) if remote.rate else None
        self._bytes = _Allowance(remote.bandwidth, burst=remote.bandwidth / 10) if remote.bandwidth else None

    async def __aenter__(self) -> None:
        # The slot comes first: requests that got their turn and then queued would leave all at once.
        await self._slots.acquire()
        try:
            await self._shared.acquire(self)
        except BaseException:
            self._slots.release()
            raise
        if self._requests:
            try:
                await self._requests.take(1)
            except BaseException:
                await self.__aexit__()
                raise

    async def __aexit__(self, *exception: object) -> None:
        self._shared.release(self)
        self._slots.release()

    def chunk_size(self, most: int) -> int:
        """How much to send at once, so that no server takes the wait for the next piece for a stall."""
        return max(1, min(most, (self._bandwidth or 10 * most) // 10))

    async def spend(self, n_bytes: int) -> None:
        """Wait until the bandwidth has paid for these bytes."""
        if self._bytes:
            await self._bytes.take(n_bytes)


class _Allowance:
    """A token bucket that may be overdrawn: each taker waits off the debt so far, so turns keep order."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = burst
        self._left = burst
        self._counted_at = time.monotonic()

    async def take(self, amount: int) -> None:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second) - amount
        self._counted_at = now
        if self._left < 0:
            await asyncio.sleep(-self._left / self._per_second)
