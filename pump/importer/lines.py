"""The lines of a configuration, and their values as sr3 reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pump.errors import SettingsError

LARGEST_FILE = 1024 * 1024
VARIABLE = re.compile(r"\$\{([^{}]*)\}")
OPTION_NAME = re.compile(r"[A-Za-z_][\w.-]{0,80}")

_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "none")
_SECONDS = {"y": 365 * 86_400, "M": 30 * 86_400, "w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_QUANTITY = re.compile(r"(\d{1,12}(?:\.\d+)?)([a-zA-Z]?)")
_COUNT = re.compile(r"(\d{1,12})(?:([kmg])(i?b?))?", re.IGNORECASE)


@dataclass(eq=False)
class ConfigLine:
    """One option. A line that nothing has `used` is reported, so that none is dropped in silence."""

    place: str
    option: str
    words: list[str]
    used: bool = False
    notes: list[str] = field(default_factory=list)
    not_needed: str | None = None  # why not
    spelling: str = ""  # the option, as the file has it
    version: int = 3

    @property
    def value(self) -> str:
        """The first word in lower case, with "on" and "off" for every way to say those."""
        word = self.words[0].lower() if self.words else "on"
        return "on" if word in _ON else "off" if word in _OFF else word

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def error(self, cause: str) -> SettingsError:
        return SettingsError(f"{self.place}: {self.option}: {cause}")

    def word(self) -> str:
        self.used = True
        if not self.words:
            raise self.error("a value is missing")
        return self.words[0]

    def text(self) -> str:
        """All the words, up to a comment. Version 2 reads only the first."""
        words = [self.word()]
        for word in self.words[1:] if self.version == 3 else ():
            if word.startswith("#"):
                self.note("sr3 took the comment on this line for part of the value; pump does not")
                break
            words.append(word)
        return " ".join(words)

    def flag(self) -> bool:
        self.used = True
        word = self.words[0].lower() if self.words else "on"
        if word not in _ON + _OFF:
            self.note("the value is neither true nor false, and is taken as false, as sr3 takes it")
        return word in _ON

    def count(self) -> int:
        found = _COUNT.fullmatch(self.word())
        if not found:
            raise self.error("expected a whole number")
        power = "kmg".index(found[2].lower()) + 1 if found[2] else 0
        return int(int(found[1]) * (1024 if found[3] else 1000) ** power)

    def duration(self) -> str | None:
        """As pump spells it, or None for zero."""
        word = self.word() if self.words or self.option != "nodupe_ttl" else "on"
        self.used = True
        if self.version == 2:  # which has no months
            word = word.lower()
        if word.lower() in _OFF or (word.isalpha() and word.lower() in _ON):
            return None if word.lower() in _OFF else "5m"
        parts = [
            (float(n), unit if unit == "M" else unit.lower() or "s") for n, unit in _QUANTITY.findall(word)
        ]
        if _QUANTITY.sub("", word) or any(unit not in _SECONDS for _, unit in parts):
            raise self.error("expected a duration such as 30s, 10m, 2h or 1d")
        if "M" in word:
            self.note("a capital M means months, as it does in sr3")
        seconds = sum(number * _SECONDS[unit] for number, unit in parts)
        unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
        return f"{seconds / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit if seconds else None


def read_lines(file: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each line that is no comment."""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    if len(text) > LARGEST_FILE:
        raise SettingsError(f"{file}: a configuration may not be larger than 1 MiB")
    for number, line in enumerate(text.split("\n"), start=1):
        words = line.split()
        if words and not words[0].startswith("#"):
            if "\ufffd" in line or "\0" in line:
                raise SettingsError(f"{file}:{number}: this is not UTF-8 text: save the file as UTF-8")
            yield f"{file}:{number}", words
