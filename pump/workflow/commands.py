"""Every kind of task, compiled to one subprocess call. Nothing here does I/O."""

import itertools
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import Any

from pump.config.dates import DateField
from pump.config.endpoint import hide_secrets
from pump.config.quantities import format_duration
from pump.config.settings import Settings
from pump.config.tasks import CRASH, FAILURE, SUCCESS, Task, variable
from pump.config.template import Template
from pump.config.workflow import CHECKLIST, PROGRESS
from pump.errors import PermanentError
from pump.journal.workflow.jobs import JobResult, JobSpec
from pump.processes.last_line import last_line_of
from pump.workflow.launcher import Call, Exit
from pump.workflow.workers.library import COMPAT

# -P keeps the working directory off the module path, as it is when the settings are checked.
PYTHON = (sys.executable, "-P", "-m")
PLUGIN_HOST = (*PYTHON, "pump.workflow.plugins.host")

_NEGATIVE_NUMBER = re.compile(r"-\d+\.\d+")
_SHELL = re.compile(r"(.*/)?(a|ba|c|da|fi|k|mk|tc|z)?sh")
_SHELL_LINE_OPTION = re.compile(r"-[a-z]*c[a-z]*")
_ONE_LINER = re.compile(
    r"""(^|[ /]) ( python[\d.]* (\ -\w+)* \ -\w*c
                 | (perl|ruby|node|julia|Rscript) (\ -\S+)* \ -\w*[eE]
                 | psql (\ .*)? \ -\w*c
                 | (mysql|mariadb) (\ .*)? \ -\w*e ) $""",
    re.VERBOSE,
)
_QUOTED_FIELD = re.compile(r"""(['"]).*{.*}.*\1""", re.DOTALL)  # quotes are for a program that parses them
_PLAIN = re.compile(r"(?!-)[\w@%+=:,./-]*")  # means nothing to a shell, in quotes or not


def environment(settings: Settings) -> dict[str, str]:
    """Workers and plugins import from the plugins folder, and what they print is not held back."""
    path = filter(None, (COMPAT, settings.plugins, os.environ.get("PYTHONPATH")))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), "PYTHONUNBUFFERED": "1"}


def directory(settings: Settings) -> Path:
    return settings.file.parent if settings.file else Path.cwd()


def worker_init(settings: Settings, task: Task | None) -> dict[str, Any]:
    """What a worker is told when it starts."""
    return {
        "config": settings.config,
        "logs": settings.worker_logs or settings.state / "logs",
        "messages": [SUCCESS, FAILURE, CRASH, PROGRESS, *(task.messages if task else ())],
    }


