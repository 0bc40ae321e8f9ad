"""Settings for tasks and sets, and how they must fit together."""

import contextlib
import graphlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from pump.config.dates import DateField
from pump.config.flow import Flow
from pump.config.notices import Notices
from pump.config.pattern import TimedPattern
from pump.config.sets import SET_OUTCOMES, FileSet
from pump.config.sources import WatchSettings
from pump.config.tasks import (
    ENDED,
    FILE_FIELDS,
    ITEM_FIELDS,
    LATE,
    TASK_FIELDS,
    TASK_OUTCOMES,
    Task,
    variable,
)
from pump.config.template import Template
from pump.config.types import ONE_OR_MORE, LocalPath, Model, Period, base_directory, suggest
from pump.errors import PermanentError, SettingsError

PROGRESS = "progress"  # a message type that every worker may send
CHECKLIST = "checklist"  # the field for what workers have reported

Keys = dict[str, tuple[str, ...]]


class FlowWorkflow(NamedTuple):
    """The parts of a flow's tasks and sets that screening needs."""

    patterns: tuple[tuple[str, TimedPattern], ...] = ()  # each `match`, after its place in the settings
    fetch_missing: tuple[Template, ...] = ()


class WorkflowSettings(Model):
    """The top-level keys that concern tasks and sets."""

    task: Annotated[tuple[Task, ...], ONE_OR_MORE] = ()
    """Commands, scripts, plugins and workers."""
    set: Annotated[tuple[FileSet, ...], ONE_OR_MORE] = ()
    """Files that belong together."""
    vars: dict[str, Any] = Field(default_factory=dict)
    """Values for `"@name"` in parameters, options and `for_each`, and for `{name}` in any argument."""
    config: dict[str, Any] | Path = Field(default_factory=dict)
    """What workers get as `config`: a table, or the name of a YAML file."""
    worker_logs: LocalPath | None = None
    """The directory of the workers' `nowcast.log` and `nowcast.debug.log`. Default: `logs` in `state`."""
    max_jobs: int = Field(16, ge=1, le=256)
    """How many jobs this pump runs at once, over all tasks."""
    remember_runs: Period = 7 * 86_400
    """How long finished jobs, sets and the outcomes that wait for a join are kept."""
    notices: Notices = Notices()
    """Who hears of failed jobs, expired sets and alarms."""

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.name: task for task in self.task}

    @cached_property
    def sets(self) -> dict[str, FileSet]:
        return {each.name: each for each in self.set}

    def find_task(self, name: str) -> Task:
        if name not in self.tasks:
            raise SettingsError(f'there is no task "{name}"{suggest(name, self.tasks)}')
        return self.tasks[name]

    def find_set(self, name: str | None) -> FileSet:
        """The set of this name, or the only one."""
        if name is None and len(self.set) == 1:
            return self.set[0]
        if name is None:
            raise SettingsError(f"say which set is meant: {', '.join(self.sets) or 'the settings have none'}")
        if name not in self.sets:
            raise SettingsError(f'there is no set "{name}"{suggest(name, self.sets)}')
        return self.sets[name]

    def find_step(self, name: str) -> Task | FileSet:
        """The task or set of this name."""
        if found := self.tasks.get(name) or self.sets.get(name):
            return found
        raise SettingsError(f'there is no task or set "{name}"{suggest(name, [*self.tasks, *self.sets])}')

    @cached_property
    def in_order(self) -> tuple[str, ...]:
        """The sets and tasks, each after those that it waits for. Raise ValueError if there is a cycle."""
        graph: dict[str, list[str]] = {name: [] for name in self.sets}
        graph |= {task.name: [source for source, _ in task.inputs] for task in self.task}
        try:
            return tuple(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f'"after" has a cycle: {" -> ".join(error.args[1])}') from None

    def upstream(self, name: str) -> list[str]:
        """All that leads to this task, the nearest first."""
        found = {name}
        for each in reversed(self.in_order):
            if each in found and each in self.tasks:
                found.update(source for source, _ in self.tasks[each].inputs)
        return [each for each in reversed(self.in_order) if each in found and each != name]

    def downstream(self, name: str) -> list[str]:
        """All that follows this task or set, in order."""
        found = [name]
        for task in filter(None, map(self.tasks.get, self.in_order)):
            if any(source in found for source, _ in task.inputs):
                found.append(task.name)
        return found[1:]

    def workflow_of(self, flow: Flow) -> FlowWorkflow:
        sets = [each for each in self.set if each.flow in (None, flow.name)]
        tasks = [task for task in self.task if task.active and flows_of(task, [flow])]
        patterns = [(f'task "{task.name}"', task.match) for task in tasks if task.match]
        patterns += [(f'set "{each.name}"', each.match) for each in sets]
        return FlowWorkflow(tuple(patterns), tuple(each.fetch_missing for each in sets if each.fetch_missing))

    def keys(self, flows: Sequence[Flow]) -> Keys:
        """The key fields of each task and set. Raise ValueError if `after` has a cycle."""
        keys = {each.name: each.key for each in self.set}
        for task in filter(None, map(self.tasks.get, self.in_order)):
            if task.inputs:
                fields = [field for source, _ in task.all_of for field in keys[source]]
                either = [keys[source] for source, _ in task.any_of]  # it has the fields that they all have
                fields += [field for key in either for field in key if all(field in each for each in either)]
                keys[task.name] = tuple(dict.fromkeys(fields))
            elif task.key is not None:
                keys[task.name] = task.key
            elif flows_of(task, flows) and not task.schedule:
                keys[task.name] = task.groups
            else:
                keys[task.name] = tuple(dict.fromkeys(("date", *task.key_formats)))
            if task.separate:
                keys[task.name] = tuple(dict.fromkeys((*keys[task.name], *task.for_each)))
        return keys

    @field_validator("config", mode="before")
    @classmethod
    def _find_the_file(cls, value: object, info: ValidationInfo) -> object:
        return base_directory(info) / Path(value).expanduser() if isinstance(value, str | Path) else value

    def check_workflow(self, flows: Sequence[Flow]) -> None:
        """Raise ValueError, with a line for each, if tasks, sets and flows do not fit together."""
        mistakes: list[str] = []
        for flow in flows:
            with _noted(mistakes):
                self._check_flow(flow)
        for each in self.set:
            with _noted(mistakes):
                _check_set(each, [flow.name for flow in flows])
        others = len(mistakes)
        for task in self.task:
            with _noted(mistakes):
                self._check_inputs(task)
        keys: Keys = {}
        if len(mistakes) == others:  # the keys follow from `after`
            with _noted(mistakes):
                keys = self.keys(flows)
        for task in self.task if keys else ():
            with _noted(mistakes, f'task "{task.name}": '):
                _check_join(task, keys)
                _check_key(task, keys, flows_of(task, flows))
                self._check_fields(task, keys[task.name], flows_of(task, flows))
                if task.match and (task.inputs or task.schedule) and not base_path_of(task, flows):
                    raise ValueError("match needs a base_path to scan")
        if mistakes:
            raise ValueError("\n".join(mistakes))

    def _check_flow(self, flow: Flow) -> None:
        for name, count in Counter(name for stage in stages_of(flow) for name in stage).items():
            if name not in self.tasks:
                raise ValueError(f'flow "{flow.name}": there is no task "{name}"{suggest(name, self.tasks)}')
            if count > 1:
                raise ValueError(f'flow "{flow.name}": the task "{name}" is listed {count} times')

    def _check_inputs(self, task: Task) -> None:
        place = f'task "{task.name}": after'
        for source, outcome in task.inputs:
            if source in self.sets:
                outcomes: tuple[str, ...] = (*SET_OUTCOMES, ENDED)
            elif other := self.tasks.get(source):
                outcomes = (*TASK_OUTCOMES, ENDED, *other.messages)
                outcomes += (PROGRESS,) * bool(other.worker) + (LATE,) * bool(other.deadline)
            else:
                hint = suggest(source, [*self.tasks, *self.sets])
                raise ValueError(f'{place}: there is no task or set "{source}"{hint}')
            if outcome not in outcomes:
                raise ValueError(
                    f'{place}: "{source}" has no outcome "{outcome}", only {", ".join(outcomes)}'
                )
        for source, count in Counter(
            name for name, outcome in task.all_of if outcome in TASK_OUTCOMES
        ).items():
            if count > 1:
                raise ValueError(
                    f'{place} waits for all that it lists, and "{source}" ends in only one way: use after_any'
                )

    def _check_fields(self, task: Task, key: Sequence[str], flows: Sequence[Flow]) -> None:
        for value in (*map(str, task.parameters), *task.options.values()):
            variable(value, self.vars)
        if not (task.reads_config and isinstance(self.config, Path)):  # else it is checked with that file
            task.fan_out(self.vars, self.config if isinstance(self.config, dict) else None)
        own = [*TASK_FIELDS, *self.vars, *task.for_each]
        found = [*task.groups, *map(str, range(task.match.groups + 1))] if task.match else []
        ways: list[Collection[str]] = [
            [*own, *found, *ITEM_FIELDS, *(FILE_FIELDS if flow.has_local_files else ())] for flow in flows
        ]
        if task.inputs or task.schedule or not flows:
            expires = any(name in self.sets and o in ("expired", ENDED) for name, o in task.inputs)
            missing = ["missing"] if expires else []
            by_hand = not (task.inputs or task.schedule)  # then it can be given a file
            per_file = (
                task.match or by_hand
            ) and not task.plugin  # a plugin gets all of a scan's files at once
            ways.append([*own, *key, *missing, CHECKLIST, *((*found, *FILE_FIELDS) if per_file else ())])
        for known in ways:
            for template in task.templates():
                template.require_fields(known)
        for template in task.templates():
            _check_formats(template, self.vars.keys() - {*key, *task.groups, *task.for_each})
        for program in (task.command or task.script)[:1]:
            if program.fields.difference(own):
                raise ValueError(f'"{program}": a feed must not choose the program')


