"""Which mask takes an announcement, and where its file goes."""

import os
import posixpath
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from pump.announcement import Announcement, intersects
from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.config.pattern import Match, PatternTimeoutError, TimedPattern
from pump.config.quantities import parse_shift
from pump.config.template import Template
from pump.errors import PermanentError
from pump.routing.conversions import packing
from pump.routing.queries import Query
from pump.routing.shortlist import Shortlist

TEMPORARY_PREFIX = ".pump-"
LONGEST_NAME = 255
LONGEST_PATH = 4000  # leaves room for a temporary name below the system's 4096


class Choice(NamedTuple):
    """The mask that decided."""

    mask: Mask
    label: str
    found: Match


class LocalPlace(NamedTuple):
    """Where a file goes. `root` and `path` are empty if the flow does not download."""

    root: str
    path: str
    identity: str  # the same for every version of the file, and for no other file


class Masks:
    """A flow's masks."""

    def __init__(self, flow: Flow) -> None:
        self._download = flow.download
        self._sundew = flow.sundew_extension
        labels = [f"mask {number}" for number in range(1, len(flow.masks))] + [
            "no mask matches" if flow.mask else "the flow has no masks"
        ]
        self._masks = [
            (mask.pattern.search, bool(mask.topic or mask.query or mask.bbox or mask.properties), mask, label)
            for mask, label in zip(flow.masks, labels, strict=True)
        ]
        self._shortlist = Shortlist([mask.pattern.pattern for mask in flow.masks])

    def choose(self, announcement: Announcement) -> Choice:
        """The first mask that matches. The last one matches everything."""
        url = announcement.plain_url
        if self._sundew and "sundew_extension" in announcement.extra and url.count(":") < 3:
            url += f":{announcement.extra['sundew_extension']}"
        for number in self._shortlist.candidates(url):
            search, conditional, mask, label = self._masks[number]
            try:
                if (found := search(url)) and (not conditional or _meets_conditions(announcement, mask)):
                    return Choice(mask, label, found)
            except PatternTimeoutError as error:
                raise PermanentError(f"{label}: {error}") from None
        raise AssertionError("the last mask matches everything")

    def place(
        self, announcement: Announcement, choice: Choice, now: float, *, nominal: bool = False
    ) -> LocalPlace:
        """Raise PermanentError if the announcement names a place that is not allowed.

        With `nominal`, a flow that does not download gets the place that it would have if it did.
        """
        mask = choice.mask
        parts = _stripped(announcement, choice)
        identity = "/".join(parts)
        if mask.unpack and (suffix := packing(announcement, mask)):
            parts[-1] = parts[-1][: -len(suffix)]
        name = parts[-1] if mask.flatten is None else mask.flatten.join(parts)
        if mask.filename:
            name = _fill(mask.filename, _TemplateFields(announcement, name, now), choice.found)
        root = directory = ""
        if mask.directory and (self._download or nominal):
            root = mask.root or ""
            directory = _fill(mask.directory, _TemplateFields(announcement, parts[-1], now), choice.found)
        identity = "\0".join((directory, identity, name))
        if not root:
            return LocalPlace("", "", identity)
        if name.rpartition("/")[2] in ("", "."):
            raise PermanentError("the mask's filename leaves this file without a name")
        below = "/".join((directory[len(root) :], *(parts[:-1] if mask.mirror else ()), name))
        return LocalPlace(root, contain(root, below), identity)


def contain(root: str, below: str) -> str:
    """The path of `below` in `root`. Raise PermanentError if it could lead anywhere else."""
    path = "/".join((root.rstrip("/"), *_split(below, "the local path")))
    if "\0" in path:
        raise PermanentError("the path holds a NUL character")
    if f"/{TEMPORARY_PREFIX}" in path[len(root) :]:
        raise PermanentError(f'names that start with "{TEMPORARY_PREFIX}" are kept for temporary files')
    if len(encoded := path.encode()) > LONGEST_NAME:
        if len(encoded) > LONGEST_PATH:
            raise PermanentError(f"the local path would be longer than {LONGEST_PATH} bytes")
        if max(map(len, encoded.split(b"/"))) > LONGEST_NAME:
            raise PermanentError(f"a name in the path is longer than {LONGEST_NAME} bytes")
    return path


def path_within(root: str, path: str | os.PathLike[str]) -> str:
    """Resolve a path that a hook or task has given an item. Raise PermanentError if it leaves the root."""
    if not root:
        raise PermanentError("item.path cannot be set in a flow that does not download")
    wanted = Path(os.path.normpath(Path(root, path)))
    if not wanted.is_relative_to(root):
        raise PermanentError(f"item.path must stay within {root}, and {wanted} does not")
    return contain(root, str(wanted.relative_to(root)))


