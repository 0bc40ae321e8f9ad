"""A connection to the agent of a detached job: to a child process here, or over SSH."""

import asyncio
import contextlib
import functools
import json
import shlex
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import UnavailableError, explain
from pump.processes.child import spawn
from pump.workflow.detached import agent

KEEPALIVE = 15  # a link that misses three of these is cut

# All that a remote shell ever sees. The agent and the job's arguments follow on standard input.
_OPTIONS = ("-I", "-S", "-c", "import sys,json;exec(json.loads(sys.stdin.buffer.readline()))")


class AgentError(UnavailableError):
    """The agent has ended by itself before its work was done."""


class HostLoginError(UnavailableError):
    """The host has refused the login, or is not the one that it claims to be."""


class _Reader(Protocol):
    """The part of a stream reader that asyncio and asyncssh share."""

    async def read(self, n: int, /) -> bytes: ...


class AgentLink:
    """Sends lines of JSON to an agent, and receives its messages."""

    def __init__(self, reader: _Reader, write: Callable[[bytes], object]) -> None:
        self._reader = reader
        self._write = write
        self._buffer = bytearray()
        self._noise = ""

    def send(self, value: object) -> None:
        self._write(json.dumps(value).encode() + b"\n")

    async def receive(self) -> dict[str, Any]:
        while True:
            while (end := self._buffer.find(b"\n")) < 0:
                if not (data := await self._reader.read(256 * 1024)):
                    if self._noise:
                        raise AgentError(self._noise)
                    raise UnavailableError("the connection has ended")
                self._buffer += data
            line = self._buffer[:end].decode(errors="replace").strip()
            del self._buffer[: end + 1]
            if line.startswith(agent.MARK):
                self._noise = ""
                return dict(json.loads(line.removeprefix(agent.MARK)))
            self._noise = line[-300:] or self._noise


@contextlib.asynccontextmanager
async def open_link(
    host: Endpoint | None, python: str, remotes: Sequence[Remote]
) -> AsyncIterator[AgentLink]:
    """Start an agent that waits for its request. Raise UnavailableError if the link fails, then or later."""
    remote = _remote_of(host, remotes) if host else None
    async with _over_ssh(host, python, remote) if host else _here() as link:
        link.send(_source())
        try:
            async with asyncio.timeout(2 * (remote.timeout if remote else 30)):
                await link.receive()
        except TimeoutError:
            raise UnavailableError(f"{python} does not answer") from None
        yield link


@functools.cache
def _source() -> str:
    return Path(agent.__file__).read_text("utf-8")


def _remote_of(host: Endpoint, remotes: Sequence[Remote]) -> Remote | None:
    """A host that names no port or user takes those of its remote."""
    for remote in remotes:
        url = remote.url
        if (
            (url.scheme, url.host) == ("ssh", host.host.lower())
            and (not host.port or host.port == (url.port or 22))
            and (not (host.user and url.user) or host.user == url.user)
        ):
            return remote
    return None


@contextlib.asynccontextmanager
async def _here() -> AsyncIterator[AgentLink]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        async with spawn([sys.executable, *_OPTIONS], grace=1, reaper=None, **streams):
            theirs.close()
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            with contextlib.closing(writer):
                try:
                    yield AgentLink(reader, writer.write)
                except ConnectionError as error:
                    raise UnavailableError(explain(error)) from None


@contextlib.asynccontextmanager
async def _over_ssh(host: Endpoint, python: str, declared: Remote | None) -> AsyncIterator[AgentLink]:
    import asyncssh

    from pump.transfer.ssh import algorithms, credentials, explain_login

    remote = declared or Remote(url=host)
    try:
        connection = await asyncssh.connect(
            host.host,
            host.port or remote.url.port or (),
            config=None if declared else (),
            # Given here, so that ~/.ssh/config cannot turn off the check of the host key.
            known_hosts=str(remote.known_hosts or Path("~/.ssh/known_hosts").expanduser()),
            agent_forwarding=False,
            connect_timeout=remote.timeout,
            keepalive_interval=KEEPALIVE,
            **(algorithms(declared) if declared else {}),
            **credentials(host, remote),
        )
    except (
        asyncssh.PermissionDenied,
        asyncssh.HostKeyNotVerifiable,
        FileNotFoundError,
        ValueError,
    ) as error:
        raise HostLoginError(f"cannot log in: {explain_login(error, remote)}") from None
    except (OSError, asyncssh.Error) as error:
        raise UnavailableError(f"cannot log in: {explain_login(error, remote)}") from None
    try:
        process = await connection.create_process(
            shlex.join([python, *_OPTIONS]), encoding=None, stderr=asyncssh.STDOUT, request_pty=False
        )
        yield AgentLink(process.stdout, process.stdin.write)
    except (OSError, asyncssh.Error) as error:
        raise UnavailableError(f"the connection has failed: {explain(error)}") from None
    finally:
        connection.abort()
