"""How a service gets its state directory from a command that stands in for it.

A command that stands in listens on a second socket, from before it takes the directory until after it has
let go. A service that finds the directory in use asks there.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from pump.background import at_most
from pump.errors import InUseError, PumpError
from pump.journal.state_lock import lock_state, make_state
from pump.service import control

T = TypeVar("T")

COMMAND_LASTS = 3.0  # any command may have the journal for a moment
HANDOVER_LIMIT = 30.0  # a stand-in stops as a pump does, in under 10 s
POLL = 0.05
_STAND_IN = "stand-in"

logger = logging.getLogger("pump")


async def take(state: Path, attempt: Callable[[], Awaitable[T]], *, service: bool = True) -> T:
    """Repeat what locks the state directory. For a service, only another service is a reason not to start."""
    began, asked = time.monotonic(), False
    while True:
        try:
            return await attempt()
        except InUseError:
            waited = time.monotonic() - began
            if service and await _ask(state):
                if not asked:
                    logger.info("waiting for a command to hand over the state directory %s", state)
                asked = True
            elif waited > (HANDOVER_LIMIT if asked else COMMAND_LASTS) or await control.is_running(state):
                raise
            if waited > HANDOVER_LIMIT:
                raise InUseError(
                    f"a command holds the state directory {state} and does not hand it over: is it suspended?"
                ) from None
        await asyncio.sleep(POLL)


async def _ask(state: Path) -> bool:
    """Ask a command that stands in to hand over. Return whether there is one."""
    async with at_most(COMMAND_LASTS):
        try:
            await control.send(state / _STAND_IN, control.CommandRequest("hand_over", {}))
        except PumpError:
            return False
    return True


async def is_service_running(state: Path) -> bool:
    """Whether a pump runs that is no command's stand-in. One of those may begin or end during the look."""
    stand_in = state / _STAND_IN
    return (
        not await control.is_running(stand_in)
        and await control.is_running(state)
        and not await control.is_running(stand_in)
    )


@contextlib.asynccontextmanager
async def standing_in(state: Path) -> AsyncIterator[asyncio.Future[None]]:
    """Give a future that is done when a service asks. Raise InUseError if another command stands in."""
    asked: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def answer(_request: control.CommandRequest) -> None:
        if not asked.done():
            asked.set_result(None)

    make_state(state)
    with lock_state(state / _STAND_IN):
        async with control.serving(state / _STAND_IN, answer):
            yield asked
        async with at_most(COMMAND_LASTS):  # so that no other command slips in ahead of the service
            while asked.done() and not await control.is_running(state):
                await asyncio.sleep(POLL)
