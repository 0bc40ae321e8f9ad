"""`pump worker`."""

import asyncio
import json
import os
import sys

import click

from pump.cli import logs
from pump.cli.common import settings_argument
from pump.config.nowcast import LOCALHOST
from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.types import suggest
from pump.errors import PumpError, SettingsError, explain, printable
from pump.journal.workflow.job_admin import JobView
from pump.processes.last_line import with_last_line
from pump.service import control
from pump.service.commands.nowcast import launch_worker
from pump.service.commands.workflow import chain_jobs
from pump.service.stand_in.handover import is_service_running
from pump.service.stand_in.manual_jobs import wait_for_chain
from pump.workflow import commands, placement
from pump.workflow.nowcast import Launch
from pump.workflow.workers import channel


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--host", default=LOCALHOST, help="One of the system's enabled hosts.")
@click.option("--wait", is_flag=True, help="Wait for all that follows, although a pump is running.")
@settings_argument
@click.argument("module")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def worker(settings: Settings, module: str, args: tuple[str, ...], host: str, wait: bool) -> None:
    """Start a worker by hand; the chain goes on. With --debug among its arguments, nothing follows."""
    system = settings.system
    if system and module in system.workers:
        module = settings.tasks[module].worker or module
    launch, name = Launch(module, list(args), host), system and system.name_of(module)
    if name and not {"--debug", "--help", "-h"}.intersection(args):
        logs.configure(verbose=False)
        jobs = asyncio.run(_launch(settings, launch, wait=wait))
        if dead := [job for job in jobs if job.state == "dead"]:
            lines = (f"{job.task} {job.id}: {with_last_line(job.error, job.last_line)}" for job in dead)
            raise PumpError("\n".join(map(printable, lines)))
    elif host != LOCALHOST:
        raise SettingsError("--host is for a worker of the message registry, without --debug")
    else:
        if system and not name and "." not in module:
            hint = suggest(module, system.workers)
            click.echo(printable(f'"{module}" is not in the message registry{hint}'), err=True)
        declared = (task for task in settings.task if task.worker == module and not task.host)
        _become(settings, next(declared, None) or settings.tasks.get(name or "") or _task(module), launch)


def _task(module: str) -> Task:
    if not all(part.isidentifier() for part in module.split(".")):
        raise SettingsError(f'"{printable(module)}" is not the name of a module, such as "workers.to_netcdf"')
    return Task.model_validate({"name": "worker", "worker": module})


async def _launch(settings: Settings, launch: Launch, *, wait: bool) -> list[JobView]:
    """A system's chain may never end, so it is left to a running pump."""
    root = await control.run_command(settings, launch_worker, launch=launch)
    if not wait and await is_service_running(settings.state):
        click.echo(f"Launched {printable(str(launch))}: see `pump task jobs`.")
        return []
    await wait_for_chain(settings, root)
    return await control.run_command(settings, chain_jobs, root=root)


def _become(settings: Settings, task: Task, launch: Launch) -> None:
    """Run the worker in this process, and so in the foreground."""
    call = placement.launched(settings, task, launch)
    call = placement.place(settings, task, call, commands.worker_init(settings, task), None).call
    manager = [sys.executable, str(settings.file), os.environ.get("PYTHONPATH", "")]
    variables = {**(call.environment or {}), channel.MANAGER: json.dumps(manager)}
    try:
        os.chdir(call.directory)
        os.execvpe(call.arguments[0], list(call.arguments), variables)
    except OSError as error:
        raise PumpError(f"cannot run {call.arguments[0]}: {explain(error)}") from None
