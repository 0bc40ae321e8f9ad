"""Checking a key that an operator has typed against the settings that say what its fields look like."""

import re
from collections.abc import Iterator, Mapping

from pump.config.dates import DATE_FORMATS, parse_time
from pump.config.sets import FileSet
from pump.config.tasks import Task
from pump.config.triggers import Key
from pump.config.types import suggest
from pump.config.workflow import WorkflowSettings
from pump.errors import SettingsError

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|.", re.DOTALL)  # an escape, a class or a character


def checked(settings: WorkflowSettings, name: str, fields: tuple[str, ...], given: Mapping[str, str]) -> Key:
    """The given fields, in the order of `fields` and spelt as their files or schedule spell them.

    Raise SettingsError for a field that is not there, and for a value that no run could have.
    """
    for field in sorted(given.keys() - set(fields)):
        kind = "task" if name in settings.tasks else "set"
        raise SettingsError(
            f'{kind} "{name}" has no key field "{field}"{suggest(field, fields)}; '
            f"it has {', '.join(fields) or 'none'}"
        )
    return {field: _value(settings, name, field, given[field]) for field in fields if field in given}


def checked_date(settings: WorkflowSettings, given: Key) -> Key:
    """The same for a key that picks runs of any task or set. Only its date can be judged."""
    if "date" in given and not parse_time(given["date"], *DATE_FORMATS):
        specs = [spec for name in settings.in_order for spec in _origins(settings, name, "date")]
        if specs and all(_complaint(spec, "date", given["date"]) for spec in specs):
            raise SettingsError(f"date={given['date']} is not a date such as 20250131")
    return given


def _value(settings: WorkflowSettings, name: str, field: str, value: str) -> str:
    date = parse_time(value, *DATE_FORMATS) if field == "date" else None
    spellings = [value, *(date[0].strftime(form) for form in DATE_FORMATS)] if date else [value]
    complaints = []
    for origin in _origins(settings, name, field):
        found = {spelling: _complaint(origin, field, spelling) for spelling in spellings}
        if fitting := [spelling for spelling, complaint in found.items() if not complaint]:
            return fitting[0]
        complaints.append(found[value])
    if complaints:
        raise SettingsError(f"{field}={value} {complaints[0]}")
    return value


def _origins(settings: WorkflowSettings, name: str, field: str) -> Iterator[Task | FileSet]:
    """The tasks and sets that begin the chains to this one, and give them this field."""
    for each in (name, *settings.upstream(name)):
        if spec := settings.sets.get(each):
            if field in spec.key:
                yield spec
        elif not (task := settings.tasks[each]).inputs and (
            field in (*task.groups, *task.key_formats, *(("date",) if task.key is None else task.key))
        ):
            yield task


def _complaint(origin: Task | FileSet, field: str, value: str) -> str:
    not_a_date = "" if parse_time(value, *DATE_FORMATS) else "is not a date such as 20250131"
    if origin.match and field in origin.match.groupindex:
        if (group := _group(origin.match.pattern, field)) and not group.fullmatch(value):
            return f'does not fit {group.pattern} in the match of "{origin.name}"'
        return not_a_date if field == "date" and re.fullmatch(r"\d{4}-?\d\d-?\d\d", value) else ""
    if field == "date" and field not in origin.key_formats:
        return not_a_date
    form = origin.time_formats.get(field) if origin.schedule or field in origin.key_formats else None
    return f'is not of the form {form}, as "{origin.name}" has it' if form and _misfits(value, form) else ""


def _misfits(value: str, form: str) -> bool:
    """Only plain formats are judged: `strptime` cannot read back all that `strftime` writes."""
    plain = re.fullmatch(r"%[HM]|%Y([^%]*%[mdHM])*", form)
    return bool(plain and not parse_time(value, form))


def _group(pattern: str, name: str) -> re.Pattern[str] | None:
    """One named group as a pattern of its own. None if it means something else without the rest."""
    if f"(?P<{name}>" not in pattern or re.search(r"\(\?([aiLmsux]|<?[=!]|P=|\()|\\[1-9bB]", pattern):
        return None
    text, depth = "", 1
    for token in _TOKEN.findall(pattern.partition(f"(?P<{name}>")[2]):
        if not (depth := depth + (token == "(") - (token == ")")):
            break
        text += token
    return re.compile(text)
