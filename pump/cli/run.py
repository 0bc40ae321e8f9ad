"""`pump run`."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable

import click
import uvloop

from pump.background import running, wait_for
from pump.cli import logs
from pump.cli.common import file_argument
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.events import Events
from pump.service import heartbeat
from pump.service.checks.preflight import load, preflight
from pump.service.pump import Instance, Pump
from pump.service.supervisor import DRAIN, ITEMS_LEFT, RELOAD, Supervisor
from pump.service.unfinished import unfinished

STOP_LIMIT = 9.0  # within the 10 s that container engines wait
# Not the hard limit, up to 2**30: tasks inherit it, and some programs close every possible descriptor.
OPEN_FILES = 65_536


@click.command()
@file_argument
@click.option("--drain", is_flag=True, help="Exit once the sources are empty and each item has been tried.")
@click.option("-v", "--verbose", is_flag=True, help="Also log each verdict and each step.")
@click.option("--instance", type=click.IntRange(0), default=0, hidden=True)
@click.option("--heartbeat", "pipe", type=click.IntRange(0), hidden=True)
def run(file: str, drain: bool, verbose: bool, instance: int, pipe: int | None) -> None:
    """Run every flow and task, until SIGTERM or Ctrl-C. SIGHUP reloads the settings."""
    settings = load(file)
    _raise_open_files_limit()
    left = 0
    if settings.instances > 1 and not instance:
        preflight(settings, programs=False)
        with logs.writing(settings, Events(), verbose=verbose) as log:
            if uvloop.run(_supervise(settings, log, drain, verbose)):
                raise PumpError("some items or jobs could not be finished: see `pump retry list`")
    else:
        pump = Instance(settings, instance)
        with logs.writing(settings, pump.events, verbose=verbose, instance=instance) as log:
            uvloop.run(_serve(pump, log, drain, pipe))
        left = pump.left
    if instance:
        sys.exit(ITEMS_LEFT if left else 0)
    if left := asyncio.run(unfinished(settings)) if drain else left:
        raise PumpError(f"items or jobs that could not be finished: {left:,}; see `pump retry list`")


def _raise_open_files_limit() -> None:
    """Raise the soft limit, since the usual 1,024 is too few for a hundred origins."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


async def _supervise(settings: Settings, log: logs.Log, drain: bool, verbose: bool) -> bool:
    """Return whether items of a `max_messages` are left."""

    async def reload_when_asked() -> None:
        while await wait_for(asked, None):
            await supervisor.reload()
            log.follow(supervisor.group.settings)

    command = [sys.executable, "-P", "-m", "pump", "run", str(settings.file), *["-v"] * verbose]
    supervisor, asked = Supervisor(settings, command, log.copy, drain=drain), asyncio.Event()
    _on_signals(supervisor.stop, asked.set)
    async with running(reload_when_asked(), "signals"):
        await supervisor.run()
    return supervisor.items_left


async def _serve(pump: Pump, log: logs.Log, drain: bool, pipe: int | None) -> None:
    """Run one pump. Under a supervisor, `pipe` is the descriptor for its heartbeats."""

    def stop() -> None:
        pump.stop()
        _exit_soon()

    async def obey() -> None:
        while True:
            order = await orders.get()
            with contextlib.suppress(PumpError):  # it has ended already, or this has been logged as an alarm
                await (pump.drain(even_if_paused=True, wait=False) if order == DRAIN else pump.reload())
                log.follow(pump.settings)

    def listen() -> None:
        """On a thread, so that even a pump whose loop is blocked ends with its supervisor."""
        with contextlib.suppress(RuntimeError), open(0, "rb", buffering=0, closefd=False) as supervisor:
            with contextlib.suppress(ConnectionResetError):  # it ended with some of the log unread
                for order in supervisor:
                    loop.call_soon_threadsafe(orders.put_nowait, order)
            loop.call_soon_threadsafe(pump.stop)
        _exit_soon()

    loop, orders = asyncio.get_running_loop(), asyncio.Queue[bytes]()
    if drain:
        orders.put_nowait(DRAIN)
    if pipe is not None:
        threading.Thread(target=listen, name="pump orders", daemon=True).start()
    _on_signals(stop, lambda: orders.put_nowait(RELOAD))
    gc.freeze()  # what has been imported need never be looked at again
    beating = contextlib.nullcontext() if pipe is None else running(heartbeat.send(pipe), "heartbeat")
    async with beating, running(obey(), "signals"):  # `obey` first runs when the pump has begun to start
        await pump.run()


def _on_signals(stop: Callable[[], None], reload: Callable[[], None]) -> None:
    for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload)):
        asyncio.get_running_loop().add_signal_handler(number, handler)


def _exit_soon() -> None:
    """A thread that is stuck in a hook or on a disk must not keep the process. The journal has all."""
    last_resort = threading.Timer(STOP_LIMIT, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
