"""The life of hook objects: start, housekeeping and stop."""

import asyncio
from collections.abc import Callable, Collection, Hashable
from contextlib import AsyncExitStack

from pump.background import CLEANUP_TIMEOUT, at_most
from pump.errors import PumpError, Reject
from pump.events import Event, Events, Kind
from pump.hooks.runner import HookRunner


class HookManager:
    """The hooks that have been started, each under a key, so that a reload leaves them as they are."""

    def __init__(self, events: Events, housekeeping: Callable[[], float]) -> None:
        self._events = events
        self._interval = housekeeping
        self.background = asyncio.TaskGroup()  # to be entered before the first `get`, and left after `stop`
        self._started: dict[Hashable, tuple[HookRunner, AsyncExitStack]] = {}

    @property
    def keys(self) -> set[Hashable]:
        return set(self._started)

    @property
    def busy(self) -> list[str]:
        """The names of those whose thread is in a call."""
        return sorted({hook.name for hook, _ in self._started.values() if hook.busy})

    async def get(self, key: Hashable, thing: object, flow: str, timeout: float) -> HookRunner:
        """The hook of this key, started from `thing` if there is none."""
        if key not in self._started:
            async with AsyncExitStack() as stack:
                hook = await stack.enter_async_context(HookRunner(thing).started(timeout))
                stack.push_async_callback(self._stop, hook, flow, timeout)
                # Not `running`: a reload's task, which may be the caller, ends long before the hook does.
                loop = self._housekeeping(hook, flow, timeout)
                stack.push_async_callback(
                    _cancel, self.background.create_task(loop, name=f"{hook.name} housekeeping")
                )
                self._started[key] = hook, stack.pop_all()
        return self._started[key][0]

    async def stop(self, keep: Collection[Hashable] = ()) -> None:
        """The last to have started is the first to stop."""
        async with AsyncExitStack() as stack:
            for key in [key for key in self._started if key not in keep]:
                stack.push_async_exit(self._started.pop(key)[1])

    async def _housekeeping(self, hook: HookRunner, flow: str, timeout: float) -> None:
        while True:
            await asyncio.sleep(self._interval())
            await self._call(hook, "on_housekeeping", flow, timeout)

    async def _stop(self, hook: HookRunner, flow: str, timeout: float) -> None:
        async with at_most(CLEANUP_TIMEOUT):  # its thread may be stuck in an earlier call
            await self._call(hook, "on_stop", flow, timeout)

    async def _call(self, hook: HookRunner, method_name: str, flow: str, timeout: float) -> None:
        try:
            await hook.call(method_name, timeout)
        except (PumpError, Reject) as error:
            self._events.emit(Event(Kind.HOOK_FAILED, flow, hook.name, str(error), step=method_name))


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
