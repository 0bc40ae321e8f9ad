"""`pump fetch`."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click
import uvloop
from pydantic import ValidationError

from pump.config.endpoint import hide_secrets, redact
from pump.config.flow import Flow
from pump.config.quantities import format_count
from pump.config.settings import Settings
from pump.errors import PumpError, SettingsError, explain, printable
from pump.service.fetch.runs import Show, fetch_alone, fetch_through
from pump.service.fetch.tally import Tally
from pump.service.fetch.urls import MAX_LIST, check_urls, place, read_list


@click.command()
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option(
    "--list",
    "lists",
    type=click.File("rb"),
    multiple=True,
    metavar="FILE",
    help="A URL on each line; - reads standard input.",
)
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where files land. Default: here.",
)
@click.option("--mirror", is_flag=True, help="Keep each URL's directories.")
@click.option(
    "--select", multiple=True, metavar="PATTERN", help="Only the GRIB fields that match, by the file's index."
)
@click.option("--index", metavar="TEMPLATE", help="The index's URL, if it is not {url}.idx or {stem}.index.")
@click.option("--unpack", is_flag=True, help="Unpack .gz, .bz2 and .xz files.")
@click.option(
    "--settings", "settings_file", metavar="FILE", help="Go through a flow of this file, running or not."
)
@click.option("--flow", metavar="NAME", help="Which flow, if the settings have several.")
def fetch(
    urls: tuple[str, ...],
    lists: tuple[BinaryIO, ...],
    to: Path | None,
    settings_file: str | None,
    flow: str | None,
    **placement: Any,
) -> None:
    """Download files now, with no settings file. Run it again to resume.

    A file gets its name only once it is whole. Exit 1, naming each, if any could not be had.
    """
    given = [(f"URL {number}", url.strip()) for number, url in enumerate(urls, start=1)]
    for each in lists:
        given += read_list(each.read(MAX_LIST + 1), getattr(each, "name", "<stdin>"))
    if not (urls or lists):
        raise click.UsageError("give a URL, or --list FILE")
    files = check_urls(given)
    if settings_file and (to or any(placement.values())):
        raise click.UsageError("with --settings the flow says where files land and how: give only URLs")
    if flow and not settings_file:
        raise click.UsageError("--flow needs --settings")

    gc.freeze()  # what has been imported need never be looked at again, not even at the exit
    if settings_file:
        settings = Settings.load(settings_file)
        name, tally = settings.find_flow(flow).name, Tally(files)
        with _display(tally) as show:
            finished = uvloop.run(_until_interrupted(fetch_through(settings, name, tally, show)))
    else:
        logging.getLogger("pump").addHandler(logging.NullHandler())  # each failure is named at the end
        own = _flow(Path(os.path.abspath(to or ".")), placement)
        tally = Tally(files := place(files, own))
        _make(own.root or "")
        with _display(tally) as show:
            finished = uvloop.run(_until_interrupted(fetch_alone(files, own, tally, show)))
    _report(tally, finished=finished, in_flow=bool(settings_file))


def _flow(directory: Path, placement: dict[str, Any]) -> Flow:
    try:
        # Finished files are not remembered, since the user may have deleted them.
        return Flow(name="fetch", directory=directory, remember=0, **placement)
    except ValidationError as error:
        mistakes = (f"--{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors())
        raise SettingsError("\n".join(mistakes)) from None


def _make(directory: str) -> None:
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"--to: {explain(error)}") from None


async def _until_interrupted(work: Coroutine[Any, Any, None]) -> bool:
    """Return whether the work came to its end."""
    task = asyncio.create_task(work, name="fetch")
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return not task.cancelled()


@contextlib.contextmanager
def _display(tally: Tally) -> Iterator[Show]:
    if not sys.stderr.isatty():
        yield lambda tally: None
        return
    from pump.cli.progress import bars  # rich takes a while to load

    with bars(tally) as show:
        yield show


def _report(tally: Tally, *, finished: bool, in_flow: bool) -> None:
    had = f", and {tally.had:,} there already" if tally.had else ""
    click.echo(f"{format_count(tally.fetched, 'file')} fetched{had}.")
    for file, cause in tally.failures.items():
        click.echo(printable(f"{redact(file.url)}: {hide_secrets(cause)}"), err=True)
    next_step = "see `pump retry list`" if in_flow else "run this again to resume"
    if not finished:
        raise PumpError(f"Interrupted: {next_step}.")
    if tally.failures:
        raise PumpError(f"{format_count(len(tally.failures), 'file')} failed: {next_step}.")
