"""Wait for a condition, not for a length of time.

    eventually(target.exists)
    await eventually_async(lambda: len(seen) == 10, timeout=60)

Both return the condition's first true value. A condition may also use `assert`: the last failure is
then reported when time runs out.
"""

import asyncio
import inspect
import time

TIMEOUT = 60
INTERVAL = 0.02


def eventually(condition, timeout=TIMEOUT, *, what=None):
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = condition()
            assert value, f"last value: {value!r}"
            return value
        except AssertionError as failure:
            _give_up_at(deadline, failure, what or condition, timeout)
        time.sleep(INTERVAL)


async def eventually_async(condition, timeout=TIMEOUT, *, what=None):
    """The same without blocking the loop. The condition may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            assert value, f"last value: {value!r}"
            return value
        except AssertionError as failure:
            _give_up_at(deadline, failure, what or condition, timeout)
        await asyncio.sleep(INTERVAL)


def _give_up_at(deadline, failure, what, timeout):
    if time.monotonic() >= deadline:
        raise AssertionError(f"waited {timeout} s for {what}: {failure}") from failure
