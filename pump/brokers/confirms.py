"""Publishes that wait for the broker's word."""

import asyncio
from collections.abc import Callable

from pump.errors import PumpError, UnavailableError


class Confirms:
    """The publishes that await the broker's confirmation.

    One timer guards them all, since a timeout for each would cost more than the publish itself.
    """

    def __init__(self, timeout: float, overdue: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._overdue = overdue
        self._waiting: dict[int, tuple[asyncio.Future[None], float]] = {}  # oldest first
        self._timer: asyncio.TimerHandle | None = None

    def expect(self, number: int) -> asyncio.Future[None]:
        confirmed: asyncio.Future[None] = self._loop.create_future()
        self._waiting[number] = confirmed, self._loop.time() + self._timeout
        if self._timer is None:
            self._timer = self._loop.call_later(self._timeout, self._check)
        return confirmed

    def up_to(self, number: int) -> list[int]:
        return [waiting for waiting in self._waiting if waiting <= number]

    def settle(self, number: int, error: PumpError | None = None) -> None:
        confirmed, _ = self._waiting.pop(number, (None, 0))
        if confirmed is None or confirmed.done():  # given up on, or its caller was cancelled
            return
        if error:
            confirmed.set_exception(error)
        else:
            confirmed.set_result(None)

    def fail(self, reason: str) -> None:
        """Give up on them all. Any of them may have reached the broker even so."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for number in list(self._waiting):
            self.settle(number, UnavailableError(reason))

    def _check(self) -> None:
        self._timer = None
        if not self._waiting:
            return
        _, deadline = next(iter(self._waiting.values()))
        if deadline > self._loop.time():
            self._timer = self._loop.call_at(deadline, self._check)
        else:
            self._overdue()
