"""`pump runs`."""

import asyncio
import time

import click

from pump.cli.common import json_option, print_json, print_table, settings_argument
from pump.cli.tasks import key_argument
from pump.config.keys import checked_date
from pump.config.quantities import format_count, format_duration
from pump.config.settings import Settings
from pump.config.triggers import Key, describe
from pump.processes.last_line import with_last_line
from pump.service.commands.runs import list_runs
from pump.service.control import run_command
from pump.workflow.overview import StepView


@click.command()
@settings_argument
@key_argument
@click.option(
    "--days",
    type=click.IntRange(1, 1000),
    default=1,
    show_default=True,
    help="Show this many of the latest dates.",
)
@click.option("--graph", is_flag=True, help="Print what follows what, in Graphviz's language.")
@json_option
def runs(settings: Settings, key: Key, days: int, graph: bool, as_json: bool) -> None:
    """Show every set and task for a key, or for the latest date: its state, and what it waits for."""
    if graph:
        return click.echo(_graph(settings))
    found = asyncio.run(run_command(settings, list_runs, key=checked_date(settings, key), days=days))
    if as_json:
        return print_json(found.steps)
    if not found.steps:
        return click.echo("There is no set or task.")
    rows = (
        (
            s.name,
            describe(s.key) or "-",
            s.state + ", LATE" * s.late,
            _when(s.time),
            _due(s),
            with_last_line(s.detail, s.last_line),
        )
        for s in found.steps
    )
    print_table(("name", "key", "state", "since", "deadline", "detail"), rows)
    if "date" not in key and len(found.dates) > days:
        click.echo(
            f"Not shown: {format_count(len(found.dates) - days, 'earlier date')}. Give date=... or --days."
        )
    return None


def _when(moment: float | None) -> str:
    if moment is None:
        return "-"
    ahead = moment - time.time()
    return f"in {format_duration(ahead)}" if ahead > 0 else f"{format_duration(-ahead)} ago"


def _due(step: StepView) -> str:
    return _when(None if step.state in ("done", "skipped") else step.deadline)


def _graph(settings: Settings) -> str:
    lines = [f'"{name}" [shape={"folder" if name in settings.sets else "box"}]' for name in settings.in_order]
    for task in settings.task:
        for source, outcome in task.inputs:
            label = outcome.replace("\\", "\\\\").replace('"', '\\"')
            style = "" if (source, outcome) in task.all_of else ", style=dashed"
            lines.append(f'"{source}" -> "{task.name}" [label="{label}"{style}]')
    return "\n".join(["digraph pump {", *(f"  {line};" for line in lines), "}"])
