"""`pump demo`."""

import asyncio
import contextlib
import itertools
import os
import signal
import tempfile
import time
from importlib import resources
from pathlib import Path

import click
import uvloop
from rich.console import Console
from rich.syntax import Syntax

from pump import Kind, MemoryBroker, Pump, PumpError, Settings
from pump.background import at_most, running
from pump.demo import ocean
from pump.demo.display import Display
from pump.demo.service import WeatherService
from pump.monitor.audit import Operator
from pump.service.console import tokens

PATIENCE = 25.0


@click.command()
@click.option("--watch", is_flag=True, help="Keep it running behind the web console, until Ctrl-C.")
@click.option(
    "--port", type=click.IntRange(1, 65_535), default=8642, show_default=True, help="The page's port."
)
def demo(watch: bool, port: int) -> None:
    """Run the whole main job, with no server and no network."""
    os.environ["no_proxy"] = "127.0.0.1"  # its origin is in this process, where no proxy can reach it
    console = Console(highlight=False)
    text = _settings("settings")
    console.print("A made-up weather service announces files, and pump runs with these settings:\n")
    console.print(Syntax(text, "toml", background_color="default", padding=(0, 4)))
    with tempfile.TemporaryDirectory(prefix="pump-demo-") as directory:
        file = Path(directory, "settings.toml")
        file.write_text(
            f'monitor = "127.0.0.1:{port}"\n{text}{_settings("watch")}' if watch else text, "utf-8"
        )
        display = Display(console)
        uvloop.run(_show(Settings.load(file), display, console))
    console.print("", display.summary(len(MemoryBroker.named("subscribers").messages)))
    if not watch and (not display.done or display.counts[Kind.DEAD] or display.counts[Kind.JOB_DEAD]):
        raise PumpError("the demo did not finish")


def _settings(name: str) -> str:
    return resources.files("pump.demo").joinpath(f"{name}.toml").read_text("utf-8")


async def _show(settings: Settings, display: Display, console: Console) -> None:
    service, pump = WeatherService(), Pump(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, pump.stop)
    with pump.events.listening(display), display.progress:
        async with contextlib.AsyncExitStack() as stack:
            url = await stack.enter_async_context(service.serving())
            await stack.enter_async_context(running(_feed(service, pump, display), "the demo's feed"))
            if settings.monitor and settings.file:
                _invite(settings, console)
                await stack.enter_async_context(
                    running(ocean.announce(url, settings.file.parent), "the ocean feed")
                )
            await pump.run()


def _invite(settings: Settings, console: Console) -> None:
    settings.state.mkdir(mode=0o700, parents=True)
    token = tokens.issue(
        settings.state, tokens.ConsoleLogin(Operator.of_this_process().user, time.time() + 86_400)
    )
    console.print("This link logs you in to the console, which has dead files to retry and a task to rerun:")
    console.print(f"http://{settings.monitor}/#login={token}", soft_wrap=True, markup=False)
    console.print(f"Try also: pump top {settings.file}\n")


async def _feed(service: WeatherService, pump: Pump, display: Display) -> None:
    monitor = pump.settings.monitor
    for run in itertools.count(1) if monitor else [1]:
        announcements = service.cycle(run)
        display.expect(len(announcements))
        await service.announce(announcements, seconds=20 if monitor else 2)
    async with at_most(PATIENCE):
        while not display.done:
            await asyncio.sleep(0.05)
    pump.stop()