def _split(path: str, what: str = "the path") -> list[str]:
    parts = [part for part in path.split("/") if part and part != "."]
    if ".." in parts:
        raise PermanentError(f'{what} holds "..", which could lead out of the directory')
    if not parts:
        raise PermanentError(f"{what} names no file")
    return parts


def strip_match(path: str, pattern: TimedPattern, choice: Choice) -> str:
    """Return the path without the first match of a mask's `strip`."""
    try:
        return pattern.remove_from(path)
    except PatternTimeoutError as error:
        raise PermanentError(f"strip ({choice.label}): {error}") from None


def _stripped(announcement: Announcement, choice: Choice) -> list[str]:
    """The parts of the announced path that are left after `strip`. The file's name is never stripped."""
    path = "/" + announcement.rel_path if announcement.leading_slash else announcement.rel_path
    parts = _split(path)
    if rename := announcement.rename:
        path = rename + parts[-1] if rename.endswith("/") else rename
        parts = _split(path, 'the "rename" field')
    if isinstance(strip := choice.mask.strip, int):
        return parts[strip:] or parts[-1:]
    left = strip_match(path, strip, choice)
    return _split(left) if left.rpartition("/")[2] == parts[-1] else parts[-1:]


def _meets_conditions(announcement: Announcement, mask: Mask) -> bool:
    extra = announcement.extra
    if mask.topic and not mask.topic.search("/".join(announcement.topic)):
        return False
    if mask.query and not Query.of(announcement).matches(mask.query):
        return False
    if mask.bbox and not intersects(extra.get("geometry"), mask.bbox):
        return False
    properties = extra.get("properties")
    known = extra | (properties if isinstance(properties, dict) else {})
    if announcement.data_id:
        known["data_id"] = announcement.data_id
    return all(
        name in known and pattern.search(_text(known[name])) for name, pattern in mask.properties.items()
    )


def _text(value: object) -> str:
    """A property as the message spelt it."""
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)


class _TemplateFields(NamedTuple):
    """The fields that a mask's templates can use, each worked out only if it is asked for."""

    announcement: Announcement
    name: str
    now: float

    @property
    def extension(self) -> str:
        return str(self.announcement.extra.get("sundew_extension", ""))

    @property
    def base_path(self) -> str:
        return urlsplit(self.announcement.base_url).path.strip("/")

    @property
    def sender(self) -> str:
        found = re.search(r"SENDER=([^:]*)", f"{self.name}:{self.extension}")
        return found[1] if found else self.name.partition(":")[0]


_FIELDS: dict[str, Callable[[_TemplateFields], object]] = {
    "name": lambda file: file.name,
    "stem": lambda file: posixpath.splitext(file.name)[0],
    "suffix": lambda file: posixpath.splitext(file.name)[1],
    "product": lambda file: file.name.partition(":")[0],
    "published": lambda file: _Time.fromtimestamp(file.announcement.published, UTC),
    "now": lambda file: _Time.fromtimestamp(file.now, UTC).astimezone(),
    "source": lambda file: str(file.announcement.extra.get("source", "")),
    "data_id": lambda file: file.announcement.data_id or file.announcement.rel_path,
    "topic": lambda file: _Levels(file.announcement.topic),
    "query": lambda file: Query.of(file.announcement),
    "base_url_path": lambda file: file.base_path,
    "base_url_name": lambda file: file.base_path.rpartition("/")[2],
    "sender": lambda file: file.sender,
    "sundew_extension": lambda file: file.extension,
}


class _Time(datetime):
    """`{now[-1d]:%d}` is a day earlier, and `{now.utc:%H}` leaves the local zone."""

    @property
    def utc(self) -> Self:
        return self.astimezone(UTC)

    def __getitem__(self, offset: str) -> Self:
        shifted = self + parse_shift(offset)
        return shifted if self.tzinfo is UTC else shifted.astimezone()  # summer time may lie between


class _Levels(tuple[str, ...]):
    """`{topic[3]}` is one level, and `{topic}` all of them as directories."""

    def __str__(self) -> str:
        return "/".join(self)


def _fill(template: Template, file: _TemplateFields, found: Match) -> str:
    if not template.fields:
        return template.prefix
    fields = {name: _FIELDS[name](file) for name in template.fields & _FIELDS.keys()}
    return template.fill(fields | found.groupdict(""), (found[0], *found.groups("")))
