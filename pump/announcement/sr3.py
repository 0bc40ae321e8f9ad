"""What Sarracenia's two formats have in common."""

import re
from urllib.parse import quote

from pump.announcement.content import digest_name, read_digest
from pump.announcement.model import Announcement, Checksum
from pump.errors import PermanentError

# Names that mean something in a format, and so never pass from `extra` into either of these two.
# fmt: off
RESERVED = frozenset({
    "pubTime", "baseUrl", "relPath", "size", "identity", "integrity", "mtime", "mode", "fileOp", "content",
    "retrievePath", "retPath", "rename", "blocks", "parts", "sum", "oldname", "link", "literalPath",
    "literalUrl",
})
# fmt: on
_WNM_MARKS = frozenset({"links", "conformsTo"})

BLOCKS = "the message announces one of a file's blocks, and pump takes only whole files"

_WHOLE_FILE = re.compile(r"1,(\d{1,19})(?:,.*)?|[ip],(\d{1,19}),1,0,0", re.ASCII)
_MODE = re.compile(r"(?:0o)?[0-7]{1,7}")


def passed_on(announcement: Announcement) -> dict[str, object]:
    """The unknown fields, without those that would make a reader take the message for a WNM."""
    return {
        key: value
        for key, value in announcement.extra.items()
        if key not in RESERVED and key not in _WNM_MARKS and (key, value) != ("version", "v04")
    }


def read_identity(method: str, value: str | None) -> tuple[Checksum | None, str | None]:
    """A checksum, or else a tag. A random number is neither: two versions could draw the same one."""
    name = digest_name(method)
    if name is None:
        return None, None if method in ("cod", "random", "md5name") else value or None
    checksum = read_digest(name, value or "")
    if checksum is None:
        raise PermanentError(f"the checksum is not a valid {name} digest")
    return checksum, None


def read_parts(parts: str | None) -> int | None:
    """The size in `method,size,count,remainder,index`."""
    if not parts:
        return None
    if whole := _WHOLE_FILE.fullmatch(parts):
        return int(whole[1] or whole[2])
    raise PermanentError(BLOCKS if parts.startswith(("i,", "p,")) else f"parts {parts[:40]!r} gives no size")


def read_mode(mode: object) -> int | None:
    return int(mode, 8) & 0o7777 if isinstance(mode, str) and _MODE.fullmatch(mode) else None


def requote(text: str | None) -> str | None:
    """Quote what a sender left raw in part of a URL, and nothing that is already quoted."""
    return quote(text, safe="%/?:@!$&'()*+,;=[]") if text else None


def wire_path(announcement: Announcement) -> str:
    """The leading slash is passed on, because `strip` counts it in an sr3 further down."""
    return "/" * announcement.leading_slash + announcement.rel_path
