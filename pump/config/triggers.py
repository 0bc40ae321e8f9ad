"""What tasks and sets have in common: keys, lists of values, schedules and notices."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from pump.config.notices import Recipients
from pump.config.types import ANY_CASE, Cron, Duration, Name

Key = dict[str, str]

MOST_COMBINATIONS = 100_000
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})(?:/([1-9]\d*))?")
_TIME_FORMATS = {"date": "%Y%m%d", "run": "%H", "hour": "%H"}


def expand(values: object) -> tuple[str, ...]:
    """A list as texts, with each "001..048" or "0..240/6" written out."""
    texts: list[str] = []
    for value in values if isinstance(values, list | tuple) else [values]:
        if not isinstance(value, str | int | float):
            raise ValueError('expected a list of texts or numbers, or a range such as "001..048"')
        if found := _RANGE.fullmatch(str(value)):
            numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
            if not 0 < len(numbers) <= MOST_COMBINATIONS:
                raise ValueError(
                    f'the range "{value}" must rise, and hold at most {MOST_COMBINATIONS:,} values'
                )
            texts += [str(number).zfill(len(found[1])) for number in numbers]
        else:
            texts.append(str(value))
    if not texts:
        raise ValueError("the list is empty")
    return tuple(dict.fromkeys(texts))


Values = Annotated[tuple[str, ...], BeforeValidator(expand)]


def combinations(axes: Mapping[str, Sequence[str]]) -> list[Key]:
    """Every way to give each field one of its values."""
    if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
        raise ValueError(f"these values make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def comparable(key: Mapping[str, str]) -> Key:
    """A key as joins see it: 2025-01-31 and 20250131 are one date."""
    return {name: value.replace("-", "") if name == "date" else value for name, value in sorted(key.items())}


def agree(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether two keys are alike in the fields that they share."""
    one, other = comparable(one), comparable(other)
    return all(other.get(name, value) == value for name, value in one.items())


def describe(key: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in key.items())


class TaskOrSet(Recipients):
    """The keys that a task and a set share."""

    name: Name
    """Its name in `after`, in commands and in the journal."""
    schedule: Cron | None = None
    """A cron expression, such as `"15 5 * * *"`: when a task starts, or when a set is expected."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `schedule`, such as `"America/Vancouver"`."""
    key_formats: dict[str, str] = Field(default_factory=dict)
    """Key fields from a scheduled time, by `strftime`. `date` is `"%Y%m%d"`; `run` and `hour`, `"%H"`."""
    catch_up: Duration = 3 * 86_400
    """After downtime, the times missed within this long are made up for: once for each key."""
    notify: Annotated[Literal["error", "success", "always", "never"], ANY_CASE] = "error"
    """Which endings get a notice. For a set, an error is that it expires."""

    @property
    def time_formats(self) -> dict[str, str]:
        return _TIME_FORMATS | self.key_formats

    def key_at(self, time: float, fields: Sequence[str]) -> Key:
        moment = datetime.fromtimestamp(time, self.timezone)
        return {name: moment.strftime(self.time_formats[name]) for name in fields}

    def require_time_formats(self, fields: Sequence[str]) -> None:
        for name in fields if self.schedule else ():
            if name not in self.time_formats:
                raise ValueError(
                    f'the schedule cannot supply the key field "{name}": '
                    f'say how, such as key_formats = {{ {name} = "%H" }}'
                )
