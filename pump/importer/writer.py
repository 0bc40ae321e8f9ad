"""Writing settings as TOML, with comments."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

# A list of tables is an array of tables, None is left out, and the key "#" holds a table's comment.
Table = dict[str, Any]


def comment(text: str, indent: str = "") -> list[str]:
    text = "".join(each if each.isprintable() else "?" for each in text)
    return textwrap.wrap(
        text,
        110,
        initial_indent=f"# {indent}",
        subsequent_indent=f"# {indent * 2}",
        break_long_words=False,
        break_on_hyphens=False,
    )


def table_lines(table: Table, path: str = "") -> Iterator[str]:
    arrays = {key: value for key, value in table.items() if isinstance(value, list)}
    for key, value in table.items():
        if value is not None and key != "#" and key not in arrays:
            yield f"{key} = {_value(value)}"
    for key, tables in arrays.items():
        for inner in tables:
            yield ""
            yield from comment(inner.get("#", ""))
            yield f"[[{path}{key}]]"
            yield from table_lines(inner, f"{path}{key}.")


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
