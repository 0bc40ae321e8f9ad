"""The face that pump shows to an application."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextvars import ContextVar
from typing import Self

from pump.announcement import Announcement, validate
from pump.background import running
from pump.config.settings import Settings
from pump.errors import PumpError, SettingsError
from pump.events import Event, Events
from pump.flow.steps.file_iterator import FileIterator
from pump.hooks.item import Item
from pump.monitor.status import Status
from pump.routing.origins import Trust
from pump.service.checks.preflight import preflight_on_loop
from pump.service.commands.status import read_status
from pump.service.control import CommandContext
from pump.service.lifecycle import opened
from pump.service.runtime import Runtime
from pump.service.unfinished import unfinished

_INSIDE = ContextVar["Pump"]("pump")  # set in a pump's own tasks and threads, and so in its hooks


class Pump:
    """Runs every flow and task of its settings: `await pump.run()`, or `async with pump:` beside other work.

    It takes no signals, configures no logging, prints nothing, and leaves no task behind.
    `hooks` are called in every flow, after the flow's own. `files` makes `files()` the last step of each.
    """

    _instance = 0
    _listening = True

    def __init__(self, settings: Settings, *, hooks: Iterable[object] = (), files: bool = False) -> None:
        if settings.instances > 1 and not self._instance:
            raise SettingsError(
                f"instances = {settings.instances} is for `pump run`: an application runs one Pump, "
                "and may itself be started several times, each with its own state directory"
            )
        self.settings = settings
        self.events = Events()
        self._hooks = list(hooks)
        self._file_iterator = FileIterator() if files else None
        self._runtime: Runtime | None = None
        self._task: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._stopping = False
        self._left_by_drain = 0

    async def run(self) -> None:
        """Return after `stop`, or when every flow has done its `max_messages`. Cancelling also stops it."""
        async with self:
            assert self._task
            await asyncio.wait([self._task])

    def stop(self) -> None:
        """Begin to stop. What is unfinished a few seconds later stays in the journal for the next run."""
        self._stopping = True
        if self._file_iterator:
            self._file_iterator.close(abandon=False)
        if self._runtime:
            self._runtime.stop()
        if self._task and not self._ready.is_set():
            self._task.cancel()  # a hook's on_start may be taking its time

    async def reload(self, settings: Settings | None = None) -> list[str]:
        """Take up other settings, or read the file again. Return the flows that were started or stopped.

        If it raises PumpError, the running settings are kept.
        """

        def load() -> Settings:
            if settings:
                return settings
            if self.settings.file is None:
                raise PumpError("these settings came from no file: give reload() the new ones")
            return Settings.load(self.settings.file)

        runtime = await self._when_ready()
        touched = await runtime.reload(load)
        self.settings = runtime.context.settings
        return touched

    async def drain(self, *, even_if_paused: bool = False, wait: bool = True) -> None:
        """Stop once the sources are empty and each item has finished or failed, and wait until then.

        From a hook, or with `files=True`, it only begins the drain, which would be waiting for its caller.
        """
        inside = _INSIDE.get(None) is self
        runtime = runtime_of(self) if inside else await self._when_ready()  # a start waits for `on_start`
        runtime.drain(even_if_paused=even_if_paused)
        if wait and not inside and self._file_iterator is None:
            await self._until_ended()
            self._left_by_drain = await unfinished(self.settings)

    async def _until_ended(self) -> None:
        """Wait for the end of the run, and raise the error that ended it, if any."""
        assert self._task
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    async def status(self) -> Status:
        """What `pump status` shows."""
        runtime = runtime_of(self)
        return await read_status(CommandContext(self.settings, runtime.context.journal, runtime))

    async def _until_started(self) -> None:
        if self._task and not self._ready.is_set():
            async with running(self._ready.wait(), "pump starting") as ready:
                await asyncio.wait([self._task, ready], return_when=asyncio.FIRST_COMPLETED)

    async def _when_ready(self) -> Runtime:
        await self._until_started()
        return runtime_of(self)

    @property
    def left(self) -> int:
        """How many items and jobs are left, after `drain` has waited or after a run with `max_messages`."""
        return self._left_by_drain or (self._runtime.left if self._runtime else 0)

    async def announce(self, *announcements: Announcement | str, flow: str | None = None) -> list[Event]:
        """Give a flow announcements, or just URLs. Return the verdict on each, once it is in the journal."""
        arrivals = [Announcement.from_url(each) if isinstance(each, str) else each for each in announcements]
        for arrival in arrivals:
            validate(arrival)
        runtime = await self._when_ready()
        pipeline = runtime.pipelines[runtime.context.settings.find_flow(flow).name]
        return await pipeline.admit(arrivals, Trust.PRIVATE, "the application")

    def files(self) -> AsyncIterator[Item]:
        """Each delivered file. It counts as done when the loop asks for the next, and comes again if not."""
        if self._file_iterator is None:
            raise PumpError("files() needs Pump(settings, files=True)")
        return aiter(self._file_iterator)

    async def __aenter__(self) -> Self:
        if self._task:
            raise PumpError("a Pump runs only once: make a new one")
        self._task = asyncio.create_task(self._live(), name="pump")
        try:
            await self._until_started()
        except BaseException:
            await self.__aexit__()
            raise
        if self._task.done():
            await self.__aexit__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        assert self._task
        self.stop()
        if self._file_iterator:
            self._file_iterator.close(abandon=True)
        try:
            await self._until_ended()
        except asyncio.CancelledError:  # told twice: stop without clearing up
            self._task.cancel()
            await asyncio.wait([self._task])
            raise

    async def _live(self) -> None:
        _INSIDE.set(self)
        try:
            await preflight_on_loop(self.settings)
            async with opened(
                self.settings,
                self.events,
                file_iterator=self._file_iterator,
                instance=self._instance,
                service=self._listening,
            ) as runtime:
                self._runtime = runtime
                if not self._stopping:
                    await runtime.run(self._hooks, self._ready.set, self._listening)
        except ExceptionGroup as group:
            raise _first(group) from None
        finally:
            if self._file_iterator:
                self._file_iterator.close(abandon=False)


class Instance(Pump):
    """The pump in one process of `pump run`. Its number is from 1 to `instances`, or 0 if it is alone."""

    def __init__(self, settings: Settings, number: int) -> None:
        self._instance = number
        super().__init__(settings)


class SourcelessPump(Pump):
    """A pump for one command. It works on what is in the journal, and heeds no source and no schedule."""

    _listening = False


def runtime_of(pump: Pump) -> Runtime:
    """Return the insides of a running pump. They are for pump's own commands, and are no public API."""
    if pump._runtime is None or pump._task is None or pump._task.done():
        raise PumpError("the pump is not running: use it inside `async with`")
    return pump._runtime


def _first(error: Exception) -> Exception:
    """The error that brought a tree of task groups down."""
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
