"""Telling the formats apart, and choosing a topic."""

from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec

from pump.announcement import v02, v03, wnm
from pump.announcement.limits import check_fields, require_size
from pump.announcement.model import Announcement, Message
from pump.errors import PermanentError

Format = Literal["v02", "v03", "wnm"]

_ENCODERS = {"v02": v02.encode, "v03": v03.encode, "wnm": wnm.encode}
_PREFIXES = {"v02": "v02.post", "v03": "v03", "wnm": "wnm"}
_read_object = msgspec.json.Decoder(dict[str, Any]).decode


def decode(message: Message) -> Announcement:
    """Read a message in any format, or raise PermanentError. Only the body tells the format truly."""
    if message.misfit:
        raise PermanentError(message.misfit.reason)
    require_size(message)
    body = message.body.removeprefix(BOM_UTF8).lstrip()
    try:
        announcement = _decode(body, message)
    except UnicodeError:
        raise PermanentError("the message holds text that is not UTF-8") from None
    except RecursionError:
        raise PermanentError("the message's JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise PermanentError(f"bad message: {error}") from None
    check_fields(announcement)
    return announcement


def _decode(body: bytes, message: Message) -> Announcement:
    if not body.startswith((b"{", b"[")):
        return v02.decode(body.decode(), message.headers, message.topic)
    fields = _read_object(body)
    feature, linked = fields.get("type") == "Feature", "links" in fields
    # Either format may carry the other's keys as unknown fields.
    if (feature and linked) if "relPath" in fields else (feature or linked):
        return wnm.decode(fields, message.topic)
    return v03.decode(fields, message.topic)


def encode(announcement: Announcement, format: Format, topic: tuple[str, ...]) -> Message:
    """Write a valid announcement. Raise PermanentError only for an operation that the format lacks."""
    return _ENCODERS[format](announcement, topic)


def topic_for(announcement: Announcement, format: Format, prefix: str | None) -> tuple[str, ...]:
    """The prefix, then the file's directories. With no prefix, a WNM keeps the topic that it came with."""
    if prefix is None:
        if format == "wnm" and announcement.topic and wnm.came_as_wnm(announcement):
            return announcement.topic
        prefix = _PREFIXES[format]
    levels = prefix.split("/" if "/" in prefix else ".") + announcement.rel_path.split("/")[:-1]
    return tuple(filter(None, levels))
