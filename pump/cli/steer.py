"""`pump pause`, `pump resume` and `pump drain`."""

import asyncio
from collections.abc import Callable

import click

from pump.cli.common import flow_option, settings_argument
from pump.config.quantities import format_count
from pump.config.settings import Settings
from pump.errors import PumpError, printable
from pump.service.commands.steering import accept_mounts, begin_drain, set_paused
from pump.service.control import is_running, run_command
from pump.service.unfinished import unfinished


def _targeting(function: Callable[..., None]) -> Callable[..., None]:
    origin = click.option("--origin", metavar="URL", help="Only this server, such as https://example.org.")
    return settings_argument(
        click.argument("name", metavar="[FLOW|URL]", required=False)(flow_option(origin(function)))
    )


@click.command()
@_targeting
def pause(settings: Settings, name: str | None, flow: str | None, origin: str | None) -> None:
    """Pause a flow, an origin, or every flow. What is under way finishes, and the rest waits."""
    _steer(settings, name, flow, origin, paused=True)


@click.command()
@_targeting
def resume(settings: Settings, name: str | None, flow: str | None, origin: str | None) -> None:
    """Resume a flow, an origin, or all that is paused.

    If nothing is paused, accept that a mount which pump waits for has gone for good.
    """
    _steer(settings, name, flow, origin, paused=False)


def _steer(
    settings: Settings, name: str | None, flow: str | None, origin: str | None, *, paused: bool
) -> None:
    if name:
        if origin if "://" in name else flow:
            raise click.UsageError("name one flow and one origin at most")
        flow, origin = (flow, name) if "://" in name else (name, origin)
    changed = asyncio.run(run_command(settings, set_paused, flow=flow, origin=origin, paused=paused))
    for each in changed:
        click.echo(printable(f"{'Paused' if paused else 'Resumed'} {each}."))
    # Not with the end of a pause: a disk that was taken out for the pause may have been forgotten.
    gone = [] if paused or origin or changed else asyncio.run(run_command(settings, accept_mounts, flow=flow))
    for point in gone:
        click.echo(printable(f"Files go to {point} again, without the mount that was there."))
    if not (changed or gone):
        click.echo("That was paused already." if paused else "That was not paused.")


@click.command()
@settings_argument
@click.option("--no-wait", is_flag=True, help="Return at once, and leave pump to it.")
def drain(settings: Settings, no_wait: bool) -> None:
    """Have the running pump empty its queues, try each item, and exit.

    Exit 1 if items are left for a retry. To start a pump that does this, use `pump run --drain`.
    """
    asyncio.run(run_command(settings, begin_drain))
    if no_wait:
        click.echo("pump is draining.")
    elif left := asyncio.run(_left_at_the_end(settings)):
        raise PumpError(
            f"pump has stopped, with {format_count(left, 'item')} unfinished: see `pump retry list`"
        )
    else:
        click.echo("pump has stopped, with nothing unfinished.")


async def _left_at_the_end(settings: Settings) -> int:
    while await is_running(settings.state):
        await asyncio.sleep(0.1)
    return await unfinished(settings)
