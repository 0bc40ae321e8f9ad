"""Settings for tasks and sets, and what follows from them."""

import graphlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from pump.config.flow import Flow
from pump.config.notices import Notices
from pump.config.pattern import TimedPattern
from pump.config.sets import FileSet
from pump.config.sources import WatchSettings
from pump.config.tasks import (
    Task,
)
from pump.config.template import Template
from pump.config.types import ONE_OR_MORE, LocalPath, Model, Period, base_directory, suggest
from pump.errors import SettingsError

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
