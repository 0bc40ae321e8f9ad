"""`pump why` and `pump replay`."""

import asyncio

import click

from pump.cli.common import flow_option, json_option, print_json, settings_argument
from pump.config.endpoint import hide_secrets
from pump.config.quantities import format_count
from pump.config.settings import Settings
from pump.errors import PumpError, printable
from pump.monitor.file_history import MOST_FILES, FileHistory
from pump.monitor.history import DAMAGED
from pump.monitor.log import timestamp
from pump.monitor.names import readable
from pump.processes.last_line import with_last_line
from pump.service.commands.history import in_order, replay_files, search_files
from pump.service.control import run_command


@click.command()
@settings_argument
@click.argument("text")
@flow_option
@click.option(
    "--limit", type=click.IntRange(1, MOST_FILES), default=20, show_default=True, help="At most this many."
)
@json_option
def why(settings: Settings, text: str, flow: str | None, limit: int, as_json: bool) -> None:
    """Tell what became of the files that have TEXT in their URL or local path. Exit 1 if none is known."""
    flow = flow and settings.find_flow(flow).name
    found = asyncio.run(run_command(settings, search_files, text=_sendable(text), flow=flow, limit=limit))
    stories = in_order(found.stories)
    if as_json:
        print_json(stories)
    elif stories:
        click.echo("\n\n".join("\n".join(map(printable, _lines(story))) for story in stories))
    if found.total > limit:
        total = f"{'' if found.complete else 'at least '}{found.total:,}"
        advice = "the dead and waiting first, then the latest. Narrow the text, or raise --limit"
        click.echo(f"\nThese are {limit} of {total}: {advice}.", err=True)
    if not stories and text in settings.in_order:
        raise PumpError(f'No file matches "{text}". For that task or set, see `pump runs`.')
    if all(story.url == DAMAGED for story in stories):
        raise PumpError(
            f'Nothing in the history matches "{hide_secrets(text)}". '
            "Either no such announcement reached pump, or it has been forgotten.\n"
            "`pump status` shows whether the flow is connected or has a backlog, "
            "and `pump tap --topic '#'` shows what the broker carries."
        )


def _lines(story: FileHistory) -> list[str]:
    item = f", item {story.item}" if story.item else ""
    return [
        f"{readable(story.url)}: {story.outcome} ({f'flow {story.flow}' if story.flow else 'pump'}{item})",
        *([f"  {story.reason}"] if story.outcome == "waiting" else []),
        *([f"  local path {story.path}"] if story.path else []),
        *(
            f"  {timestamp(e.time)}  {e.kind.replace('_', ' '):10}  {with_last_line(e.text, e.last_line)}"
            for e in story.events
        ),
    ]


def _sendable(text: str) -> str:
    """A name that is not UTF-8, as the history spells it."""
    return text.encode(errors="backslashreplace").decode()


@click.command()
@settings_argument
@click.argument("text")
@flow_option
@click.option("--all", "several", is_flag=True, help="Go ahead even if several files match.")
def replay(settings: Settings, text: str, flow: str | None, several: bool) -> None:
    """Take a delivered file through its hooks, tasks and outputs again.

    TEXT is part of its URL or local path. It is downloaded only if it is gone. A stopped pump does the work
    when it next runs.
    """
    flow = flow and settings.find_flow(flow).name
    files = asyncio.run(run_command(settings, replay_files, text=_sendable(text), flow=flow, several=several))
    for file in files:
        click.echo(printable(file))
    click.echo(f"{format_count(len(files), 'file')} queued for replay.")
