"""`pump task` and `pump checklist`."""

import asyncio
import logging
import os
import signal
import socket
import time

import click

from pump.cli.common import count, json_option, parse_pairs, print_json, print_table, settings_argument
from pump.config.endpoint import hide_secrets
from pump.config.settings import Settings
from pump.config.tasks import FILE_FIELDS, Task
from pump.config.triggers import Key
from pump.config.types import format_duration
from pump.config.workflow import base_path_of
from pump.errors import PumpError, SettingsError, printable
from pump.journal.workflow.job_admin import JobView
from pump.service.commands.workflow import (
    chain_jobs,
    clear_checklist,
    latest_jobs,
    read_checklist,
    start_task,
)
from pump.service.control import run_command
from pump.service.manual_jobs import ManualWorkerHost, wait_for_chain
from pump.workflow.workers import channel
from pump.workflow.workers.manual import complete_key

key_argument = click.argument(
    "key",
    metavar="[FIELD=VALUE]...",
    nargs=-1,
    callback=lambda _context, _parameter, words: parse_pairs(words),
)


@click.group()
def task() -> None:
    """Run a task by hand and see its jobs, whether pump is running or not."""


@task.command()
@settings_argument
@click.argument("name")
@key_argument
@click.option(
    "--file", type=click.Path(exists=True, dir_okay=False), help="Run on this file, and do not scan."
)
@click.option("--alone", is_flag=True, help="Do not start the tasks that follow it.")
@click.option("--again", is_flag=True, help="Also take the files that the task is done with.")
@json_option
def run(
    settings: Settings, name: str, key: Key, file: str | None, alone: bool, again: bool, as_json: bool
) -> None:
    """Run a task and what follows it, and wait for the end. Exit 1 if a job fails."""
    chosen = settings.find_task(name)
    fields = settings.keys(settings.flow)[name]
    key = complete_key(chosen, fields, key)
    _require_what_it_needs(settings, chosen, [field for field in fields if field not in key], file)
    _log_to_stderr()

    async def start_and_wait() -> list[JobView]:
        files = [os.path.abspath(file)] if file else []
        root = await run_command(
            settings, start_task, name=name, key=key, files=files, alone=alone, again=again
        )
        await wait_for_chain(settings, root)
        return await run_command(settings, chain_jobs, root=root)

    try:
        jobs = asyncio.run(start_and_wait())
    except KeyboardInterrupt:
        raise PumpError(
            "\nThe unfinished jobs stay in the journal for pump to run: see `pump retry`"
        ) from None
    _show(jobs, as_json=as_json, output=True)
    if failed := sum(job.state in ("dead", "dropped") for job in jobs):
        raise PumpError(f"{count(failed, 'job')} failed: see `pump retry list`")


def _log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def _require_what_it_needs(settings: Settings, task: Task, lacking: list[str], file: str | None) -> None:
    if lacking := [field for field in lacking if field not in task.groups]:
        raise SettingsError(f'task "{task.name}" needs {" ".join(f"{field}=..." for field in lacking)}')
    uses_a_file = any(template.fields.intersection(FILE_FIELDS) for template in task.templates())
    if not file and (not base_path_of(task, settings.flow) if task.match else uses_a_file):
        raise SettingsError(f'task "{task.name}" needs a file: give --file, or set match and base_path')


@task.command()
@settings_argument
@click.argument("name", required=False)
@click.option(
    "--limit", type=click.IntRange(1, 100_000), default=20, show_default=True, help="Show this many."
)
@click.option("--output", is_flag=True, help="Also show what each has printed.")
@json_option
def jobs(settings: Settings, name: str | None, limit: int, output: bool, as_json: bool) -> None:
    """List the latest jobs, of one task or of all."""
    found = asyncio.run(
        run_command(settings, latest_jobs, task=name and settings.find_task(name).name, limit=limit)
    )
    _show(found[::-1], as_json=as_json, output=output)


def _show(jobs: list[JobView], *, as_json: bool, output: bool) -> None:
    if as_json:
        return print_json(jobs)
    if not jobs:
        return click.echo("No jobs.")
    for job in jobs if output else ():
        for line in job.output.splitlines():
            click.echo(f"{job.task} {job.id}: {printable(line.expandtabs())}")
    rows = (
        (
            j.id,
            j.task,
            j.state,
            j.outcome or "-",
            f"{format_duration(time.time() - j.changed)} ago",
            j.subject,
            j.error,
        )
        for j in jobs
    )
    return print_table(("id", "task", "state", "outcome", "changed", "for", "error"), rows)


@task.command(hidden=True)
@settings_argument
def attend(settings: Settings) -> None:
    """Look after the worker that has started this process."""
    if channel.VARIABLE not in os.environ:
        raise click.UsageError("only a worker starts this")
    connection = socket.socket(fileno=int(os.environ.pop(channel.VARIABLE)))
    _log_to_stderr()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker's crash is still to be recorded
    root = asyncio.run(ManualWorkerHost(settings).attend(connection))
    signal.signal(signal.SIGINT, on_interrupt)
    if root:
        asyncio.run(wait_for_chain(settings, root))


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
