"""Settings that choose files and say where they go."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from pump.config.pattern import Pattern, TimedPattern
from pump.config.template import Template
from pump.config.types import ONE_OR_MORE, WITH_UNIT, Model, PathTemplate, Period, TextTemplate

# What `directory` and `filename` may use, besides the groups of the mask's pattern.
FIELDS = frozenset(
    {"name", "stem", "suffix", "product", "published", "now", "source", "data_id", "topic", "query"}
    | {"base_url_path", "base_url_name", "sender", "sundew_extension"}
)
_SR3_FILENAME = re.compile(r"(WHATFN|HEADFN|SENDER|NONE|None|TIME)(:|$)|(DESTFN|DESTFNSCRIPT|SATNET)=")


def _strip(value: Any) -> int | TimedPattern:
    if isinstance(value, str) and value.isdecimal():  # from ${NAME}
        return int(value)
    if isinstance(value, str | re.Pattern | TimedPattern):
        return TimedPattern(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ValueError("expected a count of directories, or a regular expression in quotes")
    return value


def _query(value: Any) -> TimedPattern | dict[str, TimedPattern]:
    if isinstance(value, dict):
        return {name: TimedPattern(pattern) for name, pattern in value.items()}
    return TimedPattern(value)


class Placement(Model):
    """Where files go. A mask takes from its flow whatever it does not set itself."""

    directory: PathTemplate | None = None
    """Where files land; required to download. Nothing is written outside its part before the first `{`."""
    mirror: bool = True
    """Keep the announced directories below `directory`."""
    strip: Annotated[int | TimedPattern, PlainValidator(_strip)] = 0
    """Drop this many leading directories, or the first match of this pattern in the announced path."""
    flatten: str | None = Field(None, pattern=r"^[^/]*$")
    """Name the file after its whole path, with this text in place of each `/`."""
    filename: TextTemplate | None = None
    """The file's new name, such as `"{stem}.txt"`."""
    priority: int = Field(0, ge=-1000, le=1000)
    """Files with a higher one go first, within the flow and at a server that flows share."""
    select: Annotated[tuple[Pattern, ...], ONE_OR_MORE] = ()
    """Fetch only the GRIB fields whose lines in the file's index match these patterns. Each must match."""
    index: TextTemplate | None = None
    """The index's URL, from `{url}`, `{stem}` or `{name}`. Default: `{url}.idx`, or else `{stem}.index`."""
    unpack: bool = False
    """Unpack `.gz`, `.bz2` and `.xz` files once they are verified. They land without that suffix."""
    keep: Annotated[Period, WITH_UNIT] | None = None
    """Delete each file that pump has landed this long after its arrival, once nothing needs it."""

    @field_validator("index")
    @classmethod
    def _is_a_url(cls, index: Template | None) -> Template | None:
        if index:
            index.require_fields(("url", "stem", "name"))
            if not (index.text.startswith(("{url}", "{stem}")) or "://" in index.prefix):
                raise ValueError('expected a URL, such as "{url}.idx"')
        return index

    @field_validator("filename")
    @classmethod
    def _not_an_sr3_keyword(cls, filename: Template | None) -> Template | None:
        if filename and _SR3_FILENAME.match(filename.text):
            raise ValueError(
                f'"{filename}" is a keyword of sr3, but here the name is a template: '
                'WHATFN is "{product}", and `pump import` translates the others'
            )
        return filename

    @property
    def root(self) -> str | None:
        """The directory that nothing may leave."""
        if self.directory is None:
            return None
        if not self.directory.fields:
            return self.directory.prefix
        return self.directory.prefix.rpartition("/")[0] or "/"

    def require_fields(self, groups: set[str]) -> None:
        for template in (self.directory, self.filename):
            if template:
                template.require_fields(FIELDS | groups)
                template.require_text_formats(FIELDS - {"published", "now"} | groups)
                if "query" not in groups:
                    template.require_index("query")


class Mask(Placement):
    """Accepts or rejects the files that it matches. The first mask that matches decides."""

    accept: Pattern | None = None
    """A pattern that is searched for in the unquoted URL. Its groups can be used in templates."""
    reject: Pattern | None = None
    """The same, for files that are not wanted."""
    topic: Pattern | None = None
    """Match only if this is also found in the topic, whose levels are joined by `/`."""
    query: Annotated[TimedPattern | dict[str, TimedPattern], PlainValidator(_query)] | None = None
    """Match only if this is found in the URL's decoded query. A table gives patterns for named values."""
    bbox: tuple[float, float, float, float] | None = None
    """Match only if the announcement's geometry touches `[west, south, east, north]`."""
    properties: dict[str, Pattern] = Field(default_factory=dict)
    """Match only if each of these WNM properties or v03 fields is there, and holds its pattern."""

    if TYPE_CHECKING:  # a table may be a dict, and a duration text, which the fields' own types would forbid

        def __init__(self, **keys: object) -> None: ...

    @model_validator(mode="after")
    def _accepts_or_rejects(self) -> Self:
        if (self.accept is None) == (self.reject is None):
            raise ValueError('give either "accept" or "reject"; the pattern ".*" matches every file')
        if self.reject and (placed := sorted(self.model_fields_set & Placement.model_fields.keys())):
            raise ValueError(
                f'"{placed[0]}" does nothing in a mask that rejects: '
                "move it to a mask that accepts, or above the flow's first [[flow...]] table"
            )
        return self

    @field_validator("bbox")
    @classmethod
    def _on_earth(cls, bbox: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bbox and not (-90 <= bbox[1] <= bbox[3] <= 90 and abs(bbox[0]) <= 180 and abs(bbox[2]) <= 180):
            raise ValueError("expected [west, south, east, north] in degrees")
        return bbox

    @property
    def pattern(self) -> TimedPattern:
        pattern = self.accept or self.reject
        assert pattern
        return pattern

    @property
    def groups(self) -> set[str]:
        return {*self.pattern.groupindex, *map(str, range(self.pattern.groups + 1))}

    def below(self, flow: Placement) -> Self:
        """This mask, with what it inherits filled in."""
        inherited = Placement.model_fields.keys() - self.model_fields_set
        return self.model_copy(update={name: getattr(flow, name) for name in inherited})
