"""The time that a key stands for, and the `{date}` field that is shifted and formatted by it."""

import contextlib
import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pump.config.quantities import parse_shift

DATE_FORMATS = ("%Y%m%d", "%Y-%m-%d")
HOUR_FIELDS = ("run", "hour")


@functools.lru_cache(maxsize=256)  # each job asks, and mostly for one date
def parse_time(text: str, *formats: str) -> tuple[datetime, str] | None:
    """The time that is written exactly so in one of the formats, and that format."""
    for form in formats:
        with contextlib.suppress(ValueError):
            if (moment := datetime.strptime(text, form).replace(tzinfo=UTC)).strftime(form) == text:
                return moment, form
    return None


def moment_of(key: Mapping[str, str]) -> datetime | None:
    """A key's `date`, at the hour in its `run` or `hour`. None if it has no date."""
    if not (found := parse_time(key.get("date", ""), *DATE_FORMATS)):
        return None
    hour = next((key[name] for name in HOUR_FIELDS if name in key), "")
    return found[0] + timedelta(hours=int(hour) if re.fullmatch(r"[0-9]{1,3}", hour) else 0)


class DateField(str):
    """A key's date as text, which `{date[-1d]}` shifts and `{date:%Y-%m-%d}` formats."""

    _moment: datetime | None

    @classmethod
    def of(cls, key: Mapping[str, str]) -> "DateField":
        field = cls(key["date"])
        field._moment = moment_of(key)
        return field

    def __getitem__(self, offset: Any) -> str:
        if not isinstance(offset, str):
            return super().__getitem__(offset)
        moment = self._time() + parse_shift(offset)
        shifted = DateField(moment.strftime(DATE_FORMATS["-" in self]))
        shifted._moment = moment
        return shifted

    def __format__(self, form: str) -> str:
        return self._time().strftime(form) if "%" in form else super().__format__(form)

    def _time(self) -> datetime:
        if self._moment is None:
            raise ValueError(f'"{self}" is not a date such as 20250131')
        return self._moment
