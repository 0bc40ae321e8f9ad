"""A configuration as settings, headed by all that did not carry over."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from pump.config import loader
from pump.config.flow import Flow
from pump.config.remote import Remote
from pump.config.types import suggest
from pump.errors import SettingsError
from pump.importer.flows import flows
from pump.importer.lines import ConfigLine
from pump.importer.logins import Logins
from pump.importer.options import HOOK, KNOWN, NO_EQUIVALENT, NOT_NEEDED
from pump.importer.reader import Sr3Config, read
from pump.importer.writer import comment, table_lines

_ENVIRONMENT = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,60}")


def convert(file: Path, component: str | None = None) -> str:
    """The text of a settings file. Raise SettingsError, with file, line and cause, if there can be none."""
    config = read(file, component)
    logins = Logins(config)
    tables = flows(config, logins)
    table = {
        "housekeeping": config.options.duration("housekeeping"),
        "remote": logins.remotes,
        "flow": tables,
    }
    body = "\n".join(table_lines(table)).lstrip()
    unset = sorted({name for name in _ENVIRONMENT.findall(body) if name not in os.environ})
    if unset:
        config.note(f"pump will not start without these environment variables: {', '.join(unset)}")
    _check(file, body)
    return "\n".join([*_heading(config), "", body, ""])


def _check(file: Path, body: str) -> None:
    """Never print settings that cannot load. With variables in them, that is known only at the start."""
    body = re.sub(r":\$\{\w+\}@", ":password@", body)
    if not _ENVIRONMENT.search(body):
        table = tomllib.loads(body)
        try:
            for each in table["flow"]:
                Flow.model_validate(each)
            for each in table.get("remote", ()):
                Remote.model_validate(each)
        except ValidationError as error:
            raise SettingsError(loader.describe(error, each, f"{file}: pump cannot do the same")) from None


def _heading(config: Sr3Config) -> Iterator[str]:
    yield from comment(f"Imported from sr3's {config.component} configuration {config.file}.")
    yield from comment("Let sr3 finish its retries, which do not carry over. Then stop it, and start pump.")
    to_do, left_out = list(config.notes), []
    for line in config.lines:
        label = _label(line)
        to_do += [f"{label}: {note}" for note in line.notes]
        if line.used or line.notes:
            continue
        if why := _harmless(line):
            left_out.append(f"{label}: {why}")
        else:
            advice = NO_EQUIVALENT.get(line.option) or f"unknown option{suggest(line.option, KNOWN)}"
            to_do.append(f"{label}: {advice}")
    for title, notes in ("To do or check:", to_do), ("Not needed:", left_out):
        if notes:
            yield from ("#", f"# {title}")
        for note in notes:
            yield from comment(note, "  ")


def _label(line: ConfigLine) -> str:
    """Values are not repeated, nor anything else that could be a secret, but a callback is named."""
    words = [line.option, *(line.words[:1] if NO_EQUIVALENT.get(line.option) == HOOK else ())]
    return f"{os.path.basename(line.place)}: {' '.join(filter(_NAME.fullmatch, words)) or 'this line'}"


def _harmless(line: ConfigLine) -> str | None:
    """Why a line that was not translated needs no attention."""
    value = "".join(line.words[:1]).lower()
    if line.option == "callback" and value in ("log", "gather.message", "post.message"):
        return "pump does this itself"
    if line.option in ("report", "delete", "reset") and value in ("false", "off", "no"):
        return "it is off"
    if line.option in KNOWN and line.option not in NO_EQUIVALENT:
        return NOT_NEEDED.get(line.option, "it has no effect at this place in this configuration")
    return None
