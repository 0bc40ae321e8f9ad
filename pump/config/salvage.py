"""Cutting the mistakes out of a table, so that the rest of it can be checked in the same go."""

import copy
from typing import Any

from pydantic import ValidationError

from pump.config.document import SettingsDocument
from pump.config.loader import Place

_CUT = object()
_NAMED_ELSEWHERE = ("task", "set", "vars", "config", "journal")


def without_mistakes(document: SettingsDocument, error: ValidationError) -> SettingsDocument | None:
    """Leave out the key or table that each mistake is in. Return None if one is in no part of the file."""
    table = document.table
    for mistake in error.errors():
        if (table := _marked(table, mistake["loc"])) is _CUT:
            return None
    rest = copy.copy(document)
    rest.table = _swept(table)
    rest.entries = {
        kind: [entry for entry, each in zip(entries, table[kind], strict=True) if each is not _CUT]
        if kind in rest.table
        else []
        for kind, entries in document.entries.items()
    }
    rest.complete &= len(rest.entries["flow"]) == len(document.entries["flow"]) and all(
        rest.table.get(key) == document.table.get(key) for key in _NAMED_ELSEWHERE
    )
    return rest


def _marked(value: Any, place: Place) -> Any:
    """Mark what is to go, and delete nothing yet: the other mistakes' places count on the positions."""
    if not place:
        return _CUT
    step, below = place[0], place[1:]
    if isinstance(step, int) and isinstance(value, dict):  # one table, written in place of a list
        return _marked(value, below)
    if isinstance(value, dict) and step in value:
        return value | {step: _marked(value[step], below)}
    if isinstance(step, int) and isinstance(value, list) and step < len(value):
        if not any(each is _CUT or isinstance(each, dict) for each in value):
            return _CUT  # a list of words would mean something else without one
        return [*value[:step], _marked(value[step], below), *value[step + 1 :]]
    return _CUT


def _swept(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _swept(inner) for key, inner in value.items() if inner is not _CUT}
    return [_swept(inner) for inner in value if inner is not _CUT] if isinstance(value, list) else value
