"""Which job a person means, who starts a task or a worker by hand."""

import re
import time
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any

import msgspec
from msgspec.structs import replace

from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.template import Template
from pump.config.triggers import Key
from pump.config.types import suggest
from pump.errors import SettingsError
from pump.journal.database import Transaction
from pump.journal.workflow import jobs
from pump.journal.workflow.jobs import Job, JobSpec, JobState
from pump.workflow.graph import TaskGraph


class Hello(msgspec.Struct, frozen=True):
    """What a worker says of itself."""

    name: str
    module: str
    words: list[str]  # its arguments as they were typed, without the settings file
    values: dict[str, Any]  # and as they were parsed
    dates: dict[str, str]  # the values of its date options, as YYYYMMDD


def complete_key(task: Task, fields: Sequence[str], given: Mapping[str, str]) -> Key:
    """A task that time starts, or nothing does, gets what is not given from the present time."""
    for name in given.keys() - set(fields):
        known = ", ".join(fields) or "none"
        raise SettingsError(
            f'task "{task.name}" has no key field "{name}"{suggest(name, fields)}; it has {known}'
        )
    timed = [] if task.inputs else [name for name in fields if name in task.time_formats]
    daily = [name for name in fields if not (task.separate and name in task.for_each)] == ["date"]
    key = (task.key_at(time.time(), timed) if task.schedule or daily else {}) | dict(given)
    return {name: key[name] for name in fields if name in key}


def tasks_of(settings: Settings, hello: Hello) -> list[Task]:
    """A worker that is run as a file, and not as a module, is known by its name alone."""
    tasks = [task for task in settings.task if task.worker == hello.module]
    return tasks or [task for task in settings.task if (task.worker or "").rpartition(".")[2] == hello.name]


def recognise(settings: Settings, hello: Hello) -> tuple[Task | None, Key]:
    """The task that a worker's command line is a job of, and the fields that it shows."""
    readings = [(task, _read(task, hello)) for task in tasks_of(settings, hello)]
    fitting = [(task, fields) for task, fields in readings if fields is not None]
    if not fitting:
        return None, {}
    task, fields = max(fitting, key=lambda pair: sum(not word.fields for word in pair[0].args))
    plain = {name: str(value) for name, value in hello.values.items() if isinstance(value, str | int)}
    only_date = {"date": next(iter(hello.dates.values()))} if len(hello.dates) == 1 else {}
    return task, only_date | plain | hello.dates | fields


def _read(task: Task, hello: Hello) -> Key | None:
    """The fields for which the task's `args` would mean the same as the worker's, or None if none would."""
    typed, positional = _sort(hello.words, hello)
    options, others = _sort([template.text for template in task.args], hello)
    known = (
        {name: str(value) for name, value in hello.values.items() if value is not None} | typed | hello.dates
    )
    pairs = [(text, known[name]) for name, text in options.items() if name in known]
    fields: Key = {}
    for text, word in (*pairs, *zip(others, positional, strict=False)):
        if found := _pattern(text).fullmatch(word):
            fields |= found.groupdict()
        elif not Template(text).fields:
            return None
    return fields


def _sort(words: Sequence[str], hello: Hello) -> tuple[dict[str, str], list[str]]:
    """The values of a command line's options, by the names that argparse gives them, and its other words."""
    options, others, rest = {}, [], iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        name = option.lstrip("-").replace("-", "_")
        if not word.startswith("-"):
            others.append(word)
        elif not isinstance(hello.values.get(name, False), bool):
            options[name] = value if equals else next(rest, "")
    return options, others


def _pattern(text: str) -> re.Pattern[str]:
    pattern, seen = "", set()
    for literal, field, _, _ in Formatter().parse(text):
        named = field and field.isidentifier() and field not in seen
        pattern += re.escape(literal) + (f"(?P<{field}>.*?)" if named else ".*?" if field else "")
        seen.add(field)
    return re.compile(pattern)


def job_of(settings: Settings, task: Task, fields: Key) -> tuple[Key, Key]:
    """The key and the `for_each` fields of a worker's job. Raise SettingsError if the chain would break."""
    names = settings.keys(settings.flow)[task.name]
    key = complete_key(task, names, {name: fields[name] for name in names if name in fields})
    each = {name: fields.get(name, "") for name in (() if task.separate else task.for_each)}
    followed = any(source == task.name for other in settings.task for source, _ in other.inputs)
    if followed and (unknown := [name for name in names if name not in key]):
        raise SettingsError(
            f'the arguments do not tell the "{unknown[0]}" that the tasks after "{task.name}" need: '
            f"use --debug, or pump task run SETTINGS {task.name} {unknown[0]}=..."
        )
    return key, each


def hold(transaction: Transaction, chain: TaskGraph, task: Task, key: Key, each: Key) -> Job | None:
    """The job that a worker started by hand stands for: None if `for_each` has no such job.

    It is one that its run still lacks, or one of several that is done anew, or else that of a new run.
    """
    order = replace(chain.order(task, key), scan=False)

    def find() -> Job | None:
        states = [
            JobState.HELD,
            JobState.DEAD,
            *([JobState.DONE] if len(chain.fan_outs[task.name]) > 1 else []),
        ]
        job = jobs.latest(transaction, JobSpec(key=key, each=each).identity(task.name), states)
        return None if job and job.damage else job

    if each not in chain.fan_outs[task.name]:
        return None
    if not find():
        chain.start(transaction, task, order, state=JobState.HELD)
    return find()
