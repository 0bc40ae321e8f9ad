"""Settings for reading anyone's JSON: the map, and the catalogue that is polled with one."""

import functools
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from pump.config.endpoint import Endpoint
from pump.config.sources import SourceSettings
from pump.config.template import Template
from pump.config.types import Duration, Model, Period, TextTemplate, suggest
from pump.errors import PermanentError

if TYPE_CHECKING:
    from pump.announcement.mapping import FieldMap

LARGEST_PAGE = 32 * 2**20

_OF_A_FILE = ("url", "path", "size", "checksum", "published", "id")
_EXPRESSIONS = ("each", "files", *_OF_A_FILE, "message", "topic", "next")


@functools.cache
def presets() -> dict[str, dict[str, str]]:
    return tomllib.loads((files("pump.config") / "map_presets.toml").read_text("utf-8"))


class Map(Model):
    """How JSON becomes announcements. The values are JMESPath expressions; `map = "NAME"` is a preset."""

    preset: str | None = None
    """Start from `s3-event`, `stac`, `cmr`, `knmi`, `eumetsat` or `wis2-replay`; other keys override it."""
    each: str | None = None
    """The records of a message or page. Default: the whole of it is one."""
    files: str | None = None
    """The files of a record, which the keys below are then read from. `parent` is their record."""
    url: str | None = None
    """The file's URL."""
    path: str | None = None
    """The file's path. Default: that of its URL."""
    size: str | None = None
    """The size in bytes."""
    checksum: str | None = None
    """A digest: MD5 or SHA-2 in hex, `method:digest`, or an object with `method` and `value`."""
    published: str | None = None
    """The time, as RFC 3339, or seconds or milliseconds since 1970. Default: the time of arrival."""
    id: str | None = None
    """Anything that tells this version of the file from others, so that a repeat is a duplicate."""
    message: str | None = None
    """Instead of `url`: a whole message in one of pump's formats."""
    topic: str | None = None
    """The topic that masks see. Default: that of the message."""
    next: str | None = None
    """A catalogue's next page, as a URL or a link as in STAC. It is read from the whole page."""
    next_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    """Instead of `next`: a header of each answer that is sent back to get the next page."""

    @property
    def compiled(self) -> "FieldMap":
        return _compile(tuple((name, text) for name in _EXPRESSIONS if (text := getattr(self, name))))

    @model_validator(mode="before")
    @classmethod
    def _start_from_the_preset(cls, table: Any) -> Any:
        table = {"preset": table} if isinstance(table, str) else table
        if not isinstance(table, dict) or not isinstance(name := table.get("preset"), str):
            return table
        if name.lower() not in presets():
            known = ", ".join(presets())
            raise ValueError(f'unknown preset "{name}"{suggest(name, presets())}; the presets are {known}')
        return presets()[name.lower()] | table

    @field_validator(*_EXPRESSIONS)
    @classmethod
    def _is_an_expression(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text:  # an empty one switches off a preset's
            _compile(((info.field_name or "", text),))
        return text

    @model_validator(mode="after")
    def _finds_files(self) -> Self:
        if not (self.url or self.message):
            raise ValueError('"url" is missing: say where the file\'s URL is, as in url = "link.href"')
        for name in _OF_A_FILE if self.message else ():
            if getattr(self, name):
                raise ValueError(f'"{name}" cannot go with "message", which has its own')
        return self


@functools.lru_cache(maxsize=256)
def _compile(expressions: tuple[tuple[str, str], ...]) -> "FieldMap":
    from pump.announcement.mapping import FieldMap  # settings without a map need not load JMESPath

    return FieldMap(dict(expressions))


class _Moment(datetime):
    """A time that is written as RFC 3339 unless a template gives it a format."""

    def __format__(self, spec: str) -> str:
        return self.strftime(spec or "%Y-%m-%dT%H:%M:%SZ")


class CatalogueSettings(SourceSettings):
    """A catalogue that is searched again and again: a source with both `poll` and `map`."""

    kind = "catalogue"

    poll: TextTemplate
    """The search, by HTTP(S). `{since}` and `{until}` stand for the ends of the period to search."""
    body: dict[str, Any] | None = None
    """Makes the search a POST of this table, as JSON. Its texts can have `{since}` and `{until}` too."""
    map: Map
    """How a page becomes announcements: a table, or a preset's name."""
    every: Period = 60
    """The time between searches."""
    overlap: Duration = 3600
    """How far `{since}` lies before the last search, for records that are listed late."""
    look_back: Duration = 86_400
    """How far back the very first search begins."""

    @property
    def urls(self) -> list[Endpoint]:
        return [Endpoint.parse(self.between(0, 0))]

    def between(self, since: float, until: float) -> str:
        """The URL of the search for one period."""
        return _fill(self.poll, since, until)

    def body_for(self, since: float, until: float) -> dict[str, Any] | None:
        """The body of the search for one period, if that is a POST."""
        return self.body and _each_text(self.body, lambda text: _fill(Template(text), since, until))

    @field_validator("body")
    @classmethod
    def _is_a_body(cls, body: dict[str, Any] | None) -> dict[str, Any] | None:
        _each_text(body, lambda text: _example(Template(text), "body"))
        return body

    @field_validator("poll")
    @classmethod
    def _is_a_search(cls, url: Template) -> Template:
        example = Endpoint.parse(_example(url, "URL"))
        if example.scheme not in ("http", "https"):
            raise ValueError("a catalogue's URL must start with http:// or https://")
        if "#" in url.text:
            raise ValueError('write "#" in the URL as %23, or the server would not see what follows it')
        return url


def _example(text: Template, place: str) -> str:
    """Fill a part of a search for some period. Raise ValueError if it cannot be filled."""
    for name in sorted(text.fields - {"since", "until"}):
        raise ValueError(f"unknown field {{{name}}}: a catalogue's {place} can have {{since}} and {{until}}")
    try:
        return _fill(text, 0, 0)
    except PermanentError:
        raise ValueError(f"write a time in the {place} like {{since}} or {{since:%Y-%m-%d}}") from None


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _fill(text: Template, since: float, until: float) -> str:
    ends = {"since": max(since, 0), "until": until}
    return text.fill({name: _Moment.fromtimestamp(seconds, UTC) for name, seconds in ends.items()})
