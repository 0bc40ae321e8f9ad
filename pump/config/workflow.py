"""Settings for tasks and sets, and how they must fit together."""

import graphlib
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from pump.config.flow import Flow
from pump.config.notices import Notices
from pump.config.pattern import TimedPattern
from pump.config.sets import SET_OUTCOMES, FileSet
from pump.config.sources import WatchSettings
from pump.config.tasks import FILE_FIELDS, ITEM_FIELDS, TASK_FIELDS, TASK_OUTCOMES, Task, variable
from pump.config.template import Template
from pump.config.types import ONE_OR_MORE, LocalPath, Model, Period, base_directory, suggest
from pump.errors import SettingsError

PROGRESS = "progress"  # a message type that every worker may send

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

    def workflow_of(self, flow: Flow) -> FlowWorkflow:
        sets = [each for each in self.set if each.flow in (None, flow.name)]
        tasks = [task for task in self.task if task.active and flows_of(task, [flow])]
        patterns = [(f'task "{task.name}"', task.match) for task in tasks if task.match]
        patterns += [(f'set "{each.name}"', each.match) for each in sets]
        return FlowWorkflow(tuple(patterns), tuple(each.fetch_missing for each in sets if each.fetch_missing))

    def keys(self, flows: Sequence[Flow]) -> Keys:
        """The key fields of each task and set. Raise ValueError if `after` has a cycle."""
        keys = {each.name: each.key for each in self.set}
        graph = {task.name: [source for source, _ in task.inputs] for task in self.task}
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f'"after" has a cycle: {" -> ".join(error.args[1])}') from None
        for task in (self.tasks[name] for name in order if name in graph):
            if task.after:
                keys[task.name] = tuple(dict.fromkeys(f for source in graph[task.name] for f in keys[source]))
            elif task.key is not None:
                keys[task.name] = task.key
            elif flows_of(task, flows) and not task.schedule:
                keys[task.name] = task.groups
            else:
                keys[task.name] = tuple(dict.fromkeys(("date", *task.key_formats)))
        return keys

    @field_validator("config", mode="before")
    @classmethod
    def _find_the_file(cls, value: object, info: ValidationInfo) -> object:
        return base_directory(info) / Path(value).expanduser() if isinstance(value, str | Path) else value

    def check_workflow(self, flows: Sequence[Flow]) -> None:
        """Raise ValueError if tasks, sets and flows do not fit together."""
        for name, count in Counter(each.name for each in (*self.task, *self.set)).items():
            if count > 1:
                raise ValueError(f'{count} tasks or sets are named "{name}"')
        for flow in flows:
            self._check_flow(flow)
        for each in self.set:
            _check_set(each, [flow.name for flow in flows])
        for task in self.task:
            self._check_inputs(task)
        keys = self.keys(flows)
        for task in self.task:
            try:
                _check_join(task, keys)
                self._check_fields(task, keys[task.name], flows_of(task, flows))
                if task.match and (task.after or task.schedule) and not base_path_of(task, flows):
                    raise ValueError("match needs a base_path to scan")
            except ValueError as error:
                raise ValueError(f'task "{task.name}": {error}') from None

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
                outcomes: Sequence[str] = SET_OUTCOMES
            elif other := self.tasks.get(source):
                outcomes = (*TASK_OUTCOMES, *other.messages, *([PROGRESS] if other.worker else []))
            else:
                hint = suggest(source, [*self.tasks, *self.sets])
                raise ValueError(f'{place}: there is no task or set "{source}"{hint}')
            if outcome not in outcomes:
                raise ValueError(
                    f'{place}: "{source}" has no outcome "{outcome}", only {", ".join(outcomes)}'
                )
        for source, count in Counter(
            name for name, outcome in task.inputs if outcome in TASK_OUTCOMES
        ).items():
            if count > 1:
                raise ValueError(f'{place} waits for all that it lists, and "{source}" ends in only one way')

    def _check_fields(self, task: Task, key: Sequence[str], flows: Sequence[Flow]) -> None:
        for value in (*map(str, task.parameters), *task.options.values()):
            variable(value, self.vars)
        own = [*TASK_FIELDS, *self.vars, *task.fan_out(self.vars)[0]]
        found = [*task.groups, *map(str, range(task.match.groups + 1))] if task.match else []
        ways: list[Collection[str]] = [
            [*own, *found, *ITEM_FIELDS, *(FILE_FIELDS if flow.has_local_files else ())] for flow in flows
        ]
        if task.after or task.schedule or not flows:
            missing = (
                ["missing"] if any(name in self.sets and o == "expired" for name, o in task.inputs) else []
            )
            by_hand = not (task.after or task.schedule)  # then it can be given a file
            per_file = (
                task.match or by_hand
            ) and not task.plugin  # a plugin gets all of a scan's files at once
            ways.append([*own, *key, *missing, *((*found, *FILE_FIELDS) if per_file else ())])
        for known in ways:
            for template in task.templates():
                template.require_fields(known)
        for program in (task.command or task.script)[:1]:
            if program.fields.difference(own):
                raise ValueError(f'"{program}": a feed must not choose the program')


def _check_set(spec: FileSet, flows: Sequence[str]) -> None:
    if spec.flow is None and len(flows) != 1:
        raise ValueError(f'set "{spec.name}": say which flow brings its files')
    if spec.flow is not None and spec.flow not in flows:
        raise ValueError(f'set "{spec.name}": there is no flow "{spec.flow}"{suggest(spec.flow, flows)}')


def _check_join(task: Task, keys: Keys) -> None:
    apart = list(dict.fromkeys(source for source, _ in task.inputs))
    joined, fields = apart[:1], {field for source in apart[:1] for field in keys[source]}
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
