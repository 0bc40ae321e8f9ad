"""The settings that tasks and sets have in common."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from pump.config.notices import Recipients
from pump.config.triggers import Key, expand
from pump.config.types import ANY_CASE, Cron, Duration, Name

_TIME_FORMATS = {"date": "%Y%m%d", "run": "%H", "hour": "%H"}

Values = Annotated[tuple[str, ...], BeforeValidator(expand)]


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
