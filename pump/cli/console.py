"""`pump console` and `pump audit`."""

import asyncio
import time

import click

from pump.cli.common import json_option, print_json, print_table, settings_argument
from pump.config.quantities import format_duration, parse_duration
from pump.config.settings import Settings
from pump.errors import PumpError, SettingsError
from pump.monitor.audit import Operator
from pump.monitor.log import timestamp
from pump.service.commands.console import console_url, read_audit
from pump.service.console import tokens
from pump.service.control import is_running, run_command

LONGEST_LOGIN = 30 * 86_400


def _lifetime(text: str) -> float:
    if not 0 < (seconds := parse_duration(text)) <= LONGEST_LOGIN:
        raise ValueError(f"a login lasts up to {format_duration(LONGEST_LOGIN)}")
    return seconds


@click.command()
@settings_argument
@click.option(
    "--for", "lifetime", type=_lifetime, default="8h", metavar="TIME", help="How long. Default: 8h."
)
@click.option("--token", "only_token", is_flag=True, help="Print only the token, for the JSON API.")
@click.option("--revoke", is_flag=True, help="End every login instead.")
def console(settings: Settings, lifetime: float, only_token: bool, revoke: bool) -> None:
    """Print a link that logs you in to the web console. Whoever has the link can act in your name."""
    if not settings.monitor:
        raise SettingsError(
            'there is no console: add monitor = "127.0.0.1:8642" to the settings, and restart'
        )
    if revoke:
        tokens.revoke(settings.state)
        click.echo("Every login has ended.")
        return
    if not asyncio.run(is_running(settings.state)):
        raise PumpError(f"no pump is running on the state directory {settings.state}")
    user = Operator.of_this_process().user
    token = tokens.issue(settings.state, tokens.ConsoleLogin(user, time.time() + lifetime))
    click.echo(token if only_token else f"{asyncio.run(run_command(settings, console_url))}#login={token}")
    click.echo(f"It logs you in as {user} for {format_duration(lifetime)}. Keep it to yourself.", err=True)


@click.command()
@settings_argument
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=50, show_default=True, help="At most this many."
)
@json_option
def audit(settings: Settings, limit: int, as_json: bool) -> None:
    """Show who has done what, from the command line or the console, newest first."""
    page = asyncio.run(run_command(settings, read_audit, limit=limit, offset=0))
    if as_json:
        print_json(page.entries)
    elif page.entries:
        rows = (
            (
                timestamp(e.written / 1e9),
                e.user,
                e.via,
                e.action,
                e.arguments,
                "failed: " * e.failed + e.result,
            )
            for e in page.entries
        )
        print_table(("time", "user", "from", "action", "on", "result"), rows)
    else:
        click.echo("No operator has done anything yet.")
    if page.total > limit:
        click.echo(f"These are {limit:,} of {page.total:,}: raise --limit.", err=True)
