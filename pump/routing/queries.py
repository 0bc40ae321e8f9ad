"""A URL's query: what masks see of it, which part tells files apart, and which part is secret."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote_plus

import msgspec

from pump.announcement import Announcement
from pump.config.endpoint import redact
from pump.config.pattern import TimedPattern
from pump.config.template import Template
from pump.errors import PermanentError

_NOT_IN_A_NAME = re.compile(r"[/%\x00-\x1f\x7f\udc80-\udcff]|^\.(?=\.?$|pump-)")


@dataclass(frozen=True, slots=True)
class Query:
    """The query of an announcement's URL. In a template, `{query[name]}` is one of its values."""

    text: str  # still quoted

    @classmethod
    def of(cls, announcement: Announcement) -> Self:
        return cls((announcement.retrieve_path or "").partition("?")[2])

    def values_of(self, name: str) -> list[str]:
        pairs = parse_qsl(self.text, keep_blank_values=True, errors="surrogateescape")
        return [value for each, value in pairs if each == name]

    def matches(self, wanted: TimedPattern | Mapping[str, TimedPattern]) -> bool:
        """Whether a pattern is found in the decoded query, or each of several in a value of its name."""
        if isinstance(wanted, TimedPattern):
            return bool(wanted.search(unquote_plus(self.text)))
        return all(any(map(pattern.search, self.values_of(name))) for name, pattern in wanted.items())

    def __getitem__(self, name: str | int) -> str:
        """Return a value as one part of a path. What a name cannot hold is percent-encoded."""
        if not (values := self.values_of(str(name))):
            raise PermanentError(
                f'the URL\'s query has no "{name}" to fill {{query[{name}]}}: to place such files otherwise, '
                f"give that mask query = {{ {name} = '.' }} and add another after it"
            )
        return _NOT_IN_A_NAME.sub(_percent_encode, ",".join(values))


def _percent_encode(found: re.Match[str]) -> str:
    return quote(found[0], safe="", errors="surrogateescape").replace(".", "%2E")


class Variant(NamedTuple):
    """One of the files whose URLs differ only in their query, and that land on the same path."""

    family: bytes  # the key of the one that has no query
    query: bytes  # a digest; empty if it has none


class ConfiguredQueries:
    """The queries in a flow's schedules and `fetch_missing` URLs.

    Nothing tells a key from other fixed text, so each parameter without a `{field}` counts as a secret.
    """

    def __init__(self, schedules: Sequence[Template], fetch_missing: Sequence[Template]) -> None:
        urls = (*schedules, *fetch_missing)
        fixed = {pair for url in urls for pair in _fixed_pairs(url)}
        names = {_name(pair) for url in urls for pair in _pairs(url)}
        self._public = names - set(map(_name, fixed))
        each = [_fixed_pairs(url) for url in schedules]
        differing = {pair for pairs in each for pair in pairs if not all(pair in other for other in each)}
        self._common = fixed - differing

    def telling(self, query: Query) -> str:
        """Return what tells one file from another, so that a new key does not make a new file."""
        return "&".join(pair for pair in query.text.split("&") if pair not in self._common)

    def without_secrets(self, announcement: Announcement) -> Announcement:
        """Return the announcement as hooks, tasks and other pumps may see it. The link keeps the rest."""
        path, _, query = (announcement.retrieve_path or "").partition("?")
        base_url = announcement.base_url
        if not base_url.startswith("file:"):  # a directory's name may hold anything
            server = "/".join(base_url.split("/", 3)[:3])
            base_url = redact(server) + base_url[len(server) :]
        if not query and base_url == announcement.base_url:
            return announcement
        public = "&".join(pair for pair in query.split("&") if pair and _name(pair) in self._public)
        retrieve_path = f"{path}?{public}" if public else None
        return msgspec.structs.replace(announcement, base_url=base_url, retrieve_path=retrieve_path)


def _pairs(url: Template) -> list[str]:
    """Return the query's `name=value` texts, with a NUL for each field."""
    text = "".join(fixed + "\0" * (field is not None) for fixed, field, _, _ in Formatter().parse(url.text))
    query = text.partition("#")[0].partition("?")[2]
    return [pair for pair in query.split("&") if pair]


def _fixed_pairs(url: Template) -> set[str]:
    return {pair for pair in _pairs(url) if "\0" not in pair}


def _name(pair: str) -> str:
    return pair.partition("=")[0]
