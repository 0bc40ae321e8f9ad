"""A NEMO_Nowcast system's YAML file, read as settings: each worker of its registry becomes a task."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from pump.config import loader
from pump.config.template import Template
from pump.config.types import DEFER_BUILD, LocalPath, Model, base_directory, suggest
from pump.config.yaml_file import VARIABLE, read_config
from pump.errors import SettingsError, missing_extra

DECIDER = "next_workers"  # the task whose jobs call the `after_*` functions
DECIDER_MODULE = "pump.workflow.workers.decide"
LOCALHOST = "localhost"
CHECKLIST_KEY = "checklist key"

_BUILT_IN = ("awaken", "clear_checklist", "rotate_logs", "sleep")
_USUAL = (CHECKLIST_KEY, "success", "failure", "crash", "progress", "need", "clear checklist")
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MOST_JOBS = 128  # NEMO_Nowcast has no limit, and many of its workers only wait
_OR_EMPTY = BeforeValidator(lambda value: value or {})


class _Part(BaseModel):
    """A part of the YAML file. The keys that pump does not read are the workers' own."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        defer_build=DEFER_BUILD,
        alias_generator=lambda name: name.replace("_", " "),
    )


class Host(_Part):
    """An entry of `enabled hosts`. One that only receives files has none of these keys."""

    python: str | None = None
    envvars: str | None = None
    config_file: str | None = None


class _Run(_Part):
    """The `run` section."""

    enabled_hosts: Annotated[dict[str, Annotated[Host, _OR_EMPTY]], _OR_EMPTY] = {}


class _Registry(_Part):
    """The `message registry` section."""

    next_workers_module: str
    workers: dict[str, Annotated[dict[str, Any], _OR_EMPTY]]


class _Scheduled(_Part):
    """An entry of `scheduled workers`: when it starts, and with what arguments."""

    every: str
    at: str | int
    cmd_line_opts: str | int = ""

    def cron(self) -> str:
        # YAML reads 15:30 without quotes as a number to the base 60.
        at = f"{self.at // 60}:{self.at % 60:02}" if isinstance(self.at, int) else self.at
        every = self.every.lower()
        if every == "hour" and (found := re.fullmatch(r":(\d\d)|(\d\d):\d\d", at)):
            return f"{int(found[1] or found[2])} * * * *"
        if every in ("day", *_WEEKDAYS) and (found := re.fullmatch(r"(\d\d?):(\d\d)(:\d\d)?", at)):
            return f"{int(found[2])} {int(found[1])} * * {'*' if every == 'day' else _WEEKDAYS.index(every)}"
        raise ValueError(
            f'scheduled workers: cannot read every "{self.every}" at "{self.at}": '
            'expected day or a weekday at "HH:MM", or hour at ":MM"'
        )


