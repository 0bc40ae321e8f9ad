"""Three ways to have work done elsewhere: in a task, on a thread, or together with other work."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
CLEANUP_TIMEOUT = 2.0  # for each last part of a stop; a stuck disk or journal cannot make it longer

T = TypeVar("T")
R = TypeVar("R")

THREAD_IDLE_TIMEOUT = 10.0


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises the first error itself, not a group of errors."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
        return
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first  # outside the handler, so that the group does not become its context


@contextlib.asynccontextmanager
async def running(coroutine: Coroutine[Any, Any, T], name: str) -> AsyncIterator[asyncio.Task[T]]:
    """Run a task beside the block, and cancel it when the block ends.

    If the task fails, the block is cancelled at once, and the task's own error is raised, not a group.
    The asyncio task that enters the block must also be the one that leaves it.
    """
    async with task_group() as group:
        task = group.create_task(coroutine, name=name)
        try:
            yield task
        finally:
            task.cancel()


@contextlib.asynccontextmanager
async def at_most(seconds: float | None) -> AsyncIterator[None]:
    """Cut the block short after this long, and go on."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


async def wait_for(event: asyncio.Event, timeout: float | None) -> bool:
    """Wait until the event is set or the time is up, then clear it. Return whether it was set."""
    if not event.is_set():
        async with at_most(timeout):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


def ready(source: asyncio.Queue[T], limit: int) -> list[T]:
    """What is in the queue now, up to a limit."""
    return [source.get_nowait() for _ in range(min(limit, source.qsize()))]


def _resolve(future: asyncio.Future[R], result: R | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


class Thread(concurrent.futures.Executor):
    """A thread for calls that block.

    Runs calls one at a time, in order. Unlike an executor's thread, a stuck one cannot hold up an exit.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        context = contextvars.copy_context()  # as a task does, it keeps its creator's context variables
        threading.Thread(target=context.run, args=(self._serve,), name=name, daemon=True).start()

    def call(self, function: Callable[..., R], *arguments: Any) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R] = loop.create_future()

        def call() -> None:
            result: R | Exception
            try:
                result = function(*arguments)
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, StopIteration):
                    result = error
                else:  # a future cannot carry it, or it would end the caller's task
                    result = RuntimeError(f"the call raised {error!r}")
            with contextlib.suppress(RuntimeError):  # the loop has ended without waiting for this call
                loop.call_soon_threadsafe(_resolve, future, result)

        self._calls.put(call)
        return future

    def submit(
        self, function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs
    ) -> concurrent.futures.Future[R]:
        """Give it a call as an executor. It runs even if its caller is cancelled, as with `call`."""
        future = concurrent.futures.Future[R]()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(function(*arguments, **keywords))
            except BaseException as error:
                future.set_exception(error)

        self._calls.put(call)
        return future

    def close(self) -> None:
        """End the thread after the calls that it has been given."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()


class _Threads(concurrent.futures.Executor):
    """An executor with no limit on its threads.

    Gives each call a thread at once, so that one that hangs on a dead mount delays no other.

    Idle threads are used again. Like a `Thread`, a stuck one cannot hold up an exit.
    """

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(
        self, function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs
    ) -> concurrent.futures.Future[R]:
        future = concurrent.futures.Future[R]()

        def call() -> None:
            if not future.set_running_or_notify_cancel():
                return self._idle.release()
            try:
                result = function(*arguments, **keywords)
            except BaseException as error:
                self._idle.release()
                return future.set_exception(error)
            self._idle.release()  # first, so that the caller's next call finds this thread
            return future.set_result(result)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="pump files", daemon=True).start()
        self._calls.put(call)
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._calls.get(timeout=THREAD_IDLE_TIMEOUT)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):  # else a call is on its way to this thread
                    return


THREADS = _Threads()
os.register_at_fork(after_in_child=lambda: _Threads.__init__(THREADS))


def in_thread(function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> asyncio.Future[R]:
    """Run a call that blocks. Unlike `asyncio.to_thread`, it never waits for another call to end."""
    return asyncio.wrap_future(THREADS.submit(function, *arguments, **keywords))


class Batcher(Generic[T, R]):
    """A queue whose requests are handled in groups.

    Serves many callers with one call: whatever arrives during a call goes into the next.

    `handle` returns a result or an exception for each request. `serve` must be running.
    """

    def __init__(self, handle: Callable[[list[T]], Awaitable[Sequence[R | Exception]]], limit: int) -> None:
        self._handle = handle
        self._limit = limit
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._has_work = asyncio.Event()

    def submit(self, request: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        self._has_work.set()
        return future

    async def serve(self) -> None:
        while True:
            if not self._waiting:
                self._has_work.clear()
                await self._has_work.wait()
            batch, self._waiting = self._waiting[: self._limit], self._waiting[self._limit :]
            if batch := [(request, future) for request, future in batch if not future.cancelled()]:
                results: Sequence[R | Exception]
                try:
                    results = await self._handle([request for request, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                for (_, future), result in zip(batch, results, strict=True):
                    _resolve(future, result)
