"""A job's call, fitted to the host, Python, environment and directory that it is to run in."""

import os
import sys
from pathlib import Path
from typing import Any

from pump.config.endpoint import Endpoint
from pump.config.nowcast import LOCALHOST, Host
from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.yaml_file import VARIABLE, read_config
from pump.errors import PermanentError, SettingsError
from pump.workflow import commands, nowcast
from pump.workflow.detached.jobs import Start
from pump.workflow.launcher import Call
from pump.workflow.nowcast import Launch
from pump.workflow.workers import library

# Reads an enabled host's `envvars` file, which may set a module path of its own, and then runs the rest.
_WITH_ENVVARS = (
    "bash",
    "-c",
    'pump_path=$PYTHONPATH pump_call=("${@:2}"); source "${1/#\\~/$HOME}"; '
    'PYTHONPATH=$pump_path${PYTHONPATH:+:$PYTHONPATH} exec "${pump_call[@]}"',
    "bash",
)


def launched(settings: Settings, task: Task, launch: Launch) -> Call:
    """The call of a worker whose module and arguments are not those of its task."""
    arguments = [*commands.PYTHON, launch.module, str(settings.file), *launch.args]
    directory, environment = commands.directory(settings), commands.environment(settings)
    return Call(arguments, directory, environment, task.time_limit, launch.module)


def place(
    settings: Settings, task: Task, call: Call, hello: dict[str, Any] | None, launch: Launch | None
) -> Start:
    """`hello` is what a worker or plugin is told. This blocks if the task has an environment of its own."""
    host, enabled = _host(settings, task, launch)
    arguments = list(call.arguments)
    is_python = tuple(arguments[: len(commands.PYTHON)]) == commands.PYTHON and hello is not None
    if hello and task.worker:
        if nowcast.name_of(settings, task):
            arguments[len(commands.PYTHON) + 1] = enabled.config_file or str(settings.nowcast)
        hello = _worker_hello(settings, task, hello, enabled if host else None)
    python = _python(settings, task, host, enabled)
    if is_python and (host or python != sys.executable):
        arguments[: len(commands.PYTHON)] = [python, "-m"]
    if host:
        arguments = [*_WITH_ENVVARS, enabled.envvars, *arguments] if enabled.envvars else arguments
        cwd = task.cwd if task.host else None  # else it is meant for this host
        environment = ({"PYTHONUNBUFFERED": "1"} if is_python else {}) | task.env
        call = Call(arguments, Path(cwd or "."), environment, call.timeout)
        return Start(call, host, python, hello, library.sources() if is_python else {})
    variables = {**(call.environment or os.environ), **task.env} if task.env else call.environment
    if is_python and variables:
        ours = library.COMPAT if python == sys.executable else library.install(settings.state)
        parts = (str(ours), str(settings.plugins or ""), *variables.get("PYTHONPATH", "").split(os.pathsep))
        variables = {**variables, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, parts)))}
    directory = call.directory / os.path.expanduser(task.cwd or "")
    return Start(Call(arguments, directory, variables, call.timeout, call.module), None, python, hello, {})


def _host(settings: Settings, task: Task, launch: Launch | None) -> tuple[Endpoint | None, Host]:
    system = settings.system
    if system and launch and launch.host != LOCALHOST:
        try:
            enabled = system.host(launch.host)
        except ValueError as error:
            raise PermanentError(str(error)) from None
        user, _, name = launch.host.rpartition("@")
        return Endpoint("ssh", name, user=user or None), enabled
    if system and task.host and nowcast.name_of(settings, task):
        return task.host, system.run.enabled_hosts.get(task.host.host, Host())
    return task.host, Host()


def _python(settings: Settings, task: Task, host: Endpoint | None, enabled: Host) -> str:
    if host:
        python = (task.python if host == task.host else None) or enabled.python or "python3"
    elif (python := task.python or sys.executable) != sys.executable and os.sep in python:
        python = str(commands.directory(settings) / os.path.expanduser(python))
    if unset := VARIABLE.search(python):
        raise PermanentError(f'python is "{python}", and the environment variable {unset[1]} is not set')
    return python


def _worker_hello(settings: Settings, task: Task, hello: dict[str, Any], host: Host | None) -> dict[str, Any]:
    """Paths go as text, which any Python can read. A host that lacks the config file gets what it holds."""
    config = settings.nowcast if nowcast.name_of(settings, task) else hello["config"]
    if host and host.config_file:
        config = host.config_file
    elif isinstance(config, Path):
        try:
            config = read_config(config) if host else str(config)
        except SettingsError as error:
            raise PermanentError(str(error)) from None
    return hello | {"config": config, "logs": None if host else str(hello["logs"])}
