"""How a supervisor tells that an instance is frozen: the instance's event loop stops writing to a pipe."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

INTERVAL = 1.0
MOST_MISSED = 30  # longer than a lease, so the others have taken over its work already
MOST_MISSED_AT_START = 120


@contextlib.contextmanager
def pipe() -> Iterator[tuple[int, int]]:
    """Open a pipe that never blocks, and yield the supervisor's end and the instance's."""
    ends = os.pipe()
    try:
        for end in ends:
            os.set_blocking(end, False)
        yield ends
    finally:
        for end in ends:
            os.close(end)


async def send(descriptor: int) -> None:
    """Write a heartbeat at each interval, until cancelled."""
    os.set_inheritable(descriptor, False)
    while True:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):  # the supervisor is stopped, or gone
            os.write(descriptor, b".")
        await asyncio.sleep(INTERVAL)


async def until_silent(descriptor: int) -> None:
    """Return when too many heartbeats in a row are missing.

    It counts its own checks and not seconds, so a host that was suspended as a whole blames no instance.
    """
    left = MOST_MISSED_AT_START
    while left:
        await asyncio.sleep(INTERVAL)
        try:
            os.read(descriptor, 65_536)
            left = MOST_MISSED
        except BlockingIOError:
            left -= 1
