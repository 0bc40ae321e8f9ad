"""What every announcement must satisfy, whoever made it. No error here quotes a URL: it may hold a secret."""

import functools
import hashlib
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from pump.announcement.model import Announcement, Message, Operation
from pump.announcement.times import EARLIEST, LATEST
from pump.errors import PermanentError

MAX_MESSAGE = 1024 * 1024  # also the most that inline content may expand to
KEPT_OF_OVERSIZED = 4096  # bytes, for the dead list
MAX_PATH = 4096
MAX_REQUEST = 2 * MAX_PATH  # room for a signed query
MAX_SERVER = 400  # the journal has an index on them, quoted
MAX_DEPTH = 32

DIGEST_SIZES = {
    method: hashlib.new(method, usedforsecurity=False).digest_size
    for method in ("md5", "sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512")
}
DIGESTS = frozenset(DIGEST_SIZES)

_UNSAFE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Brackets only around the host: urlsplit lets others through, and gives a host that it cannot read again.
_AUTHORITY = re.compile(r"([^][]*@)?(\[[^][@]+\](:\d*)?|[^][@]*)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def shorten(message: Message, size: int) -> Message:
    """Return a message whose true size is `size`, or only its start if that is beyond the limit."""
    if size <= MAX_MESSAGE:
        return message
    return Message(
        message.body[:KEPT_OF_OVERSIZED], message.topic, {}, message.content_type, size, message.misfit
    )


def require_size(message: Message) -> None:
    """Raise PermanentError if a message is beyond the limit."""
    if (size := message.size or len(message.body)) > MAX_MESSAGE:
        raise PermanentError(f"the message has {size:,} bytes; the limit is {MAX_MESSAGE:,}")


def validate(announcement: Announcement) -> None:
    """Hold an announcement that was built in Python to the limits of the wire. Raise PermanentError."""
    check_fields(announcement)
    if announcement.rel_path.startswith("/"):
        raise PermanentError('rel_path starts with "/": it is relative to base_url')
    for name, seconds in ("published", announcement.published), ("mtime", announcement.mtime or 0):
        if not EARLIEST <= seconds <= LATEST:
            raise PermanentError(f"{name} is not a time: give seconds since 1970")
    checksum = announcement.checksum
    if checksum and DIGEST_SIZES.get(checksum.method) != len(checksum.digest):
        raise PermanentError(f"a checksum is the raw digest by one of {', '.join(DIGEST_SIZES)}")
    if len(announcement.content or b"") > MAX_MESSAGE:
        raise PermanentError(f"inline content is limited to {MAX_MESSAGE:,} bytes")
    if not 0 <= (announcement.mode or 0) <= 0o7777:
        raise PermanentError("mode holds more than permission bits")
    if portable(announcement.extra) != announcement.extra:
        raise PermanentError("extra holds a number beyond 64 bits, or text that is not UTF-8")


def check_fields(announcement: Announcement) -> None:
    """The checks that a decoder's types do not already make."""
    _check_base_url(announcement.base_url)
    if not announcement.rel_path:
        raise PermanentError("the path is empty")
    retrieve_path = announcement.retrieve_path
    for name, text, limit in (
        ("the path", announcement.rel_path, MAX_PATH),
        ("the old path", announcement.old_path, MAX_PATH),
        ("the link's target", announcement.link_target, MAX_PATH),
        ("rename", announcement.rename, MAX_PATH),
        ("data_id", announcement.data_id, MAX_PATH),
        ("the identity", announcement.tag, MAX_PATH),
        ("the path to retrieve", retrieve_path and unquote(retrieve_path), MAX_REQUEST),
    ):
        if text:
            _check_text(name, text, limit)
    if not 0 <= (announcement.size or 0) < 2**63:
        raise PermanentError("the size is negative or beyond 63 bits")
    if not announcement.old_path and announcement.operation is Operation.RENAME:
        raise PermanentError("the rename does not give the old path")


def _check_text(name: str, text: str, limit: int) -> None:
    if not text.isprintable() and (unsafe := _UNSAFE.search(text)):
        raise PermanentError(f"{name} holds the character U+{ord(unsafe[0]):04X}, which is not allowed")
    if len(text.encode()) > limit:
        raise PermanentError(f"{name} is longer than {limit:,} bytes")


@functools.lru_cache(maxsize=256)  # a feed has few of them
def _check_base_url(url: str) -> None:
    _check_text("the base URL", url, MAX_PATH)
    try:
        parts = urlsplit(url)
        valid = url[:1].isalpha() and parts.scheme and (parts.hostname or parts.scheme == "file")
        valid = valid and parts.port != 0 and bool(_AUTHORITY.fullmatch(parts.netloc))
    except ValueError:
        valid = False
    if not valid:
        raise PermanentError("the base URL does not start with a valid scheme://host[:port]")
    _check_text("the base URL's user@host", (parts.username or "") + (parts.hostname or ""), MAX_SERVER)


def portable(value: Any, depth: int = 0) -> Any:
    """An unknown field's value, in a form that the journal and every encoder can write."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if value is None or isinstance(value, float):
        return value
    if depth >= MAX_DEPTH:
        raise PermanentError(f"a field is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [portable(each, depth + 1) for each in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {portable(key): portable(each, depth + 1) for key, each in value.items()}
    raise PermanentError(f"extra holds a {type(value).__name__} that JSON cannot carry")


def unknown_fields(fields: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    """What a decoder keeps in `extra`."""
    return {
        key: value if type(value) is str and value.isascii() else portable(value, 1)
        for key, value in fields.items()
        if key not in known
    }
