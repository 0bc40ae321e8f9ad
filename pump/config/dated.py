"""A polled URL with time fields, which stands for the directories of the present."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self
from urllib.parse import quote

from pump.config.quantities import parse_shift
from pump.config.template import Template
from pump.errors import PermanentError

FIELD = "{time"
MOST_DIRECTORIES = 2000
_FIELDS = re.compile(r"\{[^{}]*\}")


class _Time(datetime):
    """`{time[-1d]:%d}` is a day earlier."""

    def __getitem__(self, offset: str) -> Self:
        return self + parse_shift(offset)


def quote_fields(url: object) -> object:
    """Keep a format such as %d0 from being read as a quoted character."""
    if not isinstance(url, str):
        return url
    if "{" in url.partition("://")[2].partition("/")[0].rpartition("@")[2]:
        raise ValueError("only the path can have time fields, not the server's name")
    if (other := re.search(r"\{(date|now|published)\b", url)) is not None:
        raise ValueError(f"the field {{{other[1]}}} is not known here: write it like {{time:%Y%m%d}}")
    return _FIELDS.sub(lambda field: quote(field[0]) if field[0].startswith(FIELD) else field[0], url)


@dataclass(init=False)
class DatedDirectories:
    """The directories that the varying end of a path names in the course of time."""

    step: int  # how many seconds a directory stands for, or a day if that is more
    _template: Template

    def __init__(self, text: str) -> None:
        """Raise ValueError unless this is such a path."""
        self._template = Template(f"{text.strip('/')}/")
        self._template.require_fields({"time"})
        try:
            if re.search(r"\{time(\[[^]]*\])?:?\}|%[STXcfs]", text) or ".." in self._at(0).split("/"):
                raise PermanentError
            self.step = next((step for step in (60, 3600) if self._at(0) != self._at(step)), 86_400)
        except (PermanentError, OverflowError):
            raise ValueError("write the time like {time:%Y%m%d}, to the minute at most") from None

    def _at(self, seconds: float) -> str:
        return self._template.fill({"time": _Time.fromtimestamp(seconds, UTC)})

    def between(self, start: float, end: float) -> list[str]:
        """The directories of these times, oldest first. Each ends with a slash."""
        last = int(end // self.step)
        first = max(min(int(start // self.step), last), last - MOST_DIRECTORIES)
        return list(dict.fromkeys(self._at(number * self.step) for number in range(first, last + 1)))
