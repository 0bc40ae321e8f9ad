"""Commands. They reach a running pump through its control socket, or else open the journal themselves."""

import asyncio
import contextlib
import functools
import os
import socket
import time
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import msgspec

from pump.errors import InUseError, PumpError, explain, printable
from pump.journal import Journal, open_journal
from pump.monitor.audit import AuditTrail, Operator

if typing.TYPE_CHECKING:
    from pump.config.settings import Settings
    from pump.service.runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")

SOCKET = "control.sock"
LONGEST_REQUEST = 16 * 1024 * 1024
STARTING = 10.0  # how long a pump may hold the journal before it answers


@dataclass(frozen=True, slots=True)
class CommandContext:
    """What a command works with."""

    settings: "Settings"
    journal: Journal
    runtime: "Runtime | None" = None  # None if no pump is running
    operator: Operator = field(default_factory=Operator.of_this_process)

    @property
    def audit_trail(self) -> AuditTrail:
        return self.runtime.monitor.audit_trail if self.runtime else AuditTrail(self.journal.database)

    @property
    def running(self) -> "Runtime":
        if self.runtime is None:
            raise PumpError(f"no pump is running on the state directory {self.settings.state}")
        return self.runtime


Command = Callable[Concatenate[CommandContext, P], Awaitable[R]]


class CommandRequest(msgspec.Struct):
    """A command, as it is sent over the control socket."""

    command: str
    arguments: dict[str, Any]
    operator: Operator = msgspec.field(default_factory=Operator.of_this_process)


class _Reply(msgspec.Struct):
    """A command's result or error, as it comes back over the control socket."""

    result: Any = None
    error: str | None = None


Handler = Callable[[CommandRequest], Awaitable[Any]]

_COMMANDS: dict[str, Command[..., Any]] = {}


def command(function: Command[P, R]) -> Command[P, R]:
    """Offer a function on the control socket. Its other parameters are keywords that JSON can carry."""
    _COMMANDS[function.__name__] = function
    return function


def action(function: Command[P, R]) -> Command[P, R]:
    """Offer a command that changes something. The audit trail gets each call, however it ends."""

    @functools.wraps(function)
    async def audited(context: CommandContext, /, *args: P.args, **arguments: P.kwargs) -> R:
        trail = context.audit_trail
        note = functools.partial(trail.note, context.operator, function.__name__, arguments)
        try:
            result = await function(context, *args, **arguments)
        except BaseException as error:
            note(explain(error) if isinstance(error, Exception) else "interrupted", failed=True)
            raise
        else:
            note(result, failed=False)
            return result
        finally:
            if context.runtime:
                context.runtime.monitor.recount_soon()
            await trail.flush()

    return command(audited)


async def run_command(
    settings: "Settings", function: Command[P, R], /, *args: P.args, **arguments: P.kwargs
) -> R:
    """Run a command in the running pump, or here if there is none."""
    deadline = time.monotonic() + STARTING
    while True:
        if connection := await connect(settings.state):
            return result_of(function, await ask(connection, CommandRequest(function.__name__, arguments)))
        try:
            async with open_journal(settings) as journal:
                return await function(CommandContext(settings, journal), *args, **arguments)
        except InUseError:
            if time.monotonic() > deadline:
                raise PumpError(f"a pump holds {settings.state}, but does not answer on its socket") from None
            await asyncio.sleep(0.05)


async def send(state: Path, request: CommandRequest) -> Any:
    """Have the pump of this state directory answer."""
    if connection := await connect(state):
        return await ask(connection, request)
    raise PumpError(f"no pump is running on the state directory {state}")


def result_of(function: Command[P, R], answer: Any) -> R:
    return cast(R, msgspec.convert(answer, typing.get_type_hints(function)["return"]))


def local_handler(context: Callable[[], CommandContext]) -> Handler:
    """Answer by running the command in this process."""

    async def answer(request: CommandRequest) -> Any:
        function = _COMMANDS[request.command]
        types = typing.get_type_hints(function)
        arguments = {name: msgspec.convert(value, types[name]) for name, value in request.arguments.items()}
        return await function(replace(context(), operator=request.operator), **arguments)

    return answer


async def is_running(state: Path) -> bool:
    if connection := await connect(state):
        connection[1].close()
    return connection is not None


async def connect(state: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    """Connect to the pump of this state directory, if one is running."""
    try:
        with _address(state) as address:
            return await asyncio.open_unix_connection(address)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except OSError as error:
        raise PumpError(
            f"cannot reach pump at {state / SOCKET}: {error.strerror}. Be the user that pump runs as, "
            'or name another directory with state = "..." at the top of the settings'
        ) from None


async def ask(connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], request: CommandRequest) -> Any:
    reader, writer = connection
    with contextlib.closing(writer):
        try:
            writer.write(msgspec.json.encode(request) + b"\n")
            reply = msgspec.json.decode(await reader.read(), type=_Reply)
        except (OSError, msgspec.DecodeError):
            raise PumpError("pump stopped before it had answered") from None
    if reply.error is not None:
        raise PumpError(reply.error)
    return reply.result


@contextlib.contextmanager
def _address(state: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes, so a deep directory is named by its descriptor."""
    if len(os.fsencode(state / SOCKET)) < 100:
        yield str(state / SOCKET)
        return
    descriptor = os.open(state, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _listening(state: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        (state / SOCKET).unlink(missing_ok=True)  # its pump is gone, since this one holds the lock
        with _address(state) as address:
            listener.bind(address)
        try:
            (state / SOCKET).chmod(0o600)  # before anyone can connect
            listener.listen()
            yield listener
        finally:
            (state / SOCKET).unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def serving(state: Path, answer: Handler) -> AsyncIterator[None]:
    """Answer commands from the directory's owner: a line of JSON in, one JSON document out."""
    conversations: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        conversations.add(task := asyncio.create_task(_answer(answer, reader, writer), name="command"))
        task.add_done_callback(conversations.discard)

    with _listening(state) as listener:
        server = await asyncio.start_unix_server(accept, sock=listener, limit=LONGEST_REQUEST)
        try:
            yield
        finally:
            server.close()
            for task in conversations:
                task.cancel()
            await asyncio.gather(*conversations, return_exceptions=True)


async def _answer(answer: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        try:
            if not (line := await reader.readline()):
                return
            reply = msgspec.json.encode(_Reply(await answer(msgspec.json.decode(line, type=CommandRequest))))
        except Exception as error:
            reply = msgspec.json.encode(_Reply(error=printable(explain(error))))
        writer.write(reply)
        await writer.drain()
