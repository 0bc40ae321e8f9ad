"""The one way in which pump starts another program, and ends it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pump.background import in_thread
from pump.processes import reaper


class Reaper:
    """Keeps a helper process that kills pump's child process groups if pump itself is killed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._groups: set[int] = set()

    def tell(self, *, add: int = 0, remove: int = 0) -> None:
        """Change the groups, and start the helper if it is not running. This blocks."""
        with self._lock:
            self._groups = (self._groups | {add}) - {remove, 0}
            lines = [f"{sign}{group}\n" for sign, group in (("+", add), ("-", remove)) if group]
            if self._process is None or self._process.poll() is not None:
                self.close()
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", reaper.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
                lines = [f"+{group}\n" for group in self._groups]
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):  # the next call starts another
                self._process.stdin.write("".join(lines).encode())

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


class ChildProcess:
    """A program in a process group of its own. A thread starts it and waits for it, since both block."""

    def __init__(self, arguments: Sequence[str], reaper: Reaper | None, options: dict[str, Any]) -> None:
        self.pid = 0
        self._running = False
        self._doomed = False  # pump has begun to end it
        self._started = asyncio.Event()
        self._ended = in_thread(self._live, arguments, reaper, options, asyncio.get_running_loop())
        self._ended.add_done_callback(lambda _: self._started.set())

    async def started(self) -> None:
        """Wait until it has a `pid`. Raise OSError or ValueError if it could not be started."""
        await self._started.wait()
        if not self.pid:
            await self.wait()

    async def wait(self, timeout: float | None = None) -> int | None:
        """Return its exit code (negative for a signal), or None if it still runs after the timeout."""
        await asyncio.wait([self._ended], timeout=timeout)
        return self._ended.result() if self._ended.done() else None

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    def signal(self, number: int) -> None:
        """Signal its whole group, if it is running."""
        if self._running:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def end(self, grace: float) -> None:
        """End it if it is running: SIGTERM, and after `grace`, or when cancelled, SIGKILL."""
        try:
            await self._started.wait()
            for number in (signal.SIGTERM, signal.SIGKILL):
                if not self._ended.done():
                    self._doomed = True
                    self.signal(number)
                    await asyncio.wait([self._ended], timeout=grace)
        except asyncio.CancelledError:
            self._doomed = True
            self.signal(signal.SIGKILL)
            raise

    def _live(
        self,
        arguments: Sequence[str],
        reaper: Reaper | None,
        options: dict[str, Any],
        loop: asyncio.AbstractEventLoop,
    ) -> int:
        if reaper:
            reaper.tell()  # so that it is there before the child is
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(arguments, start_new_session=True, **options)
        self.pid, self._running = process.pid, True
        if reaper:
            reaper.tell(add=process.pid)
        with contextlib.suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(self._started.set)
        if self._doomed:
            self.signal(signal.SIGKILL)
        # What a program that succeeds has left running in the background is meant to go on.
        if process.wait() or self._doomed:
            self.signal(signal.SIGKILL)
        self._running = False
        if reaper:
            reaper.tell(remove=process.pid)
        return process.returncode


@contextlib.asynccontextmanager
async def spawn(
    arguments: Sequence[str], *, grace: float, reaper: Reaper | None, **options: Any
) -> AsyncIterator[ChildProcess]:
    """Run a program for at most the length of the block. `options` are those of `subprocess.Popen`."""
    child = ChildProcess(arguments, reaper, options)
    try:
        await child.started()
        yield child
    finally:
        await child.end(grace)
