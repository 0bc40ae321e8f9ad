"""Settings for one task."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pump.config.pattern import Pattern
from pump.config.placement import JobPlacement
from pump.config.task_or_set import TaskOrSet, Values
from pump.config.template import Template
from pump.config.triggers import Key, combinations, comparable, expand
from pump.config.types import ONE_OR_MORE, LocalPath, Period, TextTemplate, suggest

SUCCESS, FAILURE, CRASH = TASK_OUTCOMES = ("success", "failure", "crash")
ENDED = "ended"  # comes with each of those, and with a set's first outcome
LATE = "late"
FILE_FIELDS = ("path", "dir", "name", "stem", "suffix", "local_path")
ITEM_FIELDS = ("url", "rel_path", "flow")
TASK_FIELDS = ("task", "base_path", "aoi", "processor")

_PRIORITIES = {"min": -1, "norm": 0, "max": 1}
JAVA_PLUGIN = "pump.workflow.plugins.java:JavaPlugin"
_CONFIG = "@config."
_CLEAN_UP = ("cleanup", "cleanup:DataCleaner")
_KINDS = ("command", "script", "plugin", "worker")
_ONLY_FOR = {
    "args": ("worker",),
    "messages": ("worker",),
    "checklist_key": ("worker",),
    "parameters": ("script", "plugin"),
    "options": ("plugin",),
    "ok_exit_codes": ("command", "script", "plugin"),
}


def _words(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('expected a list of arguments, such as ["gzip", "{path}"]: there is no shell')
    if isinstance(value, list | tuple):
        return [str(word) if type(word) in (int, float) else word for word in value]
    return value


Words = Annotated[tuple[TextTemplate, ...], BeforeValidator(_words)]


def variable(value: object, variables: Mapping[str, Any]) -> Any:
    """What "@name" stands for, or None if the value is not of that form."""
    if not (isinstance(value, str) and re.fullmatch(r"@[\w.-]+", value)):
        return None
    if value[1:] not in variables:
        raise ValueError(f'[vars] has no variable "{value[1:]}"{suggest(value[1:], variables)}')
    return variables[value[1:]]


def _values(value: object, variables: Mapping[str, Any], config: Mapping[str, Any]) -> object:
    """The list that a value of `for_each` stands for. A table in `config` gives its names."""
    if not (isinstance(value, str) and value.startswith(_CONFIG)) or value[1:] in variables:
        return variable(value, variables) or value
    found: Any = config
    names = value.removeprefix(_CONFIG).split(".")
    while names:
        table = {str(name): inner for name, inner in found.items()} if isinstance(found, Mapping) else {}
        # A name may have dots of its own, as a host's has.
        count = next((n for n in range(len(names), 0, -1) if ".".join(names[:n]) in table), 0)
        if not count:
            raise ValueError(f'"{value}": config has no "{names[0]}" there{suggest(names[0], table)}')
        found, names = table[".".join(names[:count])], names[count:]
    return list(found) if isinstance(found, Mapping) else found


def _pairs(entries: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys((entry.partition(":")[0], entry.partition(":")[2]) for entry in entries))


class Task(TaskOrSet, JobPlacement):
    """A named command, script, plugin, Java class or worker. Give exactly one of those five keys."""

    command: Words = ()
    """Any program and its arguments, with fields such as `{path}`. It runs in the settings' directory."""
    script: Words = ()
    """A DES script, as `["perl", "check.pl"]`. It gets base path, AOI, processor, parameters and file."""
    plugin: str | None = None
    """A Python class with a `process` method: `"module:Class"`, or an entry point's or a built-in's name."""
    java: str | None = None
    """A DES plugin's class, such as `"org.example.Crop"`, from a jar in `plugins`. It is run as a plugin."""
    worker: str | None = None
    """A module that uses `NowcastWorker`."""

    args: Words = ()
    """A worker's arguments, after the settings file."""
    messages: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The message types that a worker may send besides the usual ones. Each is an outcome for `after`."""
    checklist_key: str | None = None
    """Where a worker's results go in the checklist. Default: the task's name."""
    base_path: LocalPath | None = None
    """What `match` scans when there is no item. Default: the flow's directory."""
    aoi: str = ""
    """The area of interest, for a script or plugin."""
    processor: str = ""
    """The processor's name, for a script or plugin."""
    parameters: Words = ()
    """For a script or plugin. `"@name"` is taken from `[vars]`; write `"@@"` for a plain `@` at the start."""
    options: dict[str, Any] = Field(default_factory=dict)
    """A plugin's named options. `"@name"` is taken from `[vars]`."""

    match: Pattern | None = None
    """Which files it runs on: searched for in the local path below the directory. Its groups are fields."""
    result: TextTemplate | None = None
    """The file that takes the item's place afterwards, such as `"{path}.gz"`. A rename needs none."""
    repeat: bool | None = None
    """Whether a scan takes files that the task is done with. Default: only for the built-in `cleanup`."""
    after: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Outcomes such as `"hrdps:complete"`. It starts when all are there, joined on shared key fields."""
    after_any: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Outcomes of which one is enough. It starts on the first, once all in `after` are there too."""
    when: dict[str, Values] = Field(default_factory=dict)
    """It starts only for keys with these values, such as `{ run = "06" }` or `{ run = ["00", "12"] }`."""
    deadline: Period | None = None
    """How long after its key's `date` and `run` it must have succeeded. Then it is `late`: an alarm."""
    key: Annotated[tuple[str, ...], ONE_OR_MORE] | None = None
    """The key fields of a task without `after`. Default: `date`, or in a flow the groups of `match`."""
    for_each: dict[str, Any] = Field(default_factory=dict)
    """One job for each value: a list for `{each}`, or a table such as `{ river = ["fraser", "skagit"] }`."""
    separate: bool = False
    """Whether each value of `for_each` has a chain of its own: its field is then part of the key."""

    active: bool = True
    """If false, nothing starts it, and flows pass it by."""
    attempts: int | None = Field(None, ge=1)
    """How often a job is tried before it goes to the dead list. Default: 3, and 1 for a worker."""
    timeout: Period | None = None
    """The time limit of one attempt; it ends the whole process group. Default: 1h, and 24h for a worker."""
    concurrency: int = Field(4, ge=1)
    """How many of its jobs run at once, over all pumps of the journal."""
    priority: Annotated[int, BeforeValidator(lambda value: _PRIORITIES.get(str(value).lower(), value))] = 0
    """Higher goes first when jobs wait for `max_jobs`. `"MIN"`, `"NORM"` and `"MAX"` are -1, 0 and 1."""
    ok_exit_codes: Annotated[frozenset[int], ONE_OR_MORE] = frozenset()
    """Exit codes that count as success, besides 0."""

    @property
    def most_attempts(self) -> int:
        return self.attempts or (1 if self.worker else 3)

    @property
    def time_limit(self) -> float:
        return self.timeout or (86_400 if self.worker else 3600)

    @property
    def cleans_up(self) -> bool:
        return self.plugin in _CLEAN_UP

    @property
    def repeats(self) -> bool:
        return self.cleans_up if self.repeat is None else self.repeat

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self.match.groupindex) if self.match else ()

    @cached_property
    def inputs(self) -> tuple[tuple[str, str], ...]:
        """`after` and `after_any` as pairs of a task's or set's name and an outcome."""
        return _pairs((*self.after, *self.after_any))

    @cached_property
    def all_of(self) -> tuple[tuple[str, str], ...]:
        return _pairs(self.after)

    @cached_property
    def any_of(self) -> tuple[tuple[str, str], ...]:
        return _pairs(self.after_any)

    def admits(self, key: Key) -> bool:
        """Whether `when` lets it start for a key, by the fields that the key has."""
        return all(
            comparable({name: key[name]}) in (comparable({name: value}) for value in values)
            for name, values in self.when.items()
            if name in key
        )

    @property
    def reads_config(self) -> bool:
        return any(str(values).startswith(_CONFIG) for values in self.for_each.values())

    def templates(self) -> Iterator[Template]:
        yield from (*self.command, *self.script, *self.args, *self.parameters)
        if self.result:
            yield self.result

    def fan_out(self, variables: Mapping[str, Any], config: Mapping[str, Any] | None = None) -> list[Key]:
        """The fields of each job that `for_each` asks for. Without it, there is one job with none."""
        axes = {name: _values(values, variables, config or {}) for name, values in self.for_each.items()}
        return combinations({name: expand(values) for name, values in axes.items()})

    @field_validator("for_each", mode="before")
    @classmethod
    def _name_the_field(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"each": value}

    @model_validator(mode="before")
    @classmethod
    def _run_java_as_a_plugin(cls, table: object) -> object:
        return {"plugin": JAVA_PLUGIN} | table if isinstance(table, dict) and table.get("java") else table

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind)]
        if len(kinds) != 1 or (self.java and self.plugin != JAVA_PLUGIN):
            raise ValueError("give exactly one of command, script, plugin, java and worker")
        for name, suited in _ONLY_FOR.items():
            if getattr(self, name) and kinds[0] not in suited:
                raise ValueError(f'"{name}" is for a {" or ".join(suited)}, and this task is a {kinds[0]}')
        if self.plugin and self.plugin.lower().endswith(".jar"):
            raise ValueError('put the Java jar into plugins, and name its class: java = "org.example.Crop"')
        if self.java and (
            self.java.lower().endswith(".jar") or not re.fullmatch(r"[\w$]+(\.[\w$]+)*", self.java)
        ):
            raise ValueError(f'"{self.java}" is not the name of a class, such as "org.example.Crop"')
        if self.cleans_up and not self.match:
            raise ValueError("say which files may be deleted with match; for all of them, match = '.'")
        if self.worker and not all(part.isidentifier() for part in self.worker.split(".")):
            raise ValueError(f'"{self.worker}" is not the name of a module, such as "workers.to_netcdf"')
        return self

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if self.separate and not self.for_each:
            raise ValueError('"separate" is for the values of a "for_each"')
        if self.inputs and (self.schedule or self.key is not None):
            raise ValueError(
                f'"after" gives the start and the key: leave out "{"schedule" if self.schedule else "key"}"'
            )
        for entry in (*self.after, *self.after_any):
            if ":" not in entry:
                raise ValueError(
                    f'after: "{entry}" needs an outcome, as in "{entry}:success" or "{entry}:complete"'
                )
        self.require_time_formats(self.key or ())
        return self
