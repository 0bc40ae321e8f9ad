"""Writing settings as TOML, with comments."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

# A list of tables is an array of tables, and a tuple any other array. None is left out, and the key "#"
# holds a table's comment.
Table = dict[str, Any]

_WIDTH = 110


def comment(text: str, indent: str = "") -> list[str]:
    text = "".join(each if each.isprintable() else "?" for each in text)
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=f"# {indent}",
        subsequent_indent=f"# {indent * 2}",
        break_long_words=False,
        break_on_hyphens=False,
    )


def table_lines(table: Table, path: str = "") -> Iterator[str]:
    arrays = {key: value for key, value in table.items() if isinstance(value, list)}
    for key, value in table.items():
        if value is not None and key != "#" and key not in arrays:
            yield from _assignment(key, value)
    for key, tables in arrays.items():
        for inner in tables:
            yield ""
            yield from comment(inner.get("#", ""))
            yield f"[[{path}{key}]]"
            yield from table_lines(inner, f"{path}{key}.")


def _assignment(key: str, value: object) -> Iterator[str]:
    line = f"{_key(key)} = {_value(value)}"
    if len(line) > _WIDTH and isinstance(value, tuple):
        yield from (f"{_key(key)} = [", *(f"    {_value(each)}," for each in value), "]")
    else:
        yield line


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_value(inner)}" for key, inner in value.items() if inner is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
