"""From a TOML file to a table, and from a model's complaints to messages for people."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pump.errors import SettingsError

LARGEST_FILE = 4 * 1024 * 1024

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_BEFORE_PASSWORD = re.compile(r"\w+://[^/:]*:")
_PLAIN_WORDS = {
    "missing": "this key is required",
    "model_type": "expected a table",
    "dict_type": "expected a table",
    "path_type": "expected a path in quotes",
    "string_type": "expected text in quotes",
    "tuple_type": "expected a list",
}

Place = tuple[str | int, ...]


def read(file: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's table, with `${NAME}` and `${NAME:-default}` filled from the environment."""
    try:
        with Path(file).open(encoding="utf-8-sig") as stream:
            text = stream.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise SettingsError(f"{file}: a settings file may not be larger than 4 MiB")
        table = tomllib.loads(text)
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: this is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; write patterns in 'single quotes'" if "Unescaped" in str(error) else ""
        raise SettingsError(f"{file}: this is not valid TOML: {error}{hint}") from None

    def expand(value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: expand(inner, (*place, key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [expand(inner, (*place, index)) for index, inner in enumerate(value)]
        try:
            return _VARIABLE.sub(_look_up, value) if isinstance(value, str) else value
        except KeyError as unset:
            cause = f"the environment variable {unset.args[0]} is not set"
            raise SettingsError(_line(file, table, place, cause)) from None

    return {key: expand(value, (key,)) for key, value in table.items()}


def _look_up(found: re.Match[str]) -> str:
    escaped, name, default = found.groups()
    if escaped:
        return found[0][1:]
    value = os.environ[name] if default is None else os.environ.get(name) or default
    before, after = found.string[: found.start()], found.string[found.end() :]
    if after.startswith("@") and _BEFORE_PASSWORD.fullmatch(_VARIABLE.sub("x", before)):
        return quote(value, safe="")
    return value


def describe(error: ValidationError, table: dict[str, Any], file: str | os.PathLike[str]) -> str:
    """One line for each mistake."""
    lines = (_line(file, table, mistake["loc"], cause_of(mistake)) for mistake in error.errors())
    return "\n".join(dict.fromkeys(lines))


def cause_of(mistake: ErrorDetails) -> str:
    message = mistake["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return _PLAIN_WORDS.get(mistake["type"], message)


def _line(file: str | os.PathLike[str], table: Any, place: Place, cause: str) -> str:
    words: list[str] = []
    for step in place:
        if isinstance(step, int):
            if isinstance(table, list) and step < len(table):
                table = table[step]
                name = table.get("name") if isinstance(table, dict) else None
                words[-1] += f' "{name}"' if name else f" {step + 1}"
        elif re.fullmatch(r"[\w.-]+", step):  # the rest are pydantic's labels for a union's members
            table = table.get(step) if isinstance(table, dict) else None
            words.append(step)
    return ": ".join(filter(None, (str(file), ", ".join(words), cause)))
