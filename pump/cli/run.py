"""`pump run`."""

import asyncio
import contextlib
import gc
import os
import signal
import threading

import click
import uvloop

from pump.background import running, wait_for
from pump.cli import logs
from pump.cli.common import count, settings_argument
from pump.cli.steer import unfinished
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.service.pump import Pump

STOP_LIMIT = 9.0  # within the 10 s that container engines wait


@click.command()
@settings_argument
@click.option("--drain", is_flag=True, help="Exit once the sources are empty and each item has been tried.")
@click.option("-v", "--verbose", is_flag=True, help="Also log each verdict and each step.")
def run(settings: Settings, drain: bool, verbose: bool) -> None:
    """Run every flow and task, until SIGTERM or Ctrl-C. SIGHUP reloads the settings."""
    pump = Pump(settings)
    with logs.writing(settings, pump.events, verbose=verbose) as log:
        uvloop.run(_serve(pump, log, drain))
    if left := asyncio.run(unfinished(settings)) if drain else pump.left:
        raise PumpError(f"{count(left, 'item')} could not be finished: see `pump retry list`")


async def _serve(pump: Pump, log: logs.Log, drain: bool) -> None:
    def stop() -> None:
        pump.stop()
        # A thread that is stuck in a hook or on a disk must not keep the process. The journal has all.
        last_resort = threading.Timer(STOP_LIMIT, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()

    async def obey() -> None:
        if drain:
            with contextlib.suppress(PumpError):  # it has ended already
                await pump.drain()
        while await wait_for(hung_up, None):
            with contextlib.suppress(PumpError):  # it has been logged as an alarm
                await pump.reload()
                log.follow(pump.settings)

    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    gc.freeze()  # what has been imported need never be looked at again
    gc.set_threshold(20_000)
    async with running(obey(), "signals"):  # it first runs when the pump has begun to start
        await pump.run()
