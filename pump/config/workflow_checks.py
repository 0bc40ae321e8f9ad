"""How the settings' tasks, sets and flows must fit together."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from string import Formatter

from pump.config.dates import DateField
from pump.config.flow import Flow
from pump.config.sets import SET_OUTCOMES, FileSet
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
from pump.config.types import suggest
from pump.config.workflow import (
    CHECKLIST,
    PROGRESS,
    Keys,
    WorkflowSettings,
    base_path_of,
    flows_of,
    stages_of,
)
from pump.errors import PermanentError


def check_workflow(workflow: WorkflowSettings, flows: Sequence[Flow]) -> None:
    """Raise ValueError, with a line for each, if tasks, sets and flows do not fit together."""
    mistakes: list[str] = []
    for flow in flows:
        with _noted(mistakes):
            _check_flow(workflow, flow)
    for each in workflow.set:
        with _noted(mistakes):
            _check_set(each, [flow.name for flow in flows])
    others = len(mistakes)
    for task in workflow.task:
        with _noted(mistakes):
            _check_inputs(workflow, task)
    keys: Keys = {}
    if len(mistakes) == others:  # the keys follow from `after`
        with _noted(mistakes):
            keys = workflow.keys(flows)
    for task in workflow.task if keys else ():
        with _noted(mistakes, f'task "{task.name}": '):
            _check_join(task, keys)
            _check_key(task, keys, flows_of(task, flows))
            _check_fields(workflow, task, keys[task.name], flows_of(task, flows))
            if task.match and (task.inputs or task.schedule) and not base_path_of(task, flows):
                raise ValueError("match needs a base_path to scan")
    if mistakes:
        raise ValueError("\n".join(mistakes))


def _check_flow(workflow: WorkflowSettings, flow: Flow) -> None:
    for name, count in Counter(name for stage in stages_of(flow) for name in stage).items():
        if name not in workflow.tasks:
            raise ValueError(f'flow "{flow.name}": there is no task "{name}"{suggest(name, workflow.tasks)}')
        if count > 1:
            raise ValueError(f'flow "{flow.name}": the task "{name}" is listed {count} times')


def _check_inputs(workflow: WorkflowSettings, task: Task) -> None:
    place = f'task "{task.name}": after'
    for source, outcome in task.inputs:
        if source in workflow.sets:
            outcomes: tuple[str, ...] = (*SET_OUTCOMES, ENDED)
        elif other := workflow.tasks.get(source):
            outcomes = (*TASK_OUTCOMES, ENDED, *other.messages)
            outcomes += (PROGRESS,) * bool(other.worker) + (LATE,) * bool(other.deadline)
        else:
            hint = suggest(source, [*workflow.tasks, *workflow.sets])
            raise ValueError(f'{place}: there is no task or set "{source}"{hint}')
        if outcome not in outcomes:
            raise ValueError(f'{place}: "{source}" has no outcome "{outcome}", only {", ".join(outcomes)}')
    for source, count in Counter(name for name, outcome in task.all_of if outcome in TASK_OUTCOMES).items():
        if count > 1:
            raise ValueError(
                f'{place} waits for all that it lists, and "{source}" ends in only one way: use after_any'
            )


def _check_fields(workflow: WorkflowSettings, task: Task, key: Sequence[str], flows: Sequence[Flow]) -> None:
    for value in (*map(str, task.parameters), *task.options.values()):
        variable(value, workflow.vars)
    if not (task.reads_config and isinstance(workflow.config, Path)):  # else it is checked with that file
        task.fan_out(workflow.vars, workflow.config if isinstance(workflow.config, dict) else None)
    own = [*TASK_FIELDS, *workflow.vars, *task.for_each]
    found = [*task.groups, *map(str, range(task.match.groups + 1))] if task.match else []
    ways: list[Collection[str]] = [
        [*own, *found, *ITEM_FIELDS, *(FILE_FIELDS if flow.has_local_files else ())] for flow in flows
    ]
    if task.inputs or task.schedule or not flows:
        expires = any(name in workflow.sets and o in ("expired", ENDED) for name, o in task.inputs)
        missing = ["missing"] if expires else []
        by_hand = not (task.inputs or task.schedule)  # then it can be given a file
        per_file = (task.match or by_hand) and not task.plugin  # a plugin gets all of a scan's files at once
        ways.append([*own, *key, *missing, CHECKLIST, *((*found, *FILE_FIELDS) if per_file else ())])
    for known in ways:
        for template in task.templates():
            template.require_fields(known)
    for template in task.templates():
        _check_formats(template, workflow.vars.keys() - {*key, *task.groups, *task.for_each})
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
