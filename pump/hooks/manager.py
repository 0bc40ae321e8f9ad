"""The life of hook objects: start, housekeeping and stop."""

import asyncio
from collections.abc import Callable, Collection, Hashable
from contextlib import AsyncExitStack

from pump.background import CLEANUP_TIMEOUT, at_most
from pump.config.flow import Flow
from pump.config.hooks import HookSettings
from pump.config.settings import Settings
from pump.errors import PumpError, Reject
from pump.events import Event, Events, Kind
from pump.hooks.checks import check_hook, find_hook
from pump.hooks.runner import HookRunner, name_of
from pump.hooks.sr3.content import ContentReader
from pump.hooks.sr3.options import flow_options, usual_options
from pump.hooks.sr3.runner import CallbackRunner
from pump.transfer import Clients


def hook_keys(flow: Flow) -> list[Hashable]:
    """Return a key for each of a flow's hooks. It changes when the hook would be made differently."""
    entries = [HookSettings.of(entry) for entry in flow.hooks]
    for_callbacks = repr((flow_options(flow), flow.origins, flow.hook_timeout)) if entries else ""
    return [
        (flow.name, entry, entries[:place].count(entry), entry.sr3 and for_callbacks)
        for place, entry in enumerate(entries)
    ]


class HookManager:
    """The hooks that have been started, each under a key, so that a reload leaves them as they are."""

    def __init__(
        self, events: Events, housekeeping: Callable[[], float], clients: Callable[[], Clients]
    ) -> None:
        self._clients = clients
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
        """Return the hook of this key, started from an application's class or object if there is none."""
        check_hook(thing, name_of(thing))
        return await self._start(key, HookRunner(thing), flow, timeout)

    async def of_flow(self, flow: Flow, settings: Settings, instance: int) -> list[HookRunner]:
        """Return the hooks that a flow's settings name, and start those that are new."""
        hooks = []
        for key, entry in zip(hook_keys(flow), map(HookSettings.of, flow.hooks), strict=True):
            found = find_hook(entry)
            if entry.sr3 and isinstance(found, type):
                usual, reader = usual_options(flow, settings, instance), ContentReader(flow, self._clients)
                new: HookRunner = CallbackRunner(found, usual, entry.options, reader)
            else:
                new = HookRunner(found, entry.options)
            hooks.append(await self._start(key, new, flow.name, flow.hook_timeout))
        return hooks

    async def _start(self, key: Hashable, new: HookRunner, flow: str, timeout: float) -> HookRunner:
        if key not in self._started:
            async with AsyncExitStack() as stack:
                hook = await stack.enter_async_context(new.started(timeout))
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
