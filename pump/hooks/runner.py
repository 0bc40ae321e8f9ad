"""Users' Python, called at the stages of a flow."""

import asyncio
import contextlib
import inspect
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pump.background import Batcher, Thread, running
from pump.errors import PermanentError, PumpError, Reject, TransientError
from pump.hooks.item import Item, copied, lending
from pump.hooks.process_pool import ProcessPool, format_error
from pump.hooks.protocol import ITEM_METHODS, method_of
from pump.item import Step, WorkItem


def name_of(hook: object) -> str:
    """Return the name that a hook has in its steps, which the journal stores."""
    return getattr(hook, "__name__", type(hook).__name__)


class HookRunner:
    """One hook object. Its plain methods run on a thread of its own, one call at a time."""

    def __init__(self, hook: object, options: Mapping[str, object] = {}) -> None:
        self.name = name_of(hook)
        self._hook = hook
        self._options = options
        self._turn = asyncio.Lock()
        self._pool: ProcessPool | None = None

    @contextlib.asynccontextmanager
    async def started(self, timeout: float) -> AsyncIterator["HookRunner"]:
        """A class is instantiated on that thread too, since what it opens may be tied to its thread."""
        async with contextlib.AsyncExitStack() as stack:
            self._thread = stack.enter_context(contextlib.closing(Thread(f"pump hook {self.name}")))
            try:
                if size := max(map(self.processes, ITEM_METHODS)):
                    # It is copied before on_start opens anything.
                    pool = ProcessPool(self._hook, self._options, self.name, size)
                    self._pool = await stack.enter_async_context(pool.started(timeout))
                if isinstance(self._hook, type):
                    self._hook = await self._call(self._make, timeout, self._hook)
                await self.call("on_start", timeout)
            except (PumpError, Reject) as error:
                raise PumpError(f'the hook "{self.name}" could not start: {error}') from error
            yield self

    def _make(self, hook: type) -> object:
        # The hook gets its own lists and tables: a change to the settings' would look like an edit.
        return hook(**copied(dict(self._options)))

    @property
    def busy(self) -> bool:
        """Whether a plain method is running."""
        return self._turn.locked()

    def method(self, method_name: str) -> Callable[..., Any] | None:
        return method_of(self._hook, method_name)

    def processes(self, method_name: str) -> int:
        return getattr(self.method(method_name), "pump_processes", 0)

    async def call(self, method_name: str, timeout: float, *arguments: Any) -> None:
        if self._pool and arguments and self.processes(method_name):
            await self._pool.call(method_name, timeout, *arguments)
        elif method := self.method(method_name):
            await self._call(method, timeout, *arguments)

    async def call_with_item(self, method_name: str, timeout: float, item: WorkItem) -> None:
        with lending([item]) as [view]:
            await self.call(method_name, timeout, view)

    async def _call(self, method: Callable[..., Any], timeout: float, *arguments: object) -> object:
        """Whatever goes wrong comes out as a Reject, a PermanentError or a TransientError."""
        is_async = inspect.iscoroutinefunction(method)
        if not is_async:
            await self._turn.acquire()  # before the clock starts: waiting for the thread is not running
        limit = asyncio.timeout(timeout)
        try:
            async with limit:
                result = method(*arguments) if is_async else await self._on_thread(method, *arguments)
                return await result if inspect.isawaitable(result) else result
        except (Reject, PermanentError):
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if limit.expired():
                still = "" if is_async else "; it is still running, and this hook's next call waits for it"
                raise TransientError(f"the call ran over its time limit of {timeout:g} s{still}") from None
            if (
                isinstance(error, asyncio.CancelledError)
                and (task := asyncio.current_task())
                and task.cancelling()
            ):
                raise
            raise TransientError(format_error(error)) from error

    def _on_thread(self, method: Callable[..., Any], *arguments: object) -> Awaitable[object]:
        """The turn passes on when the call really ends, even if its caller has stopped waiting."""

        def pass_on(call: asyncio.Future[object]) -> None:
            call.exception()
            self._turn.release()

        call = self._thread.call(method, *arguments)
        call.add_done_callback(pass_on)
        return asyncio.shield(call)


async def steps_of(
    hooks: Sequence[HookRunner],
    method_name: str,
    stack: contextlib.AsyncExitStack,
    *,
    timeout: float,
    batch: int,
) -> list[Step]:
    """The hooks' steps at one stage, in order. They work until the stack is closed."""
    steps, seen = [], Counter[str]()
    for hook in hooks:
        if not (method := hook.method(method_name)):
            continue
        seen[hook.name] += 1
        name = f"{method_name} {hook.name}" + (f" {seen[hook.name]}" if seen[hook.name] > 1 else "")
        call = partial(hook.call, method_name, timeout)
        run: Callable[[WorkItem], Awaitable[None]] = partial(hook.call_with_item, method_name, timeout)
        if getattr(method, "pump_batched", False):
            callers = hook.processes(method_name) or 1  # each process gets its share of what is ready
            batcher = Batcher[WorkItem, None](partial(_call_with_all, call), math.ceil(batch / callers))
            for _ in range(callers):
                await stack.enter_async_context(running(batcher.serve(), name))
            run = batcher.submit
        steps.append(Step(name, run, files_only=False, runs_without_file=method_name == "after_post"))
    return steps


async def _call_with_all(
    call: Callable[[list[Item]], Awaitable[None]], items: list[WorkItem]
) -> list[Exception | None]:
    """Call a batched method. If it raises, call it with each item alone, to find those at fault."""
    try:
        with lending(items) as views:
            await call(list(views))
    except Exception as error:
        return [error] if len(items) == 1 else [(await _call_with_all(call, [item]))[0] for item in items]
    return [None] * len(items)
