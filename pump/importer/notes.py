"""The comments above imported settings: every line that did not carry over, and what to do about it."""

import os
from collections.abc import Iterable, Iterator

from pump.config.types import suggest
from pump.importer.lines import OPTION_NAME, ConfigLine
from pump.importer.options import (
    AS_PUMP_DOES,
    FOR_DOWNLOADS,
    FOR_OUTPUTS,
    KNOWN,
    NO_EQUIVALENT,
    NOT_NEEDED,
    PLUGINS,
)
from pump.importer.reader import Sr3Config
from pump.importer.writer import comment

HANDOVER = "Let Sarracenia finish its retries, which do not carry over. Then stop it, and start pump."
TO_DO = "To do or check:"


def heading(config: Sr3Config, more: Iterable[str] = ()) -> Iterator[str]:
    program = "Sarracenia version 2's" if config.version == 2 else "sr3's"
    yield from comment(f"Imported from {program} {config.component} configuration {config.file}.")
    yield from comment(HANDOVER)
    to_do, left_out = [*config.notes, *config.needs, *more], []
    for line in config.lines:
        to_do += notes_of(line)
        if line.notes or (line.used and not line.not_needed):
            continue
        if why := _why_harmless(config, line):
            left_out.append(f"{label(line)}: {why}")
        else:
            to_do.append(f"{label(line)}: {_advice(config, line)}")
    yield from section(TO_DO, to_do)
    yield from section("Not needed:", left_out)


def section(title: str, notes: list[str]) -> Iterator[str]:
    if notes:
        yield from ("#", f"# {title}")
    for note in notes:
        yield from comment(note, "  ")


def with_path(line: ConfigLine) -> str:
    """Return a line's first note, for a reader who does not know which file is meant."""
    return os.path.join(os.path.dirname(line.place), notes_of(line)[0])


def notes_of(line: ConfigLine) -> list[str]:
    return [f"{label(line)}: {note}" for note in line.notes]


def label(line: ConfigLine) -> str:
    """Values are not repeated, nor anything else that could be a secret, but a callback is named."""
    is_callback = line.option in PLUGINS or line.option.startswith("callback")
    words = [line.spelling or line.option, *(line.words[:1] if is_callback else ())]
    return f"{os.path.basename(line.place)}: {' '.join(filter(OPTION_NAME.fullmatch, words)) or 'this line'}"


def _advice(config: Sr3Config, line: ConfigLine) -> str:
    if line.option in NO_EQUIVALENT:
        return NO_EQUIVALENT[line.option]
    if config.missing:
        return "unknown option: it may belong to what pump does not run"
    return f"unknown option{suggest(line.option, KNOWN)}"


def _why_harmless(config: Sr3Config, line: ConfigLine) -> str | None:
    """Why a line that was not translated needs no attention."""
    option, last = line.option, config.options.get(line.option)
    if line.not_needed or option not in KNOWN:
        return line.not_needed
    if option == "set":
        return "it is for no callback that pump runs"
    if option in NOT_NEEDED:
        return NOT_NEEDED[option]
    if option not in NO_EQUIVALENT:
        return "it has no effect at this place in this configuration"
    if last and last is not line and option not in ("header", "import"):
        return "a later line replaces it"
    if line.value in AS_PUMP_DOES.get(option, ()):
        return "it is off" if line.value == "off" else "pump does so anyway"
    return _why_it_does_not_apply(config, option)


def _why_it_does_not_apply(config: Sr3Config, option: str) -> str | None:
    if option == "overwrite" and config.version == 2:  # there, "off" only spares a file that is the same
        return "pump does so anyway"
    if option in FOR_DOWNLOADS and not config.options.flag("download"):
        return "nothing is downloaded"
    if option in FOR_OUTPUTS and not config.outputs:
        return "nothing is announced"
    if option == "rename" and config.role not in ("watch", "post", "poll"):
        return "it does nothing in a subscriber"
    return None
