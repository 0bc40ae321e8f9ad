"""The locks that keep an attempt at a job from running beside an earlier one."""

import asyncio
import contextlib
import fcntl
import itertools
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from pump.errors import TransientError


class JobLocks:
    """A file for each running job, with a lock that its processes inherit.

    Making and deleting a file is among the dearest parts of a short job, so files are renamed and used again.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._idle: set[int] = set()

    def close(self) -> None:
        while self._idle:
            with contextlib.suppress(OSError):
                os.unlink(self._idle_file(self._idle.pop()))

    @contextlib.asynccontextmanager
    async def alone(self, job: int, timeout: float, on_wait: Callable[[str], None]) -> AsyncIterator[int]:
        """Hold the job's lock. It outlasts a crash of pump for as long as the job's processes do."""
        file = f"{self._directory}/{job}.lock"
        lock = self._open(file)
        try:
            if not _try_lock(lock):
                on_wait(f"waiting for a process from before a crash of pump, which holds {file}")
                await _wait_for_lock(lock, file, timeout)
            try:
                yield lock
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # what the job has left in the background still has it open
                number = next(each for each in itertools.count() if each not in self._idle)
                with contextlib.suppress(FileNotFoundError):
                    os.rename(file, self._idle_file(number))
                    self._idle.add(number)
        finally:
            os.close(lock)

    def _open(self, file: str) -> int:
        with contextlib.suppress(FileNotFoundError):
            if self._idle and not os.access(file, os.F_OK):
                os.rename(self._idle_file(self._idle.pop()), file)
            return os.open(file, os.O_WRONLY)
        self._directory.mkdir(parents=True, exist_ok=True)
        return os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)

    def _idle_file(self, number: int) -> str:
        return f"{self._directory}/idle-{number}.lock"


async def _wait_for_lock(lock: int, file: str, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            while not _try_lock(lock):
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise TransientError(f"a process from before a crash of pump still holds {file}") from None


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
