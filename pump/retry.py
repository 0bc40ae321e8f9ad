"""Trying again: the delays for items and jobs, and the one loop that waits out an outage."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pump.errors import NotFoundError, PumpError

T = TypeVar("T")

FIRST_DELAY = 1.0
LONGEST_DELAY = 300.0
LONGEST_DELAY_IF_MISSING = 3600.0


def backoff(failures: int, *, longest: float = LONGEST_DELAY) -> float:
    """Return the seconds to wait after this many failures in a row.

    The jitter keeps things that failed together from all coming back together.
    """
    doublings = min(failures - 1, 32)
    return min(FIRST_DELAY * 2.0**doublings, longest) * random.uniform(0.75, 1.0)


def delay_after(error: Exception, failures: int) -> float:
    """Return the seconds until an item's next try. A file that stays missing is asked for more seldom."""
    longest = LONGEST_DELAY_IF_MISSING if isinstance(error, NotFoundError) else LONGEST_DELAY
    return backoff(failures, longest=longest)


async def keep_trying(
    attempt: Callable[[], Awaitable[T]],
    *,
    on: type[PumpError],
    longest: float,
    on_failure: Callable[[PumpError, float], None] = lambda error, delay: None,
) -> T:
    """Call `attempt` until it returns, with a growing delay after each error of this type.

    An attempt that has lasted longer than `longest` was working, so the delays begin anew after it.
    """
    failures = 0
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except on as error:
            failures = 1 if time.monotonic() - began > longest else failures + 1
            on_failure(error, delay := backoff(failures, longest=longest))
        await asyncio.sleep(delay)
