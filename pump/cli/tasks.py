"""`pump task`."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Awaitable

import click

from pump.cli import job_log
from pump.cli.common import json_option, parse_pairs, print_json, print_table, settings_argument
from pump.config.quantities import format_count, format_duration
from pump.config.settings import Settings
from pump.config.tasks import FILE_FIELDS, Task
from pump.config.triggers import Key, describe
from pump.config.workflow import base_path_of
from pump.errors import PumpError, SettingsError, printable
from pump.journal.workflow.job_admin import JobView
from pump.processes.last_line import with_last_line
from pump.service.commands.runs import (
    cancel_task,
    list_runs,
    pause_tasks,
    paused_tasks,
    rerun_task,
    skip_task,
)
from pump.service.commands.workflow import (
    chain_jobs,
    latest_jobs,
    start_task,
)
from pump.service.control import is_running, run_command
from pump.service.stand_in.manual_jobs import ManualWorkerHost, wait_for_chain
from pump.workflow.steering import Target
from pump.workflow.workers import channel
from pump.workflow.workers.manual import complete_key


def _parse_key(words: tuple[str, ...]) -> Key:
    for field, times in Counter(word.partition("=")[0] for word in words).items():
        if times > 1:
            raise click.BadParameter(
                f"{printable(field)} is given {times} times: for several days, use backfill"
            )
    return parse_pairs(words)


key_argument = click.argument(
    "key",
    metavar="[FIELD=VALUE]...",
    nargs=-1,
    callback=lambda _context, _parameter, words: _parse_key(words),
)
no_wait_option = click.option("--no-wait", is_flag=True, help="Return at once, and leave the jobs to pump.")


@click.group()
def task() -> None:
    """Run, steer and see the jobs of tasks, whether pump is running or not."""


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
    for field in key.keys() & chosen.for_each.keys() - set(fields):
        raise SettingsError(f'"{field}" is no key field: to redo one of its values, use `pump task rerun`')
    key = complete_key(chosen, fields, Target(settings, name, key).key)
    free = chosen.for_each if chosen.separate else ()
    _require_what_it_needs(settings, chosen, [field for field in fields if field not in (*key, *free)], file)
    files = [os.path.abspath(file)] if file else []
    started = run_command(settings, start_task, name=name, key=key, files=files, alone=alone, again=again)
    jobs = _see_through(settings, started)
    _show(jobs, as_json=as_json, output=True)
    _require_success(jobs)
    if not alone:
        _tell_what_did_not_follow(settings, name, key, {job.task for job in jobs})


def _tell_what_did_not_follow(settings: Settings, name: str, key: Key, ran: set[str]) -> None:
    next_up = {task.name for task in settings.task if any(source in ran for source, _ in task.inputs)} - ran
    for step in asyncio.run(run_command(settings, list_runs, key=key)).steps if next_up else ():
        if step.name in next_up and step.state in ("waiting", "done", "failed"):
            why = f"it is waiting {step.detail}"
            if step.state != "waiting":
                why = f"it has run for this key. `pump task rerun` of {name} runs it again too"
            click.echo(printable(f"{step.name} {describe(step.key)} was not started: {why}."), err=True)


@task.command()
@settings_argument
@click.argument("name")
@key_argument
@no_wait_option
@json_option
def rerun(settings: Settings, name: str, key: Key, no_wait: bool, as_json: bool) -> None:
    """Run a task again and all that follows it, through joins. For a set, all that follows it."""
    target = Target(settings, name, key)
    target.require_whole_key()
    if isinstance(target.spec, Task):
        _require_what_it_needs(settings, target.spec, [], None)
    started = run_command(settings, rerun_task, name=name, key=key)
    jobs = _see_through(settings, started, wait=not no_wait)
    _show(jobs, as_json=as_json, output=True)
    _require_success(jobs)


@task.command()
@settings_argument
@click.argument("name")
@key_argument
@click.option("--message", metavar="TYPE", help="The type that the worker is to have ended with.")
def skip(settings: Settings, name: str, key: Key, message: str | None) -> None:
    """Count a task as done or a set as complete, so that what follows it starts. It is stopped if it runs."""
    (target := Target(settings, name, key)).require_whole_key()
    started = run_command(settings, skip_task, name=name, key=key, message=message)
    following = dict.fromkeys(job.task for job in _see_through(settings, started, wait=False))
    click.echo(printable(f"Skipped {target}."))
    if following:
        when = "now" if asyncio.run(is_running(settings.state)) else "when pump runs"
        click.echo(f"Starting {when}: {', '.join(following)}.")


@task.command()
@settings_argument
@click.argument("name")
@key_argument
def cancel(settings: Settings, name: str, key: Key) -> None:
    """Stop a task for a key, or close a set. Nothing follows it."""
    (target := Target(settings, name, key)).require_whole_key()
    asyncio.run(run_command(settings, cancel_task, name=name, key=key))
    click.echo(printable(f"Cancelled {target}."))


@task.command()
@settings_argument
@click.argument("name")
@key_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until its jobs have ended.")
def log(settings: Settings, name: str, key: Key, follow: bool) -> None:
    """Show what a task's last run has printed, or that for a key."""
    Target(settings, settings.find_task(name).name, key)
    asyncio.run(job_log.show(settings, name, key, follow=follow))


