"""The tables that a settings file can have, and what to tell of a key that is in none or in the wrong one."""

import ast
import difflib
import functools
import inspect
import itertools
import textwrap
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pump.config.brokers import BrokerSettings
from pump.config.maps import CatalogueSettings
from pump.config.quantities import parse_duration, parse_size
from pump.config.remote import Remote, S3Remote
from pump.config.schedule import ScheduleSettings
from pump.config.settings import Settings
from pump.config.sources import PollSettings, SourceSettings, WatchSettings
from pump.config.types import Model, suggest

# The models that a table may have, with what tells each from the others.
KINDS: dict[type[BaseModel], dict[type[BaseModel], str]] = {
    SourceSettings: {
        BrokerSettings: "of a broker",
        WatchSettings: "with watch",
        PollSettings: "with poll",
        CatalogueSettings: "with poll and map",
        ScheduleSettings: "with schedule",
    },
    Remote: {Remote: "", S3Remote: "for s3:// or sqs://"},
}
_TOPICS = 'write topics in [[flow.source]], each with its prefix, as in topics = ["v02.post.*.WXO-DD.#"]'
_OF_SR3 = {
    "subtopic": _TOPICS,
    "topicprefix": _TOPICS,
    "broker": "a broker is the url of a [[flow.source]]",
    "postbroker": "a broker to announce on is the url of a [[flow.publish]]",
    "queuename": "write queue, in [[flow.source]]",
}


class Table(NamedTuple):
    """One kind of table."""

    model: type[BaseModel]
    key: str = ""  # as in its heading; empty for the top of the file
    many: bool = False
    kind: str = ""

    @property
    def heading(self) -> str:
        return f"[[{self.key}]]" if self.many else f"[{self.key}]"

    def inner(self, name: str) -> list["Table"]:
        """The tables that one of its keys can hold."""
        annotation = self.model.model_fields[name].annotation
        many = any(typing.get_origin(part) is tuple for part in parts_of(annotation))
        return [
            Table(model, f"{self.key}.{name}".lstrip("."), many, kind)
            for part in parts_of(annotation)
            if typing.get_origin(part) is None and isinstance(part, type) and issubclass(part, BaseModel)
            for model, kind in KINDS.get(part, {part: ""}).items()
        ]


def parts_of(annotation: Any) -> Iterator[Any]:
    """An annotation, and all that it is made of."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts_of(argument)


@functools.cache
def all_tables() -> list[Table]:
    tables = [Table(Settings)]
    for table in tables:
        tables += [inner for name in table.model.model_fields for inner in table.inner(name)]
    return tables


@functools.cache
def meanings(model: type[BaseModel]) -> dict[str, str]:
    """The docstring of each of a model's keys."""
    found = {name: field.description for name, field in model.model_fields.items() if field.description}
    for base in reversed(model.__mro__):
        if issubclass(base, Model):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            assert isinstance(definition, ast.ClassDef)
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def default_of(field: FieldInfo) -> Any:
    """A key's default as it would be written, or None if it has none or an empty one."""
    value: Any = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or (isinstance(value, str | tuple | dict | frozenset) and not value):
        return None
    parsers = {getattr(part, "func", None) for part in (*field.metadata, *parts_of(field.annotation))}
    units = {"d": 86_400, "h": 3600, "m": 60, "s": 1} if parse_duration in parsers else {}
    units = {"MiB": 2**20, "KiB": 2**10} if parse_size in parsers else units
    for unit, size in units.items():
        if isinstance(value, int | float) and value and value % size == 0:
            return f"{value // size:.0f}{unit}"
    if isinstance(value, frozenset):
        return sorted(value)
    return value if isinstance(value, int | float | tuple | None) else str(value)


def unknown_key(key: str, model: type[BaseModel]) -> str:
    """The message for a key that this model lacks."""
    if advice := _OF_SR3.get(key.lower().replace("_", "")):
        return f'unknown key "{key}": {advice}'
    here = next((table.key for table in all_tables() if table.model is model), "")
    homes = [table for table in all_tables() if key in table.model.model_fields]
    # A key is most often written below the heading of a table that follows its own.
    homes = [table for table in homes if here.startswith(table.key)] or homes
    if not homes:
        return f'unknown key "{key}"{suggest(key, model.model_fields)}'
    near = suggest(key, difflib.get_close_matches(key, model.model_fields, cutoff=0.85))
    return f'unknown key "{key}"{near}: {_whereabouts(key, homes, here)}'


def _whereabouts(key: str, homes: list[Table], here: str) -> str:
    home = homes[0]
    if (inner := home.inner(key)) and inner[0].many:
        return f"its heading is {inner[0].heading}"
    if not home.key:
        return "it belongs at the top of the file, above the first [table]"
    if here.startswith(f"{home.key}."):
        return f"it belongs in {home.heading}, above the first [[{home.key}.…]] table"
    plain = {table.key for table in homes if not table.kind}
    places = (table.heading if table.key in plain else f"{table.heading} {table.kind}" for table in homes)
    return f"it belongs in {' or '.join(dict.fromkeys(places))}"
