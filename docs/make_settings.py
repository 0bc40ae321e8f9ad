"""Write the tables of settings.md from the models: python docs/make_settings.py"""

import json
import typing
from pathlib import Path

from pydantic import BaseModel

from pump import Settings
from pump.config.brokers import BrokerSettings
from pump.config.maps import CatalogueSettings
from pump.config.remote import Remote, S3Remote
from pump.config.schedule import ScheduleSettings
from pump.config.sources import PollSettings, SourceSettings, WatchSettings
from pump.config.types import parse_duration, parse_size

PAGE = Path(__file__).with_name("settings.md")
MARKER = "<!-- What follows is written by make_settings.py, from the models' docstrings. -->\n"
KINDS = {
    SourceSettings: [BrokerSettings, WatchSettings, PollSettings, CatalogueSettings, ScheduleSettings],
    Remote: [Remote, S3Remote],
}


def within(annotation):
    """An annotation, and all that it is made of."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from within(argument)


def default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if (
        value is None
        or isinstance(value, BaseModel)
        or (isinstance(value, str | tuple | dict | frozenset) and not value)
    ):
        return ""
    parsers = {getattr(part, "func", None) for part in (*field.metadata, *within(field.annotation))}
    units = {"d": 86_400, "h": 3600, "m": 60, "s": 1} if parse_duration in parsers else {}
    units = {"MiB": 2**20, "KiB": 2**10} if parse_size in parsers else units
    for unit, size in units.items():
        if value and value % size == 0:
            value = f"{value // size:.0f}{unit}"
            break
    return f"`{json.dumps(sorted(value) if isinstance(value, frozenset) else value, default=str)}`"


def tables(model, key="", many=False):
    title = f"`[[{key}]]`" if many else f"`[{key}]`" if key else "Top level"
    lines = [
        f"\n## {title}\n\n{' '.join(model.__doc__.split())}\n\n| Key | Default | Meaning |\n|---|---|---|"
    ]
    nested = []
    for name, field in sorted(model.model_fields.items(), key=lambda entry: position(model, entry[0])):
        if model is S3Remote and name in Remote.model_fields:
            continue
        shown = "" if (model, name) == (Settings, "state") else default(field)
        meaning = " ".join(field.description.split()).replace("|", "\\|")
        lines.append(f"| `{name}` | {shown} | {meaning} |")
        parts = (part for part in within(field.annotation) if typing.get_origin(part) is None)
        models = [part for part in parts if isinstance(part, type) and issubclass(part, BaseModel)]
        models = [kind for inner in models for kind in KINDS.get(inner, [inner])]
        nested += [(inner, f"{key}.{name}".lstrip("."), inner is not field.annotation) for inner in models]
    return "\n".join(lines) + "\n" + "".join(tables(*inner) for inner in nested)


def position(model, name):
    """A model's own keys come before those that it inherits, but a name comes first."""
    owners = [base for base in model.__mro__ if name in vars(base).get("__annotations__", {})]
    return name != "name", model.__mro__.index(owners[0])


def page():
    return PAGE.read_text().partition(MARKER)[0] + MARKER + tables(Settings)


if __name__ == "__main__":
    PAGE.write_text(page())
