"""Keeps screening from holding up the event loop when a feed makes the masks slow."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from pump.background import in_thread

T = TypeVar("T")
R = TypeVar("R")

SLICE = 0.05  # seconds of work between two chances to stop
COOL_DOWN = 60.0


class Offloader:
    """Runs a function over values: on the loop while that is quick, and on a thread for a while once not."""

    def __init__(self) -> None:
        self._on_thread_until = 0.0
        self._turn = asyncio.Lock()  # callers keep their order, and a flow takes at most one core

    async def map(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        pending, results = deque(values), list[R]()
        async with self._turn:
            while pending:
                if time.monotonic() < self._on_thread_until:
                    results += await in_thread(self._slice, function, pending)
                else:
                    results += self._slice(function, pending)
        return results

    def _slice(self, function: Callable[[T], R], pending: deque[T]) -> list[R]:
        results, cpu_before, end = [], time.thread_time(), time.monotonic() + SLICE
        while pending:
            results.append(function(pending.popleft()))
            if time.monotonic() > end:
                if time.thread_time() - cpu_before > SLICE / 5:  # else the host was only busy or paused
                    self._on_thread_until = time.monotonic() + COOL_DOWN
                break
        return results
