"""Turning anyone's JSON into announcements, by a map of expressions."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec

from pump.announcement.content import digest_name, read_digest
from pump.announcement.expressions import Expression
from pump.announcement.limits import DIGEST_SIZES, validate
from pump.announcement.model import Announcement, Checksum, Message
from pump.announcement.times import EARLIEST, LATEST, read_time
from pump.announcement.wnm import split_href
from pump.errors import PermanentError

MILLISECONDS_FROM = 1e11  # as seconds, this would be in the year 5138
_METHOD_BY_LENGTH = {2 * DIGEST_SIZES[method]: method for method in ("md5", "sha256", "sha384", "sha512")}
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "nothing"}


class Mapped(NamedTuple):
    """What one file of a record has become: an arrival, or the reason why it does not fit."""

    result: Announcement | Message | PermanentError
    identity: str = ""  # the same whenever this version of the file is read; empty for an error


class FieldMap:
    """A compiled map. A document has records, a record has files, and each file is one announcement."""

    def __init__(self, expressions: Mapping[str, str]) -> None:
        self._fields = {name: Expression(name, text) for name, text in expressions.items()}

    @staticmethod
    def parse(body: bytes) -> Any:
        """Raise PermanentError if the bytes are not JSON."""
        try:
            return msgspec.json.decode(body.removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = error if isinstance(error, msgspec.DecodeError) else "not UTF-8, or nested too deeply"
            raise PermanentError(f"not JSON: {cause}") from None

    def records(self, document: Any) -> list[Any]:
        """Raise PermanentError if `each` finds nothing. An empty list is no error."""
        return self._list("each", document) if "each" in self._fields else [document]

    def files(self, record: Any, now: float, topic: tuple[str, ...] = (), base: str = "") -> Iterator[Mapped]:
        """Map each file of a record. Relative links start from `base`."""
        try:
            files = self._list("files", record) if "files" in self._fields else None
        except PermanentError as error:
            yield Mapped(error)
            return
        for file in [record] if files is None else files:
            if files is not None and isinstance(file, dict):
                file = file | {"parent": record}
            try:
                named = self._text("topic", file)
                levels = tuple(named.split("/" if "/" in named else ".")) if named else topic
                if "message" in self._fields:
                    yield self._message(file, levels)
                else:
                    yield self._announcement(file, now, levels, base)
            except PermanentError as error:
                yield Mapped(error)

    def _message(self, file: Any, topic: tuple[str, ...]) -> Mapped:
        found = self._search("message", file)
        if not isinstance(found, dict | str):
            raise self._wrong("message", found, "a message")
        text = found if isinstance(found, str) else msgspec.json.encode(found, order="sorted").decode()
        return Mapped(Message(text.encode(), topic), text)

    def _announcement(self, file: Any, now: float, topic: tuple[str, ...], base: str) -> Mapped:
        path, version = self._text("path", file), self._text("id", file)
        base_url, rel_path, request = self._link(file, base, path)
        size, published = self._size(file), self._published(file)
        checksum, unverifiable = self._checksum(file)
        # The time is part of it, or a record that is revised under its old id would pass for a duplicate.
        tag = unverifiable or (version and f"{version} {published or ''}".rstrip())
        announcement = Announcement(
            base_url=base_url,
            rel_path=rel_path,
            retrieve_path=request,
            published=now if published is None else published,
            size=size,
            checksum=checksum,
            tag=tag,
            topic=topic,
        )
        try:
            validate(announcement)
        except PermanentError as error:
            raise PermanentError(f"map.{'url or map.path' if path else 'url'}: {error}") from None
        # A query may be a signature that changes each time, so it counts only if nothing else names the file.
        link = announcement.url.partition("?")[0] if path else announcement.url
        return Mapped(announcement, repr((link, rel_path, published, size, checksum, tag)))

    def _link(self, file: Any, base: str, path: str | None) -> tuple[str, str, str | None]:
        """The base URL, the file's path, and what to ask for if these two would not spell its URL."""
        if not (url := self._text("url", file)):
            raise self._wrong("url", None, "a URL")
        try:
            url = urljoin(base, url) if base and "://" not in url.partition("?")[0] else url
            base_url, own_path, request = split_href(url, path)
        except (PermanentError, ValueError):
            raise self._fields["url"].misfit("gives text that is not an absolute URL") from None
        if not own_path:
            raise self._fields["url"].misfit("gives a URL without a file's name: set map.path")
        if path and (path := path.lstrip("/")) != own_path:
            whole = Announcement(base_url=base_url, rel_path=own_path, retrieve_path=request).url
            return base_url, path, whole.removeprefix(base_url)
        return base_url, own_path, request

    def _size(self, file: Any) -> int | None:
        size = self._search("size", file)
        if size is None:
            return None
        if not (found := re.fullmatch(r"([0-9]{1,18})(\.0)?", str(size))):
            raise self._wrong("size", size, "a whole number of bytes")
        return int(found[1])

    def _published(self, file: Any) -> float | None:
        value = self._search("published", file)
        if value is None:
            return None
        seconds = read_time(value)
        if type(value) in (int, float) and abs(value) < 1000 * LATEST:
            seconds = value / 1000 if value > MILLISECONDS_FROM else float(value)
        elif seconds is None and isinstance(value, str):
            with suppress(ValueError):  # such as a day alone
                moment = datetime.fromisoformat(value)
                seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if seconds is None or not EARLIEST <= seconds <= LATEST:
            raise self._wrong("published", value, "a time such as 2026-03-01T12:00:00Z")
        return seconds

    def _checksum(self, file: Any) -> tuple[Checksum | None, str | None]:
        """The digest. One by a method that pump lacks comes second, as text: it tells versions apart."""
        found = self._search("checksum", file)
        match found:
            case None | "" | {"value": None}:
                return None, None
            case {"method": str(method), "value": str(value)}:
                pass
            case str() if ":" in found:
                method, value = found.split(":", 1)
            case str() if len(found) in _METHOD_BY_LENGTH:
                method, value = _METHOD_BY_LENGTH[len(found)], found
            case _:
                raise self._wrong("checksum", found, 'a digest in hex, or "method:digest"')
        if (name := digest_name(method)) is None:
            return None, f"{method}:{value}"
        if (checksum := read_digest(name, value)) is None:
            raise self._wrong("checksum", value, f"a digest by {name}, in hex or base64")
        return checksum, None

    def _search(self, field: str, value: Any) -> Any:
        return self._fields[field].search(value) if field in self._fields else None

    def _list(self, field: str, value: Any) -> list[Any]:
        found = self._search(field, value)
        if not isinstance(found, list | dict):
            raise self._wrong(field, found, "a list")
        return found if isinstance(found, list) else [found]

    def _text(self, field: str, file: Any) -> str | None:
        found = self._search(field, file)
        # Without the path that was asked for, the file would land somewhere else, perhaps on another.
        if isinstance(found, dict | list | bool) or (field == "path" in self._fields and found in (None, "")):
            raise self._wrong(field, found, "text")
        return None if found is None else str(found)

    def _wrong(self, field: str, found: Any, wanted: str) -> PermanentError:
        return self._fields[field].misfit(f"gives {_TYPE_NAMES.get(type(found), 'a number')}, not {wanted}")
