"""Requests and bytes a second: at a rate that is given, or at one that a server's refusals show."""

import asyncio
import time

FIRST_GUESS = 10.0  # requests a second, when a server first refuses a lone request
SLOWEST = 1 / 60
FASTEST = 5000.0  # beyond this, there is no limit to keep to
TIMER_LATENESS = 0.002  # is made up for, or a high rate could not be reached


class Rate:
    """Spaces requests evenly. It is told the time."""

    def __init__(self, per_second: float = 0.0) -> None:
        self.per_second = per_second  # 0: no limit
        self.next_at = 0.0

    def book(self, now: float) -> float:
        """Take the next turn, and return its time."""
        turn = max(self.next_at, now - TIMER_LATENESS)
        if self.per_second:
            self.next_at = turn + 1 / self.per_second
        return turn


class FoundRate(Rate):
    """A rate that rises with each answer, and falls to what the server has let through when it refuses."""

    def __init__(self) -> None:
        super().__init__()
        self._searching = False  # it rises quickly until the next refusal
        self._accepted = 0
        self._refused_at = 0.0

    def on_success(self, *, was_spaced: bool) -> None:
        self._accepted += 1
        if was_spaced and self.per_second:
            careful = max(0.001 * (1 + self._accepted / 100), min(0.01 / self.per_second, 0.005))
            self.per_second *= 1.1 if self._searching else 1 + careful
            if self.per_second > FASTEST:
                self.forget()

    def on_refusal(self, now: float, in_a_row: int) -> None:
        if not self.per_second:
            self.per_second, self._searching = FIRST_GUESS, True
        elif in_a_row > 1:
            pass  # a server that counts by the minute refuses until that is over, at any rate
        else:
            # Its allowance was used up at both refusals, so what it accepted between them is its rate.
            allowed = (self._accepted + 0.5) / max(now - self._refused_at, 1e-6)
            least = 0.85 if self._searching and self._accepted > 10 else 0.5
            share = max(least, 0.95 * min(allowed / self.per_second, 1))
            self.per_second, self._searching = max(self.per_second * share, SLOWEST), False
        if in_a_row == 1:
            self._accepted, self._refused_at = 0, now
        wait = max(1 / self.per_second, 2 ** min(in_a_row - 1, 4) / FIRST_GUESS if in_a_row > 1 else 0)
        self.next_at = max(self.next_at, now + wait)

    def forget(self) -> None:
        self.per_second = self.next_at = 0.0


class Bandwidth:
    """A token bucket that may be overdrawn: each taker waits off the debt so far, so turns keep order."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._left = self._burst = per_second / 10
        self._counted_at = time.monotonic()

    async def take(self, amount: int) -> None:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self.per_second) - amount
        self._counted_at = now
        if self._left < 0:
            await asyncio.sleep(-self._left / self.per_second)