class CommandBuilder:
    """One job with its fields. `files` are as they are now, and `local_path` is that of the only one."""

    def __init__(
        self, settings: Settings, task: Task, order: JobSpec, files: Sequence[str], local_path: str | None
    ) -> None:
        self._settings = settings
        self._task = task
        self._files = list(files)
        self._base_path = order.base_path or str(directory(settings))
        own = {"task": task.name, "base_path": self._base_path, "aoi": task.aoi, "processor": task.processor}
        outside = order.key | order.fields
        self._numbered: tuple[str, ...] = ()
        if local_path is not None and len(files) == 1:
            path = Path(files[0])
            outside |= {"path": files[0], "dir": str(path.parent), "local_path": local_path}
            outside |= {"name": path.name, "stem": path.stem, "suffix": path.suffix}
        if local_path is not None and task.match and (found := task.match.search(local_path)):
            outside |= found.groupdict("")
            self._numbered = (found[0], *found.groups(""))
        self._fields: dict[str, object] = {"missing": ""} | settings.vars | own | outside | order.each
        if "date" in (texts := outside | order.each):
            self._fields["date"] = DateField.of(texts)
        self._untrusted = outside.keys() - order.each.keys() | set(map(str, range(len(self._numbered))))
        if CHECKLIST not in self._fields:
            self._fields[CHECKLIST] = order.checklist
            self._untrusted.add(CHECKLIST)

    def call(self) -> Call:
        task = self._task
        if task.command:
            arguments = self._words(task.command)
        elif task.script:
            fixed = (self._base_path, task.aoi, task.processor)
            arguments = [*self._words(task.script), *fixed, *self._parameters(), *self._files]
        elif task.worker:
            arguments = [
                *PYTHON,
                task.worker,
                str(self._settings.file or "settings"),
                *self._words(task.args),
            ]
        else:
            arguments = list(PLUGIN_HOST)
        variables = environment(self._settings) if task.worker or task.plugin else None
        if variables and task.java and (folder := self._settings.plugins):
            places = (str(folder), str(folder / "*"), variables.get("CLASSPATH"))
            variables["CLASSPATH"] = os.pathsep.join(filter(None, places))
        return Call(
            arguments, directory(self._settings), variables, task.time_limit, task.worker or task.plugin or ""
        )

    def init_message(self) -> dict[str, Any]:
        """What a worker or plugin is told over its link."""
        task = self._task
        if task.worker:
            return worker_init(self._settings, task)
        options = {name: self._value(value) for name, value in task.options.items()}
        names = [self._base_path, task.aoi, task.processor, task.name]
        arguments = [*names, options, [task.java or task.plugin, *self._parameters()], self._files or None]
        return {"plugin": task.plugin, "arguments": arguments}

    def result(self) -> str | None:
        return self._task.result.fill(self._fields, self._numbered) if self._task.result else None

    def _value(self, value: object) -> Any:
        if isinstance(value, str) and value.startswith("@@"):
            return value[1:]
        return value if (found := variable(value, self._settings.vars)) is None else found

    def _parameters(self) -> list[str]:
        words = []
        for template in self._task.parameters:
            if (found := variable(template.text, self._settings.vars)) is None:
                words += self._words([Template(self._value(template.text))])
            else:
                words += map(_text, found if isinstance(found, list) else [found])
        return words

    def _words(self, templates: Sequence[Template]) -> list[str]:
        words: list[str] = []
        for template in templates:
            word = template.fill(self._fields, self._numbered)
            from_outside = not template.prefix and template.fields & self._untrusted
            if (
                from_outside
                and word.startswith("-")
                and not ("--" in words or _NEGATIVE_NUMBER.fullmatch(word))
            ):
                raise PermanentError(
                    f'"{template}" became "{word}", which the program would take for an option: '
                    'use {path}, or put "--" before it'
                )
            if _awaits_code(words) or _QUOTED_FIELD.search(template.text):
                self._require_plain(template)
            words.append(word)
        return words

    def _require_plain(self, line: Template) -> None:
        for name in filter(None, (field for _, field, _, _ in Formatter().parse(line.text))):
            field = Template(f"{{{name}}}")
            if not field.fields & self._untrusted - {"missing"}:  # members are named by the settings
                continue
            value = field.fill(self._fields, self._numbered)
            if not (_PLAIN.fullmatch(value) or _NEGATIVE_NUMBER.fullmatch(value)):
                raise PermanentError(
                    f'{{{name}}} is "{value}", which could be taken for code here: keep it out of '
                    f'the line, as in ["sh", "-c", \'wc "$1"\', "sh", "{{{name}}}"]'
                )


def _awaits_code(words: Sequence[str]) -> bool:
    """Whether these end in `sh -c`, `perl -e` or the like, or call ssh, which gives its words to a shell."""
    if _ONE_LINER.search(" ".join(words)) or any(os.path.basename(word) == "ssh" for word in words):
        return True
    options = itertools.takewhile(lambda word: word.startswith("-"), reversed(words))
    return any(map(_SHELL_LINE_OPTION.fullmatch, options)) and any(map(_SHELL.fullmatch, words))


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def judge(task: Task, exit: Exit, report: Mapping[str, Any] | None) -> JobResult:
    """`report` is the last word of a worker or plugin. Without one, it has not got to its end."""
    code, output = exit

    def failed(outcome: str, error: str) -> JobResult:
        return JobResult(outcome, error, output=output, last_line=last_line_of(hide_secrets(output)))

    if code is None:
        return JobResult(
            CRASH, f"ended after its time limit of {format_duration(task.time_limit)}", "", output
        )
    if code < 0:
        return failed(CRASH, f"ended by signal {-code} ({signal.strsignal(-code)})")
    if task.worker or task.plugin:
        if report is None or (code and report.get("outcome") == SUCCESS):
            return failed(CRASH, f"exit code {code} without a result")
        if task.worker:
            return JobResult(**report, output=output)
        code = report["code"]
    if code == 0 or code in task.ok_exit_codes:
        return JobResult(SUCCESS, output=output)
    return failed(FAILURE, f"exit code {code}")
