"""An announcement, and the message that carries it."""

import functools
import time
from enum import StrEnum
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

import msgspec


class Misfit(msgspec.Struct, frozen=True):
    """Why a source's map could not read a message."""

    source: str
    reason: str
    page: str = ""  # if the message is one record of a catalogue: the URL of its page


class Message(msgspec.Struct, frozen=True):
    """What a broker carries. Each broker joins and escapes the topic's levels in its own way."""

    body: bytes
    topic: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    content_type: str | None = None
    size: int | None = None  # only of an oversized message, whose `body` is just its start
    misfit: Misfit | None = None


class Operation(StrEnum):
    """What happened at the announced path."""

    CREATE = "create"
    REMOVE = "remove"
    RENAME = "rename"
    LINK = "link"
    MKDIR = "mkdir"
    RMDIR = "rmdir"


class Checksum(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A digest of a file's bytes. The method is spelt as `hashlib.new` takes it: sha512, md5, sha3_256."""

    method: str
    digest: bytes


class Announcement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A message saying that a file is ready at a URL. Times are seconds since 1970, UTC.

    The journal stores these by field name: fields may be added, but not renamed.
    """

    base_url: str
    rel_path: str  # literal, never quoted, and without a leading "/"
    published: float = msgspec.field(default_factory=time.time)
    size: int | None = None
    checksum: Checksum | None = None
    mtime: float | None = None
    content: bytes | None = None  # the whole file, inline

    operation: Operation = Operation.CREATE
    old_path: str | None = None  # what a rename renamed
    renames_directory: bool = False
    link_target: str | None = None
    retrieve_path: str | None = None  # quoted already; fetch this from base_url instead of rel_path
    rename: str | None = None  # place the file as if this were rel_path
    leading_slash: bool = False  # whether the sender wrote rel_path with one
    mode: int | None = None
    tag: str | None = None  # an identity that is no digest: it tells versions apart, but verifies nothing
    data_id: str | None = None  # WNM
    replaces: bool = False  # whether an earlier version of the file is known: WNM's `update`
    topic: tuple[str, ...] = ()
    published_text: str | None = None  # as the sender wrote it: relays pass it on digit for digit
    mirrors: tuple[str, ...] = ()  # quoted URLs to fall back on; only a schedule can give them
    extra: dict[str, Any] = {}  # every other field, kept for republishing

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Announce the file at a quoted URL, under that URL's whole path."""
        parts = urlsplit(url)
        path = parts.path.lstrip("/")
        return cls(
            base_url=f"{parts.scheme}://{parts.netloc}/",
            rel_path=unquote(path),
            retrieve_path=f"{path}?{parts.query}" if parts.query else None,
        )

    @property
    def is_file(self) -> bool:
        """Whether it brings a file, not a removal, a link or a directory."""
        if self.operation is Operation.RENAME:
            return not (self.renames_directory or self.link_target)
        return self.operation is Operation.CREATE

    @property
    def url(self) -> str:
        """Where to fetch the file, quoted."""
        return f"{_quoted_base(self.base_url)}/{self.retrieve_path or quote(self.rel_path, safe='/+')}"

    @property
    def plain_url(self) -> str:
        """The URL that masks are matched against: base_url and rel_path, with nothing quoted."""
        return f"{self.base_url.removesuffix('/')}/{self.rel_path}"


@functools.lru_cache(maxsize=256)
def _quoted_base(base_url: str) -> str:
    scheme, separator, rest = base_url.partition("://")
    if not separator:  # file:/data
        scheme, separator, rest = base_url.partition(":")
    host, slash, base_path = rest.partition("/")
    return f"{scheme}{separator}{host}" + f"{slash}{quote(base_path)}".removesuffix("/")


# What a source hands to a flow: a message that is yet to be decoded, or an announcement.
Arrival = Message | Announcement
