"""`pump run`."""

import asyncio
import gc
import os
import signal
import threading

import click
import uvloop

from pump.cli import logs
from pump.cli.common import count, settings_argument
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.service.pump import Pump

STOP_LIMIT = 9.0  # within the 10 s that container engines wait


@click.command()
@settings_argument
@click.option("-v", "--verbose", is_flag=True, help="Also log each verdict and each step.")
def run(settings: Settings, verbose: bool) -> None:
    """Run every flow and task, until SIGTERM or Ctrl-C."""
    logs.configure(verbose)
    pump = Pump(settings)
    uvloop.run(_serve(pump))
    if pump.left:
        raise PumpError(f"{count(pump.left, 'item')} could not be finished: see `pump retry list`")


async def _serve(pump: Pump) -> None:
    def stop() -> None:
        pump.stop()
        # A thread that is stuck in a hook or on a disk must not keep the process. The journal has all.
        last_resort = threading.Timer(STOP_LIMIT, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    gc.freeze()  # what has been imported need never be looked at again
    gc.set_threshold(20_000)
    await pump.run()
