"""The bytes of the few AMQP frames that occur once per message."""

import struct
from functools import lru_cache

from pamqp.decode import embedded_value

from pump.announcement import Message
from pump.brokers.topics import to_routing_key
from pump.errors import PermanentError

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
START = struct.Struct(">BHI")  # kind, channel, size of the payload
END = b"\xce"
OVERHEAD = START.size + len(END)

# A method frame's payload begins with its class and method.
CONNECTION_CLOSE, CONNECTION_CLOSE_OK = b"\0\x0a\0\x32", b"\0\x0a\0\x33"
BLOCKED, UNBLOCKED = b"\0\x0a\0\x3c", b"\0\x0a\0\x3d"
CHANNEL_CLOSE = b"\0\x14\0\x28"
CANCEL, PUBLISH, DELIVER = b"\0\x3c\0\x1e", b"\0\x3c\0\x28", b"\0\x3c\0\x3c"
ACK, NACK = b"\0\x3c\0\x50", b"\0\x3c\0\x78"

_CONTENT = struct.Struct(">HHQH")  # class, weight, size of the body, which properties follow
_CONTENT_TYPE, _ENCODING, _HEADERS, _DELIVERY_MODE = 0x8000, 0x4000, 0x2000, 0x1000
_PERSISTENT = b"\2"
_FIELD_SIZES = {
    kind: size
    for kinds, size in ((b"V", 0), (b"tbB", 1), (b"su", 2), (b"Iif", 4), (b"D", 5), (b"lLdT", 8))
    for kind in kinds
}
# RabbitMQ's own. It adds the first three, and closes the channel of whoever sends the last two as text.
_RESERVED = frozenset({"x-delivery-count", "x-acquired-count", "x-stream-offset", "CC", "BCC"})


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return START.pack(kind, channel, len(payload)) + payload + END


def short_text(data: bytes, at: int) -> str:
    return data[at + 1 : at + 1 + data[at]].decode(errors="replace")


def ack_up_to(channel: int, tag: int) -> bytes:
    return frame(METHOD, channel, ACK + tag.to_bytes(8) + b"\1")


def read_delivery(payload: bytes) -> tuple[int, bytes]:
    """The delivery tag and the routing key."""
    tag = 5 + payload[4]  # after the consumer's name
    key = tag + 10 + payload[tag + 9]  # after the tag, the redelivery flag and the exchange
    return int.from_bytes(payload[tag : tag + 8]), payload[key + 1 :]


def read_header(payload: bytes) -> tuple[int, str | None, dict[str, str]]:
    """The body's size, the content type and the headers. No sender can make this fail."""
    _, _, size, present = _CONTENT.unpack_from(payload)
    at = _CONTENT.size
    content_type = None
    headers: dict[str, str] = {}
    try:
        if present & _CONTENT_TYPE:
            content_type = short_text(payload, at)
            at += 1 + payload[at]
        if present & _ENCODING:
            at += 1 + payload[at]
        if present & _HEADERS:
            _read_table(payload[at + 4 : at + 4 + int.from_bytes(payload[at : at + 4])], headers)
    except (IndexError, ValueError):
        pass  # Raising would block the queue for good. What the body lacks, its decoder will say.
    return size, content_type, headers


def _read_table(table: bytes, headers: dict[str, str]) -> None:
    """Keep text and numbers, as text. Announcements have no use for times, lists and tables."""
    at = 0
    while at < len(table):
        name = short_text(table, at)
        start = at + 1 + table[at]
        kind = table[start]
        size = _FIELD_SIZES.get(kind)
        at = start + 1 + (4 + int.from_bytes(table[start + 1 : start + 5]) if size is None else size)
        if name in _RESERVED:
            continue
        if kind in b"Sx":
            headers[name] = table[start + 5 : at].decode(errors="replace")
        elif kind not in b"VTAF":
            headers[name] = str(embedded_value(table[start:at])[1])


def publish(channel: int, exchange: str, message: Message, frame_max: int) -> bytes:
    """A persistent message, with the properties that Sarracenia sends."""
    body = message.body
    room = frame_max - OVERHEAD
    present, properties = _leading_properties(message.content_type)
    table = _write_table(message.headers) if message.headers else b""
    header = _CONTENT.pack(60, 0, len(body), present) + properties + _long(table) + _PERSISTENT
    if len(header) > room:
        raise PermanentError(f"the message's headers take {len(header):,} bytes; the broker allows {room:,}")
    frames = _publish_method(channel, exchange, message.topic) + frame(HEADER, channel, header)
    for at in range(0, len(body), room):
        frames += frame(BODY, channel, body[at : at + room])
    return frames


@lru_cache(maxsize=1024)
def _publish_method(channel: int, exchange: str, topic: tuple[str, ...]) -> bytes:
    # Not mandatory: on a topic exchange, it is normal for nobody to have subscribed.
    arguments = b"\0\0" + _short(exchange.encode()) + _short(to_routing_key(topic)) + b"\0"
    return frame(METHOD, channel, PUBLISH + arguments)


@lru_cache(maxsize=16)
def _leading_properties(content_type: str | None) -> tuple[int, bytes]:
    present, encoding = _ENCODING | _HEADERS | _DELIVERY_MODE, _short(b"utf-8")
    if content_type is None:
        return present, encoding
    return present | _CONTENT_TYPE, _short(content_type.encode(errors="replace")) + encoding


def _write_table(headers: dict[str, str]) -> bytes:
    return b"".join(
        _short(name.encode(errors="replace")) + b"S" + _long(value.encode(errors="replace"))
        for name, value in headers.items()
        if name not in _RESERVED
    )


def _short(text: bytes) -> bytes:
    if len(text) > 255:
        raise PermanentError(f"AMQP allows a name 255 bytes, and {text[:40]!r}... has {len(text):,}")
    return len(text).to_bytes(1) + text


def _long(text: bytes) -> bytes:
    return len(text).to_bytes(4) + text
