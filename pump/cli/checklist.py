"""`pump checklist`."""

import asyncio

import click

from pump.cli.common import json_option, print_json, print_table, settings_argument
from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.service.commands.workflow import (
    clear_checklist,
    read_checklist,
)
from pump.service.control import run_command


@click.command()
@settings_argument
@click.option("--clear", is_flag=True, help="Empty it, after showing what it held.")
@json_option
def checklist(settings: Settings, clear: bool, as_json: bool) -> None:
    """Show what the workers have reported."""
    held = asyncio.run(run_command(settings, clear_checklist if clear else read_checklist))
    if as_json:
        return print_json(held)
    rows = [
        (name, entry, hide_secrets(str(value)))
        for name, section in held.items()
        for entry, value in (section.items() if isinstance(section, dict) and section else [("-", section)])
    ]
    if rows:
        print_table(("key", "entry", "value"), rows)
    if clear or not rows:
        click.echo(f"The checklist is {'now ' if rows else ''}empty.")
    return None