class System(_Part):
    """What pump reads of a NEMO_Nowcast system's YAML file."""

    python: str = sys.executable
    message_registry: _Registry
    run: Annotated[_Run, _OR_EMPTY] = _Run()
    scheduled_workers: Annotated[list[dict[str, _Scheduled]], BeforeValidator(lambda value: value or [])] = []
    logging: Annotated[dict[str, Any], _OR_EMPTY] = {}

    @classmethod
    def read(cls, file: Path) -> "System":
        try:
            table = read_config(file)
            return cls.model_validate(table)
        except SettingsError as error:
            raise ValueError(str(error).replace("config:", "nowcast:", 1)) from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ", ".join(map(str, first["loc"]))
            raise ValueError(f"nowcast: {file}: {place}: {loader.cause_of(first)}") from None

    @property
    def workers(self) -> dict[str, dict[str, Any]]:
        return self.message_registry.workers

    def name_of(self, module: str | None) -> str | None:
        """The registry's name for a worker's module, if it has one."""
        name = (module or "").rpartition(".")[2]
        return name if name in self.workers and module != DECIDER_MODULE else None

    def module_of(self, name: str) -> str:
        """The registry names no modules. This is the usual place, for a start that does not say."""
        package = self.message_registry.next_workers_module.rpartition(".")[0]
        return ".".join(filter(None, ("nemo_nowcast" if name in _BUILT_IN else package, "workers", name)))

    def host(self, name: str) -> Host:
        """Raise ValueError unless workers can be started there."""
        hosts = self.run.enabled_hosts
        if name not in hosts:
            raise ValueError(f'"{name}" is not one of the enabled hosts{suggest(name, hosts)}')
        if not hosts[name].python:
            raise ValueError(f'the enabled host "{name}" has no "python"')
        return hosts[name]

    def tasks(self, declared: list[Any]) -> list[Any]:
        """The declared tasks, with the registry's defaults for its workers, and then the system's own."""
        names = [
            each.get("name") if isinstance(each, dict) else getattr(each, "name", "") for each in declared
        ]
        if DECIDER in names:
            raise ValueError(f'with "nowcast", the name "{DECIDER}" is that of a task of pump\'s')
        own = [{"name": name} for name in self.workers if name not in names]
        decider = {"name": DECIDER, "worker": DECIDER_MODULE, "python": self.python, "timeout": "10m"}
        return [
            *map(self._with_defaults, (*declared, *own, *self._scheduled())),
            decider | {"concurrency": 1, "priority": 1000},
        ]

    def _with_defaults(self, task: Any) -> Any:
        if not isinstance(task, dict):
            return task
        named = str(task.get("name"))
        module = task.get("worker", self.module_of(named) if named in self.workers else None)
        name = self.name_of(str(module))
        if named in self.workers and (name != named or task.keys() & {"command", "script", "plugin", "java"}):
            raise ValueError(
                f'task "{named}" has the name of a worker of the registry, and is not that worker'
            )
        if name is None:
            return task
        defaults = {
            "worker": module,
            "messages": [message for message in self.workers[name] if message not in _USUAL],
            "checklist_key": self.workers[name].get(CHECKLIST_KEY, name),
            "python": None if "host" in task else self.python,
            "detach": True,
            "timeout": "30d",
            "concurrency": _MOST_JOBS,
        }
        return defaults | task

    def _scheduled(self) -> Iterator[dict[str, Any]]:
        entries = [pair for entry in self.scheduled_workers for pair in entry.items()]
        for number, (module, when) in enumerate(entries, 1):
            if not (name := self.name_of(module)):
                raise ValueError(f'scheduled workers: "{module}" is not in the message registry')
            yield {
                "name": f"{name}.scheduled-{number}",
                "worker": module,
                "args": [Template.escape(word) for word in str(when.cmd_line_opts).split()],
                "schedule": when.cron(),
                "timezone": _local_zone(),
                "catch_up": 0,
            }

    def _handlers(self, kind: str) -> list[dict[str, Any]]:
        """The root logger's handlers whose class has this ending."""
        table = self.logging.get("aggregator") or self.logging
        used = (table.get("root") or {}).get("handlers") or ()
        handlers = [(table.get("handlers") or {}).get(name) or {} for name in used]
        return [each for each in handlers if str(each.get("class")).endswith(kind)]

    def defaults(self) -> dict[str, Any]:
        """The top-level settings that follow from the file."""
        table: dict[str, Any] = {"max_jobs": _MOST_JOBS}
        for handler in self._handlers("FileHandler")[:1]:
            if not VARIABLE.search(file := str(handler.get("filename", ""))):
                table["worker_logs"] = os.path.dirname(file) or "."
        for handler in self._handlers("SMTPHandler")[:1]:
            server = handler.get("mailhost", LOCALHOST)
            address = ":".join(map(str, server)) if isinstance(server, list) else server
            login = ":".join(quote(str(word), safe="") for word in handler.get("credentials") or ())
            table["notices"] = {
                "smtp": f"smtp://{login}{'@' if login else ''}{address}",
                "sender": handler.get("fromaddr"),
                "email": handler.get("toaddrs", ()),
            }
        return table


def _local_zone() -> str:
    try:
        import tzlocal
    except ImportError:
        raise ValueError(str(missing_extra("workers", "scheduled workers"))) from None
    return tzlocal.get_localzone_name() or "UTC"


class NowcastSettings(Model):
    """The top-level key that runs a NEMO_Nowcast system."""

    nowcast: LocalPath | None = None
    """The YAML file of a NEMO_Nowcast system, to be run as it is."""

    @cached_property
    def system(self) -> System | None:
        return System.read(self.nowcast) if self.nowcast else None

    @model_validator(mode="before")
    @classmethod
    def _add_the_system(cls, table: Any, info: ValidationInfo) -> Any:
        if not (isinstance(table, dict) and isinstance(table.get("nowcast"), str | Path)):
            return table
        file = base_directory(info) / Path(table["nowcast"]).expanduser()
        system, declared = System.read(file), table.get("task", [])
        defaults = system.defaults()
        if isinstance(table.get("notices"), dict):
            table = table | {"notices": defaults.get("notices", {}) | table["notices"]}
        tasks = system.tasks(list(declared) if isinstance(declared, list | tuple) else [declared])
        return {"config": file} | defaults | table | {"task": tasks}

    @model_validator(mode="after")
    def _keep_the_system(self) -> "NowcastSettings":
        """It is read now, so that a later edit takes effect with a reload, together with the tasks."""
        _ = self.system
        return self
