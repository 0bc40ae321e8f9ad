"""One subprocess call: in a process group of its own, with a time limit and captured output."""

import asyncio
import contextlib
import json
import os
import pickle
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pump.background import running
from pump.processes.child import ChildProcess, Reaper, spawn
from pump.processes.warm import Fork, WarmPool
from pump.workflow.job_locks import JobLocks
from pump.workflow.workers import channel

KEPT_OUTPUT = 16 * 1024
LARGEST_OUTPUT = 32 * 1024 * 1024  # of the file, which then begins anew
KILL_TIMEOUT = 1.5  # between SIGTERM and SIGKILL

Responder = Callable[[str, dict[str, Any]], Awaitable[object]]


class Call(NamedTuple):
    """A program to run, with its directory, environment and time limit."""

    arguments: Sequence[str]
    directory: Path
    environment: Mapping[str, str] | None  # None: pump's own
    timeout: float
    module: str = ""  # the user's, if it is a worker or plugin


class Exit(NamedTuple):
    """How a program ended, and the last of its output."""

    code: int | None  # None if the time was up; negative for a signal
    output: str  # the end of both streams


def output_file(state: Path, job: int) -> Path:
    """Where a running job's output can be followed. The file is there from the first byte to the end."""
    return state / "jobs" / f"{job}.out"


class LiveOutput:
    """What a running job has printed: in its `output_file`, and the last of it in memory."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stream: BinaryIO | None = None
        self._closed = False
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        self._tail += data
        del self._tail[:-KEPT_OUTPUT]
        if self._closed or not data:
            return
        with contextlib.suppress(OSError):  # a full disk is no fault of the job's
            self._stream = self._stream or self._file.open("ab", buffering=0)
            if self._stream.tell() > LARGEST_OUTPUT:
                self._stream.truncate(0)
            self._stream.write(data)

    @property
    def tail(self) -> bytes:
        return bytes(self._tail)

    @property
    def has_file(self) -> bool:
        return self._stream is not None

    def close(self) -> None:
        self._closed = True
        if self._stream:
            self._stream.close()


def as_text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\0", "")


class Launcher:
    """Starts jobs, and sees to it that no attempt runs beside an earlier one of the same job."""

    def __init__(self, state: Path) -> None:
        self.locks = JobLocks(state / "jobs")
        self._reaper = Reaper()
        self._warm = WarmPool(state / "jobs")
        self._pipes: set[int] = set()

    def close(self) -> None:
        for pipe in list(self._pipes):
            self._close_pipe(pipe)
        self._reaper.close()
        self._warm.close()
        self.locks.close()

    async def run(self, call: Call, lock: int, answer: Responder | None, output: LiveOutput) -> Exit:
        """With `answer`, the process gets a link. If this is cancelled, the process is ended first."""
        async with contextlib.AsyncExitStack() as stack:
            pipe, theirs = self._capture(output)
            stack.callback(os.close, theirs)
            links = {channel.VARIABLE: await stack.enter_async_context(_linked(answer))} if answer else {}
            async with self._spawn(call, theirs, lock, links) as child:
                code = await child.wait(call.timeout)
        self._read(pipe, output)  # no await has passed since our own end of it was closed
        return Exit(code, as_text(output.tail))

    def _spawn(
        self, call: Call, output: int, lock: int, links: dict[str, int]
    ) -> contextlib.AbstractAsyncContextManager[ChildProcess | Fork]:
        """`links` are descriptors, under the environment variables that are to hold them."""
        options: dict[str, Any] = {
            "grace": KILL_TIMEOUT,
            "cwd": call.directory,
            "pass_fds": [lock, *links.values()],
        }
        variables = call.environment or os.environ
        # Elsewhere, the system's own libraries are not safe in a fork.
        if call.module and sys.platform == "linux":
            return self._warm.spawn(
                call.arguments, call.module, env=variables, output=output, variables=links, **options
            )
        env = (
            {**variables, **{name: str(link) for name, link in links.items()}} if links else call.environment
        )
        return spawn(call.arguments, reaper=self._reaper, env=env, stdout=output, stderr=output, **options)

    def _capture(self, output: LiveOutput) -> tuple[int, int]:
        """A pipe that is read until its last writer has gone, which may be long after the job."""
        pipe, theirs = os.pipe()
        os.set_blocking(pipe, False)
        self._pipes.add(pipe)
        asyncio.get_running_loop().add_reader(pipe, self._read, pipe, output)
        return pipe, theirs

    def _read(self, pipe: int, output: LiveOutput) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(pipe, 1024 * 1024):
                output.write(data)
            else:
                self._close_pipe(pipe)

    def _close_pipe(self, pipe: int) -> None:
        asyncio.get_running_loop().remove_reader(pipe)
        self._pipes.remove(pipe)
        os.close(pipe)


@contextlib.asynccontextmanager
async def _linked(answer: Responder) -> AsyncIterator[int]:
    """The descriptor of a socket whose questions are answered during the block."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        async with running(serve(ours, answer), "job link"):
            yield theirs.fileno()


async def serve(connection: socket.socket, answer: Responder) -> None:
    """Answer a link until its other side has gone."""
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=channel.LONGEST_LINE)
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while (line := await reader.readline()).endswith(b"\n"):
            subject, fields = json.loads(line)
            reply = await answer(subject, fields)
            if subject != channel.LOG:
                writer.write(pickle.dumps(reply, channel.PROTOCOL))
                await writer.drain()
