"""`pump retry`."""

import asyncio
import functools
import time
from collections.abc import Callable
from typing import Any, Literal

import click
import msgspec

from pump.cli.common import flow_option, json_option, print_json, print_table, settings_argument
from pump.config.quantities import format_count, format_duration
from pump.config.settings import Settings
from pump.journal.items.admin import ListedItem, Selection
from pump.monitor.names import readable
from pump.processes.last_line import with_last_line
from pump.service.commands.retries import (
    count_items,
    drop_items,
    list_items,
    move_items,
    move_jobs,
    revive_items,
)
from pump.service.control import run_command


def _selecting(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the settings, and a `selection` made of the options that narrow it."""

    @settings_argument
    @click.argument("ids", metavar="[ID]...", type=click.IntRange(1, 2**63 - 1), nargs=-1)
    @flow_option
    @click.option("--task", metavar="NAME", help="Only the jobs of this task that have no item.")
    @click.option("--dead", "state", flag_value="dead", default=None, help="Only dead items.")
    @click.option("--waiting", "state", flag_value="waiting", default=None, help="Only unfinished items.")
    @click.option("--running", "state", flag_value="running", default=None, help="Only items under way.")
    @click.option("--origin", metavar="URL", default="", help="Only items that wait at this server.")
    @click.option("--name", metavar="TEXT", default="", help="Only items with this text in their URL.")
    @click.option("--error", metavar="TEXT", default="", help="Only items with this text in their error.")
    @click.option(
        "--match", metavar="TEXT", default="", help="Only items with this text in their URL or error."
    )
    @functools.wraps(function)
    def selecting(
        ids: tuple[int, ...],
        flow: str | None,
        task: str | None,
        state: Literal["waiting", "running", "dead"] | None,
        match: str,
        origin: str,
        name: str,
        error: str,
        **rest: Any,
    ) -> None:
        selection = Selection(
            flow=flow, task=task, state=state, ids=ids, text=match, name=name, error=error, origin=origin
        )
        function(selection=selection, **rest)

    return selecting


@click.group()
def retry() -> None:
    """See and steer the waiting and dead items and jobs, whether pump is running or not."""


@retry.command("list")
@_selecting
@click.option(
    "--limit", type=click.IntRange(1), default=10_000, show_default=True, help="Show at most this many."
)
@json_option
def list_(settings: Settings, selection: Selection, limit: int, as_json: bool) -> None:
    """List them, oldest first."""
    items = asyncio.run(run_command(settings, list_items, selection=selection, limit=limit + 1))
    if as_json:
        print_json(items[:limit])
    elif items:
        rows = (
            (i.id, i.flow or "-", i.state, i.step, i.attempts, _next_try(i), readable(i.url), _trouble(i))
            for i in items[:limit]
        )
        print_table(("id", "flow", "state", "step", "attempts", "next try", "url or key", "error"), rows)
    else:
        click.echo("No waiting or dead items.")
    if len(items) > limit:
        total, _ = asyncio.run(run_command(settings, count_items, selection=selection))
        click.echo(f"There are more than these {limit:,}, {total:,} in all: raise --limit.", err=True)


def _trouble(item: ListedItem) -> str:
    error = with_last_line(item.error, item.last_line)
    return f"{error} ({item.reason})" if error and item.reason else error or item.reason


def _next_try(item: ListedItem) -> str:
    if item.next_try is None:
        return "-" if item.state == "dead" else "under way"
    return f"in {format_duration(wait)}" if (wait := item.next_try - time.time()) > 0 else "due"


@retry.command()
@_selecting
def now(settings: Settings, selection: Selection) -> None:
    """Try them again at once, dead ones too."""
    revived = asyncio.run(run_command(settings, revive_items, selection=selection))
    click.echo(f"{format_count(revived, _noun(selection))} made due.")


def _noun(selection: Selection) -> str:
    return "job" if selection.task else "item"


@retry.command()
@_selecting
@click.option("--all", "everything", is_flag=True, help="Waiting items too.")
@click.option("--dry-run", is_flag=True, help="Only say how many.")
def drop(settings: Settings, selection: Selection, everything: bool, dry_run: bool) -> None:
    """Forget them for good: the dead ones, unless ids, --waiting or --all say otherwise."""
    if not (everything or selection.ids or selection.state):
        selection = msgspec.structs.replace(selection, state="dead")
    noun = f"{selection.state or ''} {_noun(selection)}".lstrip()
    if dry_run:
        total, _ = asyncio.run(run_command(settings, count_items, selection=selection))
        click.echo(f"{format_count(total, noun)} would be dropped.")
    else:
        dropped = asyncio.run(run_command(settings, drop_items, selection=selection))
        click.echo(f"{format_count(dropped, noun)} dropped.")


@retry.command()
@settings_argument
@click.option("--flow", metavar="NAME", help="The flow whose items are to move.")
@click.option("--task", metavar="NAME", help="The task whose jobs are to move.")
@click.option("--to", metavar="NAME", required=True, help="The flow or task that takes them.")
def move(settings: Settings, flow: str | None, task: str | None, to: str) -> None:
    """Hand what a renamed or removed flow or task has left to one that is in the settings."""
    if flow and not task:
        moved = format_count(asyncio.run(run_command(settings, move_items, flow=flow, to=to)), "item")
    elif task and not flow:
        moved = format_count(asyncio.run(run_command(settings, move_jobs, task=task, to=to)), "job")
    else:
        raise click.UsageError("give either --flow or --task")
    click.echo(f"{moved} moved.")
