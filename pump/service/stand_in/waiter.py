"""Commands that wait for work to end. While no service has been seen, one of them stands in for it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from pump.background import running, wait_for
from pump.config.settings import Settings
from pump.errors import InUseError, PumpError
from pump.service.commands.waiting import pump_id
from pump.service.control import Command, CommandRequest, is_running, result_of, run_command, send
from pump.service.stand_in import handover

P = ParamSpec("P")
R = TypeVar("R")

POLL = 0.1
_SHORT_POLL = 0.03  # while a pump starts

# Does a pump's work until the event is set. At a handover it is cancelled.
StandIn = Callable[[Settings, asyncio.Event], Coroutine[Any, Any, None]]

logger = logging.getLogger("pump")


async def whole_pump(settings: Settings, done: asyncio.Event) -> None:
    """The stand-in that works on all that is in the journal, and heeds no source and no schedule."""
    from pump.service.pump import SourcelessPump  # slow to import, and of no use beside a service

    pump = SourcelessPump(settings.model_copy(update={"instances": 1, "monitor": None}))
    async with running(pump.run(), "stand-in pump"):
        await done.wait()


class Waiter:
    """Asks whichever pump has the state directory, through handovers and restarts."""

    def __init__(self, settings: Settings, *, has_seen_service: bool = False) -> None:
        self._settings = settings
        self._done = asyncio.Event()
        self._has_seen_service = has_seen_service

    @contextlib.asynccontextmanager
    async def standing_in(self, stand_in: StandIn) -> AsyncIterator[None]:
        """Run `stand_in` beside the block, until a service starts. After that it never runs again."""
        async with running(self._stand_in(stand_in), "stand-in") as task:
            yield
            self._done.set()
            await asyncio.wait([task])

    async def _stand_in(self, stand_in: StandIn) -> None:
        state, told = self._settings.state, False
        while not await handover.is_service_running(state):
            try:
                async with (
                    handover.standing_in(state) as asked,
                    running(stand_in(self._settings, self._done), "stand-in's work") as work,
                ):
                    await asyncio.wait([work, asked], return_when=asyncio.FIRST_COMPLETED)
                    if asked.done():
                        logger.warning("pump is starting: it takes over the work, and this command waits on")
                break
            except InUseError:
                if not told and await is_running(state) and not await handover.is_service_running(state):
                    logger.warning("another command stands in for pump: this one may have to wait for it")
                    told = True
            if await wait_for(self._done, POLL):
                return
        self._has_seen_service = True

    async def ask(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        """Run a command that can be repeated, and that needs a pump with its flows."""
        while True:
            if pump := await self._pump_id():
                try:
                    return await run_command(self._settings, function, *args, **arguments)
                except PumpError:
                    await asyncio.sleep(POLL)
                    if await self._pump_id() == pump:  # so the error is the command's own
                        raise
            await self._pause()

    async def read(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        """Run a command that only reads the journal, in whatever has that open."""
        while True:
            with contextlib.suppress(PumpError):  # it is stopping, or its journal is away
                answer = await send(self._settings.state, CommandRequest(function.__name__, arguments))
                return result_of(function, answer)
            await self._pause()

    async def _pump_id(self) -> str:
        with contextlib.suppress(PumpError):
            return str(await send(self._settings.state, CommandRequest(pump_id.__name__, {})))
        return ""

    async def _pause(self) -> None:
        """Wait a moment, and for as long as nothing runs on the state directory."""
        state = self._settings.state
        await asyncio.sleep(_SHORT_POLL)
        if self._has_seen_service and not await is_running(state):
            logger.warning("pump has stopped: waiting for it to start again")
        while not await is_running(state):
            await asyncio.sleep(POLL if self._has_seen_service else _SHORT_POLL)
