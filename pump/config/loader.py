"""From a TOML file to a table, and from a model's complaints to messages for people."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pump.errors import SettingsError

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails

LARGEST_FILE = 4 * 1024 * 1024
UNKNOWN_KEY = "unknown_key"  # the type of a mistake whose message names the key itself
UNSET = "pump_unset_variable"  # stands in for a value, so that the rest can be checked

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_BEFORE_PASSWORD = re.compile(r"\w+://[^/:]*:")
_SR3_DATES = {"YYYYMMDD": "%Y%m%d", "YYYY": "%Y", "MM": "%m", "DD": "%d", "HH": "%H", "JJJ": "%j"}
_PLAIN_WORDS = {
    "missing": "this key is required",
    "model_type": "expected a table",
    "dict_type": "expected a table",
    "path_type": "expected a path in quotes",
    "string_type": "expected text in quotes",
    "tuple_type": "expected a list",
}

Place = tuple[str | int, ...]


def parse(file: str | os.PathLike[str]) -> dict[str, Any]:
    """Read one file's table, as it is written."""
    try:
        with Path(file).open(encoding="utf-8-sig") as stream:
            text = stream.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise SettingsError(f"{file}: a settings file may not be larger than 4 MiB")
        return tomllib.loads(text)
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: this is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = _syntax_hint(str(error), text, Path(file))
        raise SettingsError(f"{file}: this is not valid TOML: {error}{hint and '; '}{hint}") from None


def _syntax_hint(error: str, text: str, file: Path) -> str:
    """Name what an editor hides, or a web page has brought. The line is not shown: it may hold a secret."""
    found = re.search(r"line (\d+), column (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    character = line[int(found[2]) - 1 :][:1] if found else ""
    if file.suffix.lower() in (".yaml", ".yml"):
        return f'to run a NEMO_Nowcast system, write a settings file with nowcast = "{file.name}"'
    if file.suffix.lower() in (".conf", ".inc", ".xml"):
        return "`pump import` makes settings from the files of sr3 and DES"
    if line.lstrip().startswith(("```", "~~~")):
        return "that line is a Markdown fence: delete it, and its twin"
    if not character.isascii() and (name := unicodedata.name(character, "").lower()):
        plain = "a plain space" if character.isspace() else "a plain quote" if "quotation" in name else ""
        return f"there is a {name} (U+{ord(character):04X}): {f'type {plain}' if plain else 'delete it'}"
    return "write patterns in 'single quotes'" if "Unescaped" in error else ""


def expand(value: Any, unset: Callable[[Place, str], None], place: Place = ()) -> Any:
    """Fill `${NAME}` and `${NAME:-default}` from the environment, and tell `unset` of what is missing."""
    if isinstance(value, dict):
        return {key: expand(inner, unset, (*place, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [expand(inner, unset, (*place, index)) for index, inner in enumerate(value)]

    def fill(found: re.Match[str]) -> str:
        try:
            return _look_up(found)
        except KeyError:
            form = _SR3_DATES.get(found[2])
            hint = f": for the date in a directory, write {{now:{form}}}, with no $" if form else ""
            unset(place, f"the environment variable {found[2]} is not set{hint}")
            return UNSET

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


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
    lines = (f"{locate(file, table, place_of(mistake))}: {cause_of(mistake)}" for mistake in error.errors())
    return "\n".join(dict.fromkeys(lines))


def joined(mistakes: Iterable[str]) -> str:
    """One line for each mistake, but for those that only follow from an unset variable."""
    return "\n".join(line for line in dict.fromkeys(mistakes) if UNSET not in line)


def place_of(mistake: ErrorDetails) -> Place:
    return mistake["loc"][:-1] if mistake["type"] == UNKNOWN_KEY else mistake["loc"]


def cause_of(mistake: ErrorDetails) -> str:
    message = mistake["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return _PLAIN_WORDS.get(mistake["type"], message)


def locate(file: str | os.PathLike[str], table: Any, place: Place) -> str:
    """A place in words, such as `settings.toml: flow "model", mask 2`."""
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
    return ": ".join(filter(None, (str(file), ", ".join(words))))
