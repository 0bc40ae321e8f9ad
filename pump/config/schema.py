"""The JSON Schema of a settings file, as people write it: a duration is text, and one value is a list."""

import re
import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pump import registry
from pump.config.maps import Map, presets
from pump.config.outputs import Send
from pump.config.quantities import parse_duration, parse_size
from pump.config.remote import Remote
from pump.config.schedule import ScheduleSettings
from pump.config.settings import Settings
from pump.config.sources import SourceSettings
from pump.config.tables import default_of, meanings
from pump.config.tasks import Task, Words
from pump.config.triggers import expand
from pump.config.types import ANY_CASE, ONE_OR_MORE

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_SCALAR: Schema = {"type": ["string", "number"]}
_VARIABLE = r"\$\{"  # any value may come from the environment
_NUMBER = r"\s*\d+(\.\d+)?\s*"
_VALUES: Schema = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_PLAIN = {bool: "boolean", int: "integer", float: "number"}


def _or_text(kind: str, pattern: str = "") -> Schema:
    return {"type": [kind, "string"], "pattern": "|".join(filter(None, (pattern, _VARIABLE)))}


def _any_case(words: Iterable[str]) -> str:
    """JSON Schema's patterns have no flag for this."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))


# What validators take, where that is not the type that they give.
_BY_VALIDATOR: dict[object, Schema] = {
    parse_duration: _or_text("number", rf"^({_NUMBER}({_any_case(['ms|s|min|m|h|d|w'])})\s*)*({_NUMBER})?$"),
    parse_size: _or_text("number", rf"^{_NUMBER}({_any_case(['(k|m|g|t)i?b|b'])})?\s*$"),
    expand: _VALUES,
    typing.get_args(Words)[1].func: {"type": "array", "items": _SCALAR},
}
_BY_KEY: dict[tuple[type[BaseModel], str], Schema] = {
    (ScheduleSettings, "url"): {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]},
    (Settings, "monitor"): {"type": ["string", "integer"]},
    (Task, "env"): {"type": "object", "additionalProperties": _SCALAR},
    (Task, "for_each"): {"type": ["object", "array", "string", "number"]},
    (Task, "priority"): _or_text("integer", f"^({_any_case(['min', 'norm', 'max'])})$"),
}


def json_schema() -> Schema:
    """It has the keys of every installed adapter. How values must fit together is left to `pump check`."""
    writer = _Writer()
    top = writer.table(Settings)
    del top["required"]  # `state` follows from the file's name
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "pump settings"}
    return heading | top | {"definitions": writer.definitions}


def _kinds(model: type[BaseModel]) -> list[type[BaseModel]]:
    def adapters(*groups: registry.Registry[Any]) -> list[Any]:
        return [group.get(name) for group in groups for name in group.names()]

    if model is SourceSettings:
        return [adapter.settings for adapter in adapters(registry.SOURCES)]
    if model is Send:
        return [Send, *(adapter.settings or Send for adapter in adapters(registry.DESTINATIONS))]
    if model is Remote:
        servers = adapters(registry.TRANSFERS, registry.BROKERS, registry.DESTINATIONS)
        return [Remote, *(adapter.remote or Remote for adapter in servers)]
    return [model]


def _any_of(schemas: Iterable[Schema]) -> Schema:
    different: list[Schema] = []
    for schema in schemas:
        different += [each for each in schema.get("anyOf", [schema]) if each not in different]
    return different[0] if len(different) == 1 else {"anyOf": different}


class _Writer:
    """Turns annotations into schemas, and collects a definition for each kind of table."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[type[BaseModel], str] = {}

    def table(self, model: type[BaseModel]) -> Schema:
        fields = model.model_fields
        required = [name for name, field in fields.items() if field.is_required()]
        return {
            "type": "object",
            "description": " ".join((model.__doc__ or "").split()),
            "properties": {name: self._key(model, name, field) for name, field in fields.items()},
            "additionalProperties": False,
        } | ({"required": required} if required else {})

    def _key(self, model: type[BaseModel], name: str, field: FieldInfo) -> Schema:
        schema = _BY_KEY.get((model, name)) or self._value(field.annotation, field.metadata)
        if "$ref" in schema:  # what stands beside a reference is ignored
            schema = {"allOf": [schema]}
        schema = schema | {"description": meanings(model).get(name, "")}
        return schema if (default := default_of(field)) is None else schema | {"default": default}

    def _value(self, annotation: Any, metadata: Iterable[Any] = ()) -> Schema:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        marks = [inner for each in metadata for inner in getattr(each, "metadata", [each])]
        if origin is Annotated:
            return self._value(arguments[0], [*arguments[1:], *marks])
        for mark in marks:
            if schema := _BY_VALIDATOR.get(getattr(mark, "func", None)):
                return schema
        if origin in (typing.Union, types.UnionType):
            return _any_of(self._value(each, marks) for each in arguments if each is not type(None))
        if origin in (tuple, list, frozenset):
            return self._list(arguments, one_or_more=ONE_OR_MORE in marks, fixed=origin is tuple)
        if origin is dict:
            return {"type": "object", "additionalProperties": self._value(arguments[1])}
        if origin is Literal:
            return _choice(arguments, any_case=ANY_CASE in marks)
        if annotation in _PLAIN:
            return _or_text(_PLAIN[annotation]) | _bounds(marks)
        return {} if annotation is Any else self._instance(annotation)

    def _list(self, arguments: tuple[Any, ...], *, one_or_more: bool, fixed: bool) -> Schema:
        item = self._value(arguments[0])
        if fixed and Ellipsis not in arguments:
            return {"type": "array", "items": item, "minItems": len(arguments), "maxItems": len(arguments)}
        if one_or_more and "$ref" in item:  # with anyOf, an editor would mark the whole list for one mistake
            return {"type": ["array", "object"], "items": item, "if": {"type": "object"}, "then": item}
        return _any_of([{"type": "array", "items": item}, *[item] * one_or_more])

    def _instance(self, kind: Any) -> Schema:
        if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
            return _TEXT  # a path, a URL, a pattern, a template, a secret or a time zone
        words = [_choice(tuple(presets()), any_case=True)] if kind is Map else []
        kinds = list(dict.fromkeys(_kinds(kind)))
        return _any_of([self._one_of(kind, kinds) if len(kinds) > 1 else self._reference(kind), *words])

    def _one_of(self, base: type[BaseModel], kinds: list[type[BaseModel]]) -> Schema:
        """A key that no kind has is refused by itself, so that an editor marks only that."""
        references = list(map(self._reference, kinds))
        keys: dict[str, list[Schema]] = {}
        for kind in kinds:
            for key, schema in self.definitions[self._names[kind]]["properties"].items():
                keys.setdefault(key, []).append(schema)
        self.definitions[name := f"Any{base.__name__}"] = {
            "type": "object",
            "properties": {
                key: each[0]
                if all(one == each[0] for one in each)
                else {"anyOf": each, "description": each[0]["description"]}
                for key, each in keys.items()
            },
            "additionalProperties": False,
            "if": {"propertyNames": {"enum": list(keys)}},
            "then": {"anyOf": references},
        }
        return {"$ref": f"#/definitions/{name}"}

    def _reference(self, model: type[BaseModel]) -> Schema:
        if model not in self._names:
            taken = model.__name__ in self._names.values()
            name = self._names[model] = f"{model.__module__}.{model.__name__}" if taken else model.__name__
            self.definitions[name] = self.table(model)
        return {"$ref": f"#/definitions/{self._names[model]}"}


def _choice(values: tuple[Any, ...], *, any_case: bool) -> Schema:
    numbers = [int(value) for value in values if str(value).isdecimal()]  # as in mqtt_version = 5
    pattern = f"^({_any_case(values)})$|{_VARIABLE}" if any_case else _VARIABLE
    return {"anyOf": [{"enum": [*values, *numbers]}, _TEXT | {"pattern": pattern}]}


def _bounds(marks: list[Any]) -> Schema:
    return {
        word: getattr(mark, name) for mark in marks for name, word in _BOUNDS.items() if hasattr(mark, name)
    }
