"""One subprocess call: in a process group of its own, with a time limit and captured output."""

import asyncio
import contextlib
import fcntl
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pump.background import Thread, running
from pump.errors import TransientError
from pump.workflow import guardian, link

KEPT_OUTPUT = 16 * 1024
PATIENCE = 1.5  # between SIGTERM and SIGKILL

Answerer = Callable[[str, dict[str, Any]], Awaitable[object]]


class Call(NamedTuple):
    arguments: Sequence[str]
    directory: Path
    environment: Mapping[str, str] | None  # None: pump's own
    timeout: float


class Exit(NamedTuple):
    code: int | None  # None if the time was up; negative for a signal
    output: str  # the end of both streams


class Launcher:
    """Starts jobs, and sees to it that no attempt runs beside an earlier one of the same job."""

    def __init__(self, state: Path) -> None:
        self._locks = state / "jobs"
        self._guardian: subprocess.Popen[bytes] | None = None
        self._guarding = threading.Lock()
        self._groups: set[int] = set()
        self._pipes: set[int] = set()

    def close(self) -> None:
        for pipe in list(self._pipes):
            self._close_pipe(pipe)
        if self._guardian:
            self._guardian.kill()
            self._guardian.communicate()

    @contextlib.asynccontextmanager
    async def alone(self, job: int, timeout: float, on_wait: Callable[[str], None]) -> AsyncIterator[int]:
        """Hold a lock that the job's processes inherit. It outlasts a crash for as long as they do."""
        self._locks.mkdir(parents=True, exist_ok=True)
        file = self._locks / f"{job}.lock"
        with file.open("ab") as lock:
            if not _try_lock(lock.fileno()):
                on_wait(f"waiting for a process from before a crash of pump, which holds {file}")
            try:
                async with asyncio.timeout(timeout):
                    while not _try_lock(lock.fileno()):
                        await asyncio.sleep(0.05)
            except TimeoutError:
                raise TransientError(f"a process from before a crash of pump still holds {file}") from None
            try:
                yield lock.fileno()
            finally:
                file.unlink(missing_ok=True)

    async def run(self, call: Call, lock: int, answer: Answerer | None) -> Exit:
        """With `answer`, the process gets a link. If this is cancelled, the process is ended first."""
        output = bytearray()
        async with contextlib.AsyncExitStack() as stack:
            thread = Thread("pump job")
            stack.callback(thread.close)
            pipe, theirs = self._capture(output)
            stack.callback(os.close, theirs)
            inherited = [lock]
            if answer:
                inherited.append(await stack.enter_async_context(_linked(answer)))
                call = call._replace(
                    environment={**(call.environment or os.environ), link.VARIABLE: str(inherited[-1])}
                )
            child = _Child()
            ended = thread.call(self._live, child, call, theirs, inherited)
            try:
                await asyncio.wait([ended], timeout=call.timeout)
                in_time = ended.done()
            finally:
                await _end(child, ended)
        self._read(pipe, output)  # no await has passed since our own end of it was closed
        text = output.decode(errors="replace").replace("\0", "")
        return Exit(ended.result() if in_time else None, text)

    def _live(self, child: "_Child", call: Call, output: int, inherited: list[int]) -> int:
        """On the job's thread, since starting a process would block the loop."""
        self._guard()  # so that it is there before the job is
        process = subprocess.Popen(
            call.arguments,
            cwd=call.directory,
            env=call.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=inherited,
            start_new_session=True,
        )
        child.group = process.pid
        self._guard("+", process.pid)
        if child.doomed:
            child.signal(signal.SIGKILL)
        # What a job that succeeds has left running in the background is meant to go on.
        if process.wait() or child.doomed:
            child.signal(signal.SIGKILL)
        child.group = 0
        self._guard("-", process.pid)
        return process.returncode

    def _guard(self, sign: str = "", group: int = 0) -> None:
        with self._guarding:
            lines = [f"{sign}{group}\n"] if sign else []
            if sign:
                (self._groups.add if sign == "+" else self._groups.discard)(group)
            if self._guardian is None or self._guardian.poll() is not None:
                if self._guardian:
                    self._guardian.communicate()
                self._guardian = subprocess.Popen(
                    [sys.executable, "-I", "-S", guardian.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
                lines = [f"+{each}\n" for each in self._groups]
            assert self._guardian.stdin
            with contextlib.suppress(BrokenPipeError):  # the next call starts another
                self._guardian.stdin.write("".join(lines).encode())

    def _capture(self, output: bytearray) -> tuple[int, int]:
        """A pipe that is read until its last writer has gone, which may be long after the job."""
        pipe, theirs = os.pipe()
        os.set_blocking(pipe, False)
        self._pipes.add(pipe)
        asyncio.get_running_loop().add_reader(pipe, self._read, pipe, output)
        return pipe, theirs

    def _read(self, pipe: int, output: bytearray) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(pipe, 1024 * 1024):
                output += data
                del output[:-KEPT_OUTPUT]
            else:
                self._close_pipe(pipe)

    def _close_pipe(self, pipe: int) -> None:
        asyncio.get_running_loop().remove_reader(pipe)
        self._pipes.remove(pipe)
        os.close(pipe)


class _Child:
    group = 0  # while it runs
    doomed = False

    def signal(self, number: int) -> None:
        if group := self.group:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)


async def _end(child: _Child, ended: asyncio.Future[int]) -> None:
    try:
        while not (ended.done() or child.group):  # it is still being started
            await asyncio.sleep(0.01)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not ended.done():
                child.doomed = True
                child.signal(number)
                await asyncio.wait([ended], timeout=PATIENCE)
    except asyncio.CancelledError:
        child.doomed = True
        child.signal(signal.SIGKILL)
        raise


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.asynccontextmanager
async def _linked(answer: Answerer) -> AsyncIterator[int]:
    """The descriptor of a socket whose questions are answered during the block."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        async with running(converse(ours, answer), "job link"):
            yield theirs.fileno()


async def converse(connection: socket.socket, answer: Answerer) -> None:
    """Answer a link until its other side has gone."""
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=link.LONGEST_LINE)
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while (line := await reader.readline()).endswith(b"\n"):
            writer.write(pickle.dumps(await answer(*json.loads(line))))
            await writer.drain()
