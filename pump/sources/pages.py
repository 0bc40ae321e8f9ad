"""The request for a page of a catalogue, and how a link leads to the next. Nothing here does I/O."""

import re
from typing import TYPE_CHECKING, Any

import msgspec

from pump.routing.versions import digest

if TYPE_CHECKING:
    from pump.announcement.expressions import Expression

_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")
# These say who asks and how the bytes travel, which is not for a page to decide.
_OWN_HEADERS = re.compile(
    r"host|(proxy-)?authorization|cookie|connection|upgrade|expect|range|te|content-length|.*-encoding",
    re.IGNORECASE,
)


class PageRequest(msgspec.Struct, frozen=True):
    """What is sent for one page: a GET, or with a `body` a POST of that as JSON."""

    url: str
    headers: dict[str, str] = {}
    body: dict[str, Any] | None = None

    @property
    def identity(self) -> bytes:
        return digest(msgspec.json.encode(self, order="sorted").decode())

    @property
    def post(self) -> bytes | None:
        return None if self.body is None else msgspec.json.encode(self.body)

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers if self.body is None else self.headers | {"content-type": "application/json"}


class PageLink(msgspec.Struct, frozen=True):
    """A link to the next page, with the keys that STAC's API gives it."""

    href: str
    method: str | None = None
    headers: dict[str, str | list[str]] | None = None
    body: dict[str, Any] | None = None
    merge: bool | None = None  # the headers and the body add to those of the last request

    @property
    def is_post(self) -> bool:
        return (self.method or "GET").upper() == "POST"

    @property
    def plain_headers(self) -> dict[str, str]:
        return {
            name.lower(): value if isinstance(value, str) else ", ".join(value)
            for name, value in (self.headers or {}).items()
            if not _OWN_HEADERS.fullmatch(name)
        }

    def after(self, last: PageRequest, url: str) -> PageRequest:
        """The request that it stands for. `url` is its `href`, made whole."""
        kept = last if self.merge else PageRequest(url)
        body = (kept.body or {}) | (self.body or {}) if self.is_post else None
        return PageRequest(url, kept.headers | self.plain_headers, body)


def read_link(expression: "Expression", document: Any) -> PageLink | None:
    """Raise PermanentError if what the expression finds in a page cannot be followed."""
    found = expression.search(document)
    if found is None:
        return None
    try:
        link = PageLink(found) if isinstance(found, str) else msgspec.convert(found, PageLink)
    except msgspec.ValidationError as error:
        raise expression.misfit(f"gives neither a URL nor a link: {error}") from None
    if not link.is_post and (link.method or "GET").upper() != "GET":
        raise expression.misfit("gives a link that cannot be followed with GET or POST")
    if not all(_HEADER_NAME.fullmatch(name) and is_plain(text) for name, text in link.plain_headers.items()):
        raise expression.misfit("gives a link with a header that is not plain text")
    return link if link.href else None


def is_plain(text: str) -> bool:
    """Whether it can be a header's value."""
    return text.isascii() and text.isprintable()
