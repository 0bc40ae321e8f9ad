"""Users' Python, called at the stages of a flow."""

import asyncio
import contextlib
import inspect
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pump.background import Batcher, Thread, running
from pump.errors import PermanentError, PumpError, Reject, SettingsError, TransientError
from pump.flow.processes import Pool, blame
from pump.item import Item, Step
from pump.plugins import find

F = TypeVar("F", bound=Callable[..., Any])

ITEM_STAGES = ("after_accept", "after_work", "after_post")
STAGES = ("on_start", *ITEM_STAGES, "on_housekeeping", "on_stop")


def batched(method: F) -> F:
    """Have a hook's method take a list of the items that are ready, at most the flow's `batch`.

    If it raises, it is called again with each item alone, so that only those at fault are retried.
    """
    method.pump_batched = True  # type: ignore[attr-defined]
    return method


def find_hook(spec: str) -> object:
    """The class or object that `module:Name` stands for, checked but not yet made."""
    found = find(spec)
    _require_methods(found, spec)
    return found


def _require_methods(hook: object, name: str) -> None:
    if not any(callable(getattr(hook, stage, None)) for stage in STAGES):
        raise SettingsError(f'the hook "{name}" has none of these methods: {", ".join(STAGES)}')


class Hook:
    """One hook object. Its plain methods run on a thread of its own, one call at a time."""

    def __init__(self, hook: object) -> None:
        self.name = getattr(hook, "__name__", type(hook).__name__)
        _require_methods(hook, self.name)
        self._hook = hook
        self._turn = asyncio.Lock()
        self._pool: Pool | None = None

    @contextlib.asynccontextmanager
    async def started(self, timeout: float) -> AsyncIterator["Hook"]:
        """A class is instantiated on that thread too, since what it opens may be tied to its thread."""
        async with contextlib.AsyncExitStack() as stack:
            self._thread = stack.enter_context(contextlib.closing(Thread(f"pump hook {self.name}")))
            try:
                if size := max(map(self.processes, ITEM_STAGES)):
                    pool = Pool(self._hook, self.name, size)  # copied before on_start opens anything
                    self._pool = await stack.enter_async_context(pool.started(timeout))
                if isinstance(self._hook, type):
                    self._hook = await self._call(self._hook, timeout)
                await self.tell("on_start", timeout)
            except (PumpError, Reject) as error:
                raise PumpError(f'the hook "{self.name}" could not start: {error}') from error
            yield self

    @property
    def busy(self) -> bool:
        """Whether a plain method is running."""
        return self._turn.locked()

    def method(self, stage: str) -> Callable[..., Any] | None:
        return getattr(self._hook, stage, None)

    def processes(self, stage: str) -> int:
        return getattr(self.method(stage), "pump_processes", 0)

    async def tell(self, stage: str, timeout: float, *arguments: Any) -> None:
        if self._pool and arguments and self.processes(stage):
            await self._pool.call(stage, timeout, *arguments)
        elif method := self.method(stage):
            await self._call(method, timeout, *arguments)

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
            raise TransientError(blame(error)) from error

    def _on_thread(self, method: Callable[..., Any], *arguments: object) -> Awaitable[object]:
        """The turn passes on when the call really ends, even if its caller has stopped waiting."""

        def pass_on(call: asyncio.Future[object]) -> None:
            call.exception()
            self._turn.release()

        call = self._thread.call(method, *arguments)
        call.add_done_callback(pass_on)
        return asyncio.shield(call)


async def steps_of(
    hooks: Sequence[Hook], stage: str, stack: contextlib.AsyncExitStack, *, timeout: float, batch: int
) -> list[Step]:
    """The hooks' steps at one stage, in order. They work until the stack is closed."""
    steps, seen = [], Counter[str]()
    for hook in hooks:
        if not (method := hook.method(stage)):
            continue
        seen[hook.name] += 1
        name = f"{stage} {hook.name}" + (f" {seen[hook.name]}" if seen[hook.name] > 1 else "")
        run: Callable[[Any], Awaitable[None]] = partial(hook.tell, stage, timeout)
        if getattr(method, "pump_batched", False):
            callers = hook.processes(stage) or 1  # each process gets its share of what is ready
            batcher = Batcher[Item, None](partial(_call_with_all, run), math.ceil(batch / callers))
            for _ in range(callers):
                await stack.enter_async_context(running(batcher.serve(), name))
            run = batcher.submit
        steps.append(Step(name, run, files_only=False))
    return steps


async def _call_with_all(
    call: Callable[[list[Item]], Awaitable[None]], items: list[Item]
) -> list[Exception | None]:
    locations = [item.location for item in items]
    try:
        await call(list(items))
    except Exception as error:
        if len(items) == 1:
            return [error]
        for item, location in zip(items, locations, strict=True):
            if not item.landed:  # nothing has moved yet, and each is about to be given its path again
                item.location = location
        return [(await _call_with_all(call, [item]))[0] for item in items]
    return [None] * len(items)
