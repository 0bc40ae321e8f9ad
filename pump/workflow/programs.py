"""Finding out, before any job runs, whether the tasks' programs, modules and classes are there."""

import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from pump.background import in_thread
from pump.config.nowcast import DECIDER
from pump.config.settings import Settings
from pump.config.tasks import Task, variable
from pump.errors import PermanentError, explain
from pump.processes.child import spawn
from pump.workflow import commands
from pump.workflow.launcher import Call
from pump.workflow.placement import place
from pump.workflow.plugins.options import OPTIONS, option_mistakes

IMPORT_LIMIT = 120.0


async def problems(settings: Settings) -> list[str]:
    """One line for each task that cannot run. Imports in an environment of a task's own are not tried."""
    local = [task for task in settings.task if task.active and not task.host]
    missing = await in_thread(
        lambda: [f'task "{t.name}": {why}' for t in local for why in _missing(settings, t)]
    )
    missing += await in_thread(
        lambda: [
            f'task "{t.name}": {why}' for t in settings.task if t.active for why in _options(settings, t)
        ]
    )
    tasks = [task for task in local if not task.has_own_environment]
    missing += await _system_errors(settings)
    return missing + await _import_errors(
        settings, [t for t in tasks if (t.worker or t.plugin) and not t.java]
    )


async def _system_errors(settings: Settings) -> list[str]:
    """Nothing of a NEMO_Nowcast system goes on without its Python and its `next workers module`."""
    if not settings.system:
        return []
    module = settings.system.message_registry.next_workers_module
    try:
        return await _import_errors(settings, [settings.tasks[DECIDER].model_copy(update={"worker": module})])
    except (PermanentError, OSError) as error:
        return [f"nowcast: cannot run the system's python: {explain(error)}"]


def _missing(settings: Settings, task: Task) -> Iterator[str]:
    programs = [word.prefix for word in (task.command or task.script)[:1] if not word.fields]
    programs += ["java"] * bool(task.java)
    directory, variables = (
        commands.directory(settings) / os.path.expanduser(task.cwd or ""),
        os.environ | task.env,
    )
    for program in programs if directory.is_dir() else ():  # an earlier task may be the one to make it
        if not shutil.which(
            directory / program if os.sep in program else program, path=variables.get("PATH")
        ):
            yield f'there is no program "{program}" that can be run'
    if task.java and not variables.get("CLASSPATH") and not _has_class(settings.plugins, task.java):
        yield f'no jar in {settings.plugins or "a plugins folder"} has the class "{task.java}"'


def _options(settings: Settings, task: Task) -> Iterator[str]:
    """What is wrong with the options of a built-in plugin. A user's module of its name comes first."""
    module, colon, _ = (task.plugin or "").partition(":")
    if module in OPTIONS and not (colon and PathFinder.find_spec(module, [str(settings.plugins), *sys.path])):
        values = {
            name: value if (found := variable(value, settings.vars)) is None else found
            for name, value in task.options.items()
        }
        yield from option_mistakes(OPTIONS[module], values)


def _has_class(folder: Path | None, name: str) -> bool:
    entry = f"{name.replace('.', '/')}.class"
    for jar in filter(zipfile.is_zipfile, folder.glob("*.[jJ][aA][rR]")) if folder else ():
        with zipfile.ZipFile(jar) as archive:
            if entry in archive.namelist():
                return True
    return bool(folder and (folder / entry).exists())


async def _import_errors(settings: Settings, tasks: list[Task]) -> list[str]:
    """In another process: a worker's imports can be large, and are no business of this one."""
    if not tasks:
        return []
    wanted = json.dumps([(task.name, task.worker, task.plugin) for task in tasks])
    call = Call(
        [*commands.PLUGIN_HOST, wanted], commands.directory(settings), commands.environment(settings), 0
    )
    call = (await in_thread(place, settings, tasks[0], call, {}, None)).call  # they share one environment
    with tempfile.TemporaryFile() as output:
        async with spawn(
            call.arguments,
            grace=0.5,
            reaper=None,
            cwd=call.directory,
            env=call.environment,
            stdout=output,
            stderr=output,
        ) as child:
            code = await child.wait(IMPORT_LIMIT)
        output.seek(0)
        lines = output.read().decode(errors="replace").splitlines()
    if code is None:
        return [f"the workers and plugins were not imported within {IMPORT_LIMIT:.0f}s"]
    found = [line for line in lines if line.startswith('task "')]
    return (found or [f"importing the workers and plugins ended with code {code}"]) if code else []
