"""Hooks that run in a pool of processes, so that heavy Python uses several cores."""

import asyncio
import contextlib
import ctypes
import inspect
import logging
import logging.handlers
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import types
from collections.abc import AsyncIterator, Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from pump.background import Thread, at_most
from pump.errors import PermanentError, PumpError, Reject, SettingsError, TransientError, explain
from pump.hooks.item import Item

F = TypeVar("F", bound=Callable[..., Any])

START_TIMEOUT = 60.0  # at least: a short limit for calls must not keep Python from starting
STOP_TIMEOUT = 1.0
_PR_SET_PDEATHSIG = 1


def in_processes(count: int | None = None) -> Callable[[F], F]:
    """Have a hook's plain method run in `count` processes; by default, one for each core.

    Each process makes its own copy of the hook, and calls its `on_start` and `on_stop`.
    Only `item.path` and exceptions come back.
    """
    if count is not None and not (isinstance(count, int) and count >= 1):
        raise SettingsError("write @in_processes(4) with a count of 1 or more, or @in_processes()")

    def mark(method: F) -> F:
        if inspect.iscoroutinefunction(method) or isinstance(method, type):
            raise SettingsError("@in_processes goes on a plain method, such as `def after_work(self, item)`")
        method.pump_processes = count or os.cpu_count() or 1  # type: ignore[attr-defined]
        return method

    return mark


def format_error(error: BaseException) -> str:
    """A hook's error, and the line that raised it."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{explain(error)} ({place.filename}, line {place.lineno})"


class _HookReply(NamedTuple):
    """What a hook's process sends back: the items' paths, or an error."""

    paths: list[Path | None]
    error: Exception | None


class ProcessPool:
    """The processes in which one hook's methods run.

    Each process has one call at a time, so a crash is known to be that call's.
    """

    def __init__(self, hook: object, options: Mapping[str, object], name: str, size: int) -> None:
        try:
            self._hook = pickle.dumps((hook, dict(options)))
        except Exception as error:
            raise PermanentError(f"it cannot be copied to another process: {explain(error)}") from None
        self._members = [_PoolSlot(name) for _ in range(size)]
        self._idle = asyncio.Queue[_PoolSlot]()
        for member in self._members:
            self._idle.put_nowait(member)

    @contextlib.asynccontextmanager
    async def started(self, timeout: float) -> AsyncIterator["ProcessPool"]:
        try:
            starts = (member.start(self._hook, timeout) for member in self._members)
            for error in filter(None, await asyncio.gather(*starts, return_exceptions=True)):
                raise error
            yield self
        finally:
            await asyncio.gather(*(member.close() for member in self._members))

    async def call(self, method_name: str, timeout: float, argument: Item | list[Item]) -> None:
        member = await self._idle.get()  # before the clock starts: waiting for a process is not running
        try:
            await member.start(self._hook, timeout)
            reply = await member.ask((method_name, argument), timeout)
        finally:
            self._idle.put_nowait(member)
        for item, path in zip(_items(argument), reply.paths, strict=True):
            if path and path != item.path:
                item.path = path
        if reply.error:
            raise reply.error


class _PoolSlot:
    """A place in the pool: a process, and the thread that starts it and waits for its answers."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread = Thread(f"pump hook {name} process")
        self._child: _HookProcess | None = None

    async def start(self, hook: bytes, timeout: float) -> None:
        """Unless it is running."""
        if self._child and self._child.process.is_alive():
            return
        self._end()
        self._child = _HookProcess(self._name)
        reply = await self.ask((hook, logging.root.level), max(timeout, START_TIMEOUT))
        if reply.error:
            self._end()
            raise TransientError(f"in its own process: {reply.error}")

    async def ask(self, request: object, timeout: float) -> _HookReply:
        assert self._child
        try:
            async with asyncio.timeout(timeout):
                return await self._thread.call(self._child.converse, request)
        except BaseException as error:
            self._end()
            if isinstance(error, TimeoutError):
                raise TransientError(
                    f"the call ran over its time limit of {timeout:g} s, and its process was killed"
                ) from None
            raise

    async def close(self) -> None:
        try:
            if self._child:
                with contextlib.suppress(PumpError):
                    await self.ask(("on_stop", None), STOP_TIMEOUT)
        finally:
            self._end()
            reaped = self._thread.call(lambda: None)
            self._thread.close()
        async with at_most(STOP_TIMEOUT):
            await reaped

    def _end(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            self._thread.call(child.reap)


class _HookProcess:
    """One process of a hook's pool. Only `kill` is for the event loop: the rest blocks."""

    def __init__(self, name: str) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would inherit locks that other threads hold
        self._pipe, self._far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(self._far_end,), name=f"pump hook {name}")
        self._killed = False

    def converse(self, request: object) -> _HookReply:
        try:
            if not self._far_end.closed:
                with self._far_end:
                    self.process.start()
            if self._killed:  # before there was a process to kill
                self.kill()
            self._pipe.send(request)
            while isinstance(answer := self._pipe.recv(), logging.LogRecord):
                logging.getLogger(answer.name).handle(answer)
            return cast(_HookReply, answer)
        except (EOFError, OSError) as error:
            if not self.process.pid:
                raise TransientError(f"no process could be started: {explain(error)}") from None
            self.process.join(STOP_TIMEOUT)
            code = self.process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise TransientError(f"its process has died ({cause}), and will be replaced") from None

    def kill(self) -> None:
        self._killed = True
        if self.process.pid:
            self.process.kill()

    def reap(self) -> None:
        self._pipe.close()
        if self.process.pid:
            self.process.join()


def _items(argument: Item | list[Item] | None) -> list[Item]:
    return argument if isinstance(argument, list) else [argument] if argument else []


def _serve(pipe: Connection) -> None:
    """The life of a process of the pool."""
    if sys.platform == "linux":  # elsewhere, it ends when it finds its pipe closed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # meant for pump, which ends it in order
        signal.signal(number, lambda *_: None)
    sending, hook = threading.Lock(), None

    def send(answer: object) -> None:
        with sending:  # a thread of the hook's may be logging
            pipe.send(answer)

    def start() -> None:
        nonlocal hook
        hook, options = pickle.loads(packed)
        hook = hook(**options) if isinstance(hook, type) else hook
        _call(hook, "on_start", None)

    with contextlib.suppress(EOFError, OSError):
        packed, level = pipe.recv()
        logging.root.setLevel(level)
        logging.root.addHandler(logging.handlers.QueueHandler(types.SimpleNamespace(put_nowait=send)))
        send(_HookReply([], _error_of(start)))
        while True:
            method_name, argument = pipe.recv()
            items = list(_items(argument))
            error = _error_of(_call, hook, method_name, argument)
            send(_HookReply([item.path for item in items], error))


def _call(hook: object, method_name: str, argument: object) -> None:
    if method := getattr(hook, method_name, None):
        result = method() if argument is None else method(argument)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    sys.stdout.flush()  # its end is a kill, which would lose what it has printed


def _error_of(function: Callable[..., None], *arguments: object) -> Exception | None:
    """As one of pump's own errors, since the hook's may not survive the journey."""
    try:
        function(*arguments)
    except (Reject, PermanentError) as error:
        return (Reject if isinstance(error, Reject) else PermanentError)(str(error))
    except (Exception, SystemExit) as error:
        return TransientError(format_error(error))
    return None
