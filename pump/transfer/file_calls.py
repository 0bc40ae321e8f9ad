"""Calls to the file system with a timeout, and with a bound on the threads that a hung mount can hold."""

import asyncio
import concurrent.futures
import contextlib
import io
import os
import time
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import BinaryIO, TypeVar

from pump.background import THREADS, in_thread

T = TypeVar("T")

PROBE_TIMEOUT = 1.0
POLL_INTERVAL = 0.05


class _Abandoned:
    """A call that still runs, though its caller has timed out or been cancelled."""

    def __init__(self, path: str, call: concurrent.futures.Future[T], deadline: float) -> None:
        self.call = call
        self.deadline = deadline
        self._directory = os.path.dirname(path)
        self._probing: tuple[str, float] | None = None
        THREADS.submit(self._probe, path)

    def _probe(self, path: str) -> None:
        """Find the mount that hangs: the topmost directory whose statvfs, which is not cached, waits."""
        for directory in reversed(PurePosixPath(path).parents):
            self._probing = str(directory), time.monotonic()
            with contextlib.suppress(OSError):
                os.statvfs(directory)
        self._probing = None

    def blocks(self, path: str) -> bool:
        """Whether a path lies in this call's directory, or on the mount that it hangs on."""
        probing = self._probing
        if probing and time.monotonic() - probing[1] > PROBE_TIMEOUT:
            return PurePosixPath(path).is_relative_to(probing[0])
        return os.path.dirname(path) == self._directory


class FileCalls:
    """The calls that read and write local files.

    Runs each call on a thread of its own, but starts none where an earlier one hangs.

    A thread cannot be ended, so each retry would otherwise leave one more behind. And a rename or removal
    that wakes up late must not find the files of a later try.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._abandoned: list[_Abandoned] = []

    async def run(self, path: str, function: Callable[..., T], *arguments: object) -> T:
        """Make a call about a path. Raise TimeoutError if it, or an earlier one there, takes too long."""
        while blocker := self._blocker(path):
            if time.monotonic() >= blocker.deadline:
                raise TimeoutError
            await asyncio.sleep(POLL_INTERVAL)
        deadline = time.monotonic() + self._timeout
        call = THREADS.submit(function, *arguments)
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.wrap_future(call)
        except BaseException:
            if not call.cancel():
                call.add_done_callback(_close_result)
                if not call.done():
                    self._abandoned.append(_Abandoned(path, call, deadline))
            raise

    async def close(self, path: str, file: BinaryIO) -> None:
        """Close a file whose content needs no more care. Where a call hangs, nobody waits for that."""
        if self.is_hung(path):
            in_thread(close_quietly, file)
        else:
            with contextlib.suppress(TimeoutError):
                await self.run(path, close_quietly, file)

    def is_hung(self, path: str) -> bool:
        """Whether a call about this path would have to wait for an abandoned one."""
        return self._blocker(path) is not None

    def _blocker(self, path: str) -> _Abandoned | None:
        if not self._abandoned:
            return None
        self._abandoned = [abandoned for abandoned in self._abandoned if not abandoned.call.done()]
        return next((abandoned for abandoned in self._abandoned if abandoned.blocks(path)), None)


def _close_result(call: concurrent.futures.Future[T]) -> None:
    """Close any file that a call has opened for a caller who no longer waits."""
    result = None if call.exception() else call.result()
    for value in result if isinstance(result, tuple) else (result,):
        if isinstance(value, io.IOBase):
            close_quietly(value)


def close_quietly(file: BinaryIO | io.IOBase) -> None:
    """Close a file, whether or not its mount reports an error."""
    with contextlib.suppress(OSError):
        file.close()
