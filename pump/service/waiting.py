"""Waiting for a service that may restart meanwhile. Its state directory is left for it to take again."""

import asyncio
import logging
from typing import ParamSpec, TypeVar

from pump.config.settings import Settings
from pump.errors import PumpError
from pump.service.control import Command, is_running, run_command

P = ParamSpec("P")
R = TypeVar("R")

POLL = 0.1

logger = logging.getLogger("pump")


async def ask_service(
    settings: Settings, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs
) -> R:
    """Run a command that can be repeated in the running pump. If that has stopped, wait for the next."""
    while True:
        if not await is_running(settings.state):
            logger.warning("pump has stopped: waiting for it to start again")
            while not await is_running(settings.state):
                await asyncio.sleep(POLL)
        try:
            return await run_command(settings, function, *args, **arguments)
        except PumpError:
            await asyncio.sleep(POLL)
            if await is_running(settings.state):  # so the error is the command's own
                raise