@contextlib.contextmanager
def _noted(mistakes: list[str], place: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        mistakes.append(f"{place}{error}")


def _check_set(spec: FileSet, flows: Sequence[str]) -> None:
    if spec.flow is None and len(flows) != 1:
        raise ValueError(f'set "{spec.name}": say which flow brings its files')
    if spec.flow is not None and spec.flow not in flows:
        raise ValueError(f'set "{spec.name}": there is no flow "{spec.flow}"{suggest(spec.flow, flows)}')


def _check_formats(template: Template, variables: Collection[str]) -> None:
    """Try each field on a sample. All are text but the variables, and only `date` is a time."""
    for _, field, form, _ in Formatter().parse(template.text):
        if field is None or "{" in (form or ""):
            continue
        piece = Template(f"{{{field}:{form}}}")
        [name] = piece.fields
        if name == CHECKLIST and field == name and name not in variables:
            raise ValueError(f'"{template}": say which entry is meant, as in {{checklist[model][job id]}}')
        if name not in (*variables, CHECKLIST) and not name.isdecimal():
            try:
                piece.fill({name: DateField.of({name: "20250131"}) if name == "date" else "0" * 1000})
            except PermanentError:
                raise ValueError(
                    f'"{template}": this field cannot be filled. Fields are text, and only date takes '
                    "a shift or a format, as in {date[-1d]} and {date:%Y-%m-%d}"
                ) from None


def _check_key(task: Task, keys: Keys, flows: Sequence[Flow]) -> None:
    key = keys[task.name]
    for name in sorted(task.when.keys() - set(key)):
        raise ValueError(f'when: the key has no field "{name}"{suggest(name, key)}, only {", ".join(key)}')
    for setting in ("when", "deadline", "separate") if flows else ():
        if getattr(task, setting):
            raise ValueError(f'"{setting}" is not for a task that a flow runs on each file')
    if task.deadline and "date" not in key:
        raise ValueError('"deadline" counts from the key field "date", which this task lacks')
    if task.any_of and not key and any(keys[source] for source, _ in task.any_of):
        raise ValueError("after_any: these have no key field in common")


def _check_join(task: Task, keys: Keys) -> None:
    for either in [[source] for source, _ in task.any_of] or [[]]:
        _check_linked(list(dict.fromkeys([*(source for source, _ in task.all_of), *either])), keys)


def _check_linked(apart: Sequence[str], keys: Keys) -> None:
    joined, fields = list(apart[:1]), {field for source in apart[:1] for field in keys[source]}
    while linked := [name for name in apart if name not in joined and fields.intersection(keys[name])]:
        joined += linked
        fields.update(*(keys[name] for name in linked))
    for source in (name for name in apart if name not in joined):
        sides = (f'"{name}" ({", ".join(keys[name]) or "no key"})' for name in (joined[0], source))
        raise ValueError(f"after: {' and '.join(sides)} share no key field to be joined on")


def stages_of(flow: Flow) -> list[tuple[str, ...]]:
    return [(stage,) if isinstance(stage, str) else stage for stage in flow.tasks]


def flows_of(task: Task, flows: Sequence[Flow]) -> list[Flow]:
    return [flow for flow in flows if any(task.name in stage for stage in stages_of(flow))]


def base_path_of(task: Task, flows: Sequence[Flow]) -> str:
    """The task's own, or else the directory of its flow or of the only one. Empty if there is none."""
    if task.base_path:
        return str(task.base_path)
    near = flows_of(task, flows) or flows
    roots = {root for flow in near for root in _directories(flow)}
    return roots.pop() if len(roots) == 1 else ""


def _directories(flow: Flow) -> list[str]:
    if not flow.download:
        return [str(source.watch) for source in flow.source if isinstance(source, WatchSettings)]
    return [flow.root] if flow.root else [str(root) for root in flow.roots]