@task.command()
@settings_argument
@click.argument("names", metavar="[NAME]...", nargs=-1)
def pause(settings: Settings, names: tuple[str, ...]) -> None:
    """Start no job of these tasks, or of any, until they are resumed. Running jobs go on."""
    _set_paused(settings, names, paused=True)


@task.command()
@settings_argument
@click.argument("names", metavar="[NAME]...", nargs=-1)
def resume(settings: Settings, names: tuple[str, ...]) -> None:
    """Let the jobs of these tasks, or of all, start again."""
    _set_paused(settings, names, paused=False)


def _set_paused(settings: Settings, names: tuple[str, ...], *, paused: bool) -> None:
    tasks = [settings.find_task(name).name for name in names]
    if changed := asyncio.run(run_command(settings, pause_tasks, names=tasks, paused=paused)):
        click.echo(f"{'Paused' if paused else 'Resumed'} {', '.join(changed)}.")
    else:
        click.echo("That was paused already." if paused else "That was not paused.")


def _see_through(settings: Settings, started: Awaitable[int], *, wait: bool = True) -> list[JobView]:
    """The jobs of the chain that a command starts, when they have ended."""
    log_to_stderr()

    async def start_and_wait() -> list[JobView]:
        root = await started
        if wait:
            if paused := await run_command(settings, paused_tasks):
                click.echo(f"Paused until `pump task resume`: {', '.join(paused)}.", err=True)
            await wait_for_chain(settings, root)
        return await run_command(settings, chain_jobs, root=root)

    try:
        return asyncio.run(start_and_wait())
    except KeyboardInterrupt:
        raise PumpError(
            "\nThe unfinished jobs stay in the journal for pump to run: see `pump retry`"
        ) from None


def _require_success(jobs: list[JobView]) -> None:
    if failed := sum(job.state in ("dead", "dropped") for job in jobs):
        raise PumpError(f"{format_count(failed, 'job')} failed: see `pump retry list`")


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pump").setLevel(logging.INFO)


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
    if name and "=" in name:
        raise click.UsageError("for the jobs of a key, use `pump runs` or `pump task log`")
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
            _took(j),
            j.subject,
            with_last_line(j.error, j.last_line),
        )
        for j in jobs
    )
    return print_table(("id", "task", "state", "outcome", "changed", "took", "for", "error"), rows)


def _took(job: JobView) -> str:
    if job.started is None or job.state not in ("running", "done", "dead"):
        return "-"
    return format_duration((time.time() if job.state == "running" else job.changed) - job.started)


@task.command(hidden=True)
@settings_argument
def attend(settings: Settings) -> None:
    """Look after the worker that has started this process."""
    if channel.VARIABLE not in os.environ:
        raise click.UsageError("only a worker starts this")
    connection = socket.socket(fileno=int(os.environ.pop(channel.VARIABLE)))
    log_to_stderr()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker's crash is still to be recorded
    root = asyncio.run(ManualWorkerHost(settings).attend(connection))
    signal.signal(signal.SIGINT, on_interrupt)
    if root:
        asyncio.run(wait_for_chain(settings, root))
