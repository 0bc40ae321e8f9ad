"""`pump sets`."""

import asyncio
import time

import click

from pump.cli.common import json_option, print_json, print_table, settings_argument
from pump.cli.tasks import key_argument
from pump.config.keys import checked, checked_date
from pump.config.quantities import format_duration
from pump.config.settings import Settings
from pump.config.triggers import Key, comparable, describe
from pump.errors import SettingsError
from pump.journal.workflow.sets import SetView
from pump.service.commands.workflow import backfill_set, list_sets
from pump.service.control import is_running, run_command

_NAMES_SHOWN = 6


@click.command()
@settings_argument
@key_argument
@click.option("--set", "name", metavar="NAME", help="Only this set.")
@click.option("--backfill", is_flag=True, help="Count what is here of this key, and fetch the rest at once.")
@click.option(
    "--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, help="Show this many."
)
@json_option
def sets(settings: Settings, key: Key, name: str | None, backfill: bool, limit: int, as_json: bool) -> None:
    """Show the open and the latest sets, and what they lack. With a key, list each missing member."""
    if backfill:
        return asyncio.run(_backfill(settings, name, key))
    name = name and settings.find_set(name).name
    views = asyncio.run(run_command(settings, list_sets, limit=10_000 if key else limit, name=name))
    wanted = comparable(checked_date(settings, key)).items()
    views = [view for view in views if wanted <= comparable(view.key).items()][:limit]
    if as_json:
        return print_json(views)
    if not views:
        return click.echo("No set has this key." if key else "No set has been opened yet.")
    rows = (
        (v.name, describe(v.key), v.state, f"{v.have}/{v.required}", _expires(v), _missing(v)) for v in views
    )
    print_table(("set", "key", "state", "members", "expires", "missing"), rows)
    for view in (view for view in views if view.error):
        click.echo(
            f'A key of set "{view.name}" is unknown: {view.error}. Its next member or a backfill mends it.'
        )
    if key and (lacking := [(v.name, describe(v.key), m, v.members[m]) for v in views for m in v.missing]):
        click.echo()
        print_table(("set", "key", "member", "state"), lacking)
    return None


def _expires(view: SetView) -> str:
    return "-" if view.deadline is None else f"in {format_duration(max(view.deadline - time.time(), 0))}"


def _missing(view: SetView) -> str:
    more = len(view.missing) - _NAMES_SHOWN
    return " ".join(view.missing[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


async def _backfill(settings: Settings, name: str | None, key: Key) -> None:
    spec = settings.find_set(name)
    if key.keys() != set(spec.key):
        raise SettingsError(
            f'the key of set "{spec.name}" is {" ".join(f"{field}=..." for field in spec.key)}'
        )
    key = checked(settings, spec.name, spec.key, key)
    if not await run_command(settings, backfill_set, name=spec.name, key=key):
        click.echo(f"{spec.name} {describe(key)} is complete already.")
        return
    what = (
        "counted or fetched"
        if spec.fetch_missing
        else "counted if they are here (the set has no fetch_missing)"
    )
    when = "now" if await is_running(settings.state) else "when pump starts"
    click.echo(f"The members of {spec.name} {describe(key)} are {what} {when}.")
