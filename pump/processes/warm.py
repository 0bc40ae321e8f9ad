"""Starting `python -m` jobs from a fork server, which has their libraries imported already."""

import asyncio
import contextlib
import json
import os
import signal
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from pump.processes import fork_main, fork_server
from pump.processes.child import ChildProcess

IDLE_LIMIT = 600.0  # then a server ends, and gives its memory back


class Fork:
    """A job that a fork server has started, in a process group of its own."""

    def __init__(self, status: socket.socket) -> None:
        self.pid = 0
        self.stale = False  # its server has other libraries than are installed now
        self._status = status
        self._text = b""
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[int] = self._loop.create_future()
        self._loop.add_reader(status, self._read)

    def _read(self) -> None:
        try:
            data = self._status.recv(256)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        *lines, self._text = (self._text + data).split(b"\n")
        for line in map(bytes.decode, lines):
            if line == fork_server.STALE:
                self.stale = True
            elif line.startswith(fork_server.PID):
                self.pid = int(line.removeprefix(fork_server.PID))
            else:
                self._end(int(line))
                return
        if not data:  # without its server, nobody would learn how it ends
            self._signal(signal.SIGKILL)
            self._end(-signal.SIGKILL)

    def _end(self, code: int) -> None:
        self._loop.remove_reader(self._status)
        self._ended.set_result(code)

    async def wait(self, timeout: float | None = None) -> int | None:
        """Return its exit code (negative for a signal), or None if it still runs after the timeout."""
        await asyncio.wait([self._ended], timeout=timeout)
        return self._ended.result() if self._ended.done() else None

    def _signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def end(self, grace: float) -> None:
        """End it if it is running: SIGTERM, and after `grace`, or when cancelled, SIGKILL.

        One that has yet to start finds its status socket closed, and exits.
        """
        if self._ended.done():
            return
        try:
            self._signal(signal.SIGTERM)
            await self.wait(grace if self.pid else 0)
            self._signal(signal.SIGKILL)
            await self.wait(grace if self.pid else 0)
        finally:
            if not self._ended.done():
                self._status.shutdown(socket.SHUT_RD)
                self._read()  # it may have started at this very moment
                self._signal(signal.SIGKILL)
                self._loop.remove_reader(self._status)


class _Server:
    """Pump's side of one fork server. It ends, and ends its jobs, when `control` is closed."""

    def __init__(self, python: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> None:
        self.control, theirs = socket.socketpair()
        self.control.setblocking(False)
        self.jobs = 0
        self.expiry: asyncio.TimerHandle | None = None
        # What it has to say of a Python that does not work is the output of its first job.
        options = {"cwd": cwd, "env": env, "stdout": (output := os.dup(output)), "stderr": output}
        arguments = [*python, fork_main.__file__, str(theirs.fileno())]
        self.process = ChildProcess(arguments, None, options | {"pass_fds": [theirs.fileno()]})
        self.starting = asyncio.create_task(self.process.started(), name="fork server")

        def release(starting: asyncio.Task[None]) -> None:
            theirs.close()
            os.close(output)

        self.starting.add_done_callback(release)

    def close(self) -> None:
        self.control.close()
        if self.expiry:
            self.expiry.cancel()


class WarmPool:
    """Keeps one fork server for each Python, environment and directory."""

    def __init__(self, scratch: Path) -> None:
        """`scratch` is a directory for the servers' temporary files."""
        self._scratch = os.path.abspath(scratch)
        self._servers: dict[object, _Server] = {}

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    @contextlib.asynccontextmanager
    async def spawn(
        self,
        arguments: Sequence[str],
        name: str,
        *,
        grace: float,
        cwd: Path,
        env: Mapping[str, str],
        output: int,
        pass_fds: Sequence[int],
        variables: Mapping[str, int],
    ) -> AsyncIterator[Fork]:
        """Run `python -m MODULE ...` for at most the length of the block.

        `name` is the user's module. Descriptors get other numbers there, which `variables` are to hold.
        """
        python, words = arguments[: arguments.index("-m")], arguments[arguments.index("-m") + 1 :]
        indexes = {variable: pass_fds.index(descriptor) for variable, descriptor in variables.items()}
        request = {
            "name": name,
            "options": python[1:],
            "arguments": words,
            "variables": indexes,
            "scratch": self._scratch,
        }
        key = (*python, cwd, *env.items())
        if key in self._servers and self._servers[key].process.has_ended:
            self._retire(key, self._servers[key])
        server = self._servers.get(key) or self._servers.setdefault(key, _Server(python, cwd, env, output))
        if server.expiry:
            server.expiry.cancel()
        server.jobs += 1
        fork = None
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                await asyncio.shield(server.starting)
                socket.send_fds(server.control, [b"."], [theirs.fileno(), output, *pass_fds])
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, json.dumps(request).encode() + b"\n")
            yield (fork := Fork(ours))
        finally:
            try:
                if fork:
                    await fork.end(grace)
            finally:
                ours.close()
                server.jobs -= 1
                if self._servers.get(key) is not server or (fork and fork.stale):
                    self._retire(key, server)
                elif not server.jobs:
                    server.expiry = asyncio.get_running_loop().call_later(
                        IDLE_LIMIT, self._retire, key, server
                    )

    def _retire(self, key: object, server: _Server) -> None:
        """Give it no more jobs, and end it after its last."""
        if self._servers.get(key) is server:
            del self._servers[key]
        if not server.jobs:
            server.close()
