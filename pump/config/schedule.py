"""Settings for a source whose files are expected at set times."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from pump import registry
from pump.config.endpoint import Endpoint
from pump.config.sources import SourceSettings
from pump.config.task_or_set import Values
from pump.config.template import Template
from pump.config.triggers import Key, combinations
from pump.config.types import Cron, Duration, Period
from pump.errors import PermanentError


@dataclass(frozen=True)
class MirroredUrl(Template):
    """The template of a URL, with those of the same file on other servers."""

    others: tuple[Template, ...] = ()


def _mirrored(value: object) -> MirroredUrl:
    if isinstance(value, MirroredUrl):
        return value
    texts = value if isinstance(value, list | tuple) else [value]
    if not texts or not all(isinstance(text, str | Template) for text in texts):
        raise ValueError("expected a URL in quotes, or a list of them")
    return MirroredUrl(str(texts[0]), tuple(Template(str(text)) for text in texts[1:]))


def _as_written(url: MirroredUrl) -> str | list[str]:
    return [url.text, *map(str, url.others)] if url.others else url.text


def fill_url(url: Template, seconds: float, member: Mapping[str, str]) -> str:
    """The quoted URL of one file of a scheduled time."""
    values = {name: quote(value) for name, value in member.items()}
    return url.fill({**values, "time": datetime.fromtimestamp(seconds, UTC)})


class ScheduleSettings(SourceSettings):
    """Files that are fetched at set times."""

    kind = "schedule"

    url: Annotated[MirroredUrl, PlainValidator(_mirrored), PlainSerializer(_as_written)]
    """The URL or a list of mirrors, with the time as in `{time:%Y%m%d}`. Paths start where it varies."""
    schedule: Cron
    """When, as a cron expression in UTC."""
    for_each: dict[str, Values] = Field(default_factory=dict)
    """More fields for the URL, as lists or ranges such as `"000..120/3"`. Each combination is a file."""
    delay: Duration = 0
    """Fetch this long after each scheduled time, for a file that is named after a time before it exists."""
    every: Period = 60
    """With `for_each` or mirrors: the longest wait before a file that is not there is asked for again."""
    catch_up: Duration = 86_400
    """How far back to make up for times that passed while pump was down. The latest always is."""

    @property
    def mirrors(self) -> tuple[Template, ...]:
        return (self.url, *self.url.others)

    @cached_property
    def members(self) -> list[Key]:
        """The fields of each file of one scheduled time, in the order in which they are expected."""
        return combinations(self.for_each)

    @property
    def urls(self) -> list[Endpoint]:
        return [Endpoint.parse(fill_url(mirror, 0, self.members[0])) for mirror in self.mirrors]

    @model_validator(mode="after")
    def _each_mirror_names_each_file(self) -> Self:
        if "time" in self.for_each:
            raise ValueError('for_each cannot have "time", which is the scheduled time')
        for number, mirror in enumerate(self.mirrors, start=1):
            try:
                self._check(mirror)
            except ValueError as error:
                raise ValueError(f"url{f' {number}' if self.url.others else ''}: {error}") from None
        return self

    def _check(self, url: Template) -> None:
        for name in sorted(url.fields - {"time", *self.for_each}):
            raise ValueError(
                f"unknown field {{{name}}}: besides those of for_each, the only field that the URL can have "
                "is {time}, as in {time:%Y%m%d}"
            )
        for name, values in self.for_each.items():
            if len(values) > 1 and name not in url.fields:
                raise ValueError(f"{{{name}}} is missing, so several files would have one URL")
        try:
            example = Endpoint.parse(fill_url(url, 0, self.members[0]))
        except PermanentError:
            raise ValueError(
                "write the time in the URL like {time:%Y%m%d}; the fields of for_each are text, which "
                "{hour:0>3} pads"
            ) from None
        if example.scheme not in registry.TRANSFERS:
            raise ValueError(f"the URL must start with one of {'://, '.join(registry.TRANSFERS.names())}://")
        if not example.path.rpartition("/")[2]:
            raise ValueError("the URL must end in a file's name; to fetch a directory, use poll")
