"""paho's client, without a socket or a thread of its own.

Its own loop cannot be cancelled while it connects, and fails once a process has 1,024 open files.
"""

import asyncio
import io
from collections.abc import Callable
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.properties import VariableByteIntegers

from pump.announcement import Message
from pump.announcement.limits import MAX_MESSAGE, shorten
from pump.brokers.topics import from_mqtt_topic

_CONTENT_TYPE, _SUBSCRIPTION_ID, _USER_PROPERTY = 3, 11, 38
_FIXED_SIZES = {1: 1, 2: 4, 35: 2}  # the other properties of a PUBLISH begin with their size
# MQTT 5 lets a client state such a limit, but the broker then drops what exceeds it and tells nobody.
_MAX_PACKET = 2 * MAX_MESSAGE  # with the topic and the properties


class Pipe:
    """A buffer that stands in for paho's socket. What paho takes for its socket."""

    def __init__(self) -> None:
        self.incoming = io.BytesIO()
        self._outgoing: list[bytes] = []
        self._written = asyncio.Event()

    def recv(self, size: int) -> bytes:
        if data := self.incoming.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        self._outgoing.append(data)
        self._written.set()
        return len(data)

    async def drain(self) -> bytes:
        """Wait for something to send, and return all there is."""
        await self._written.wait()
        self._written.clear()
        data, self._outgoing = b"".join(self._outgoing), []
        return data

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def close(self) -> None:
        """The stream's owner closes it."""


class PahoClient(paho.Client):
    """The paho client, with no I/O of its own. Takes bytes in `feed`, and leaves bytes in `pipe`."""

    def __init__(self, client_id: str, version: str, *, clean: bool) -> None:
        self.five = version == "5"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.five else clean,
            protocol=MQTTProtocolVersion.MQTTv5 if self.five else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self.max_inflight_messages = 0  # the publisher keeps to the broker's limit, which paho ignores
        self.pipe = Pipe()
        self.on_delivery: Callable[[int, Message], None] | None = None  # the packet's id is 0 at QoS 0
        self.exchange: str | None = None

    def feed(self, data: bytes) -> None:
        self.pipe.incoming = incoming = io.BytesIO(data)
        while incoming.tell() < len(data) and self.socket():
            self.loop_read()
            del self._in_packet["packet"][_MAX_PACKET:]  # paho counts the bytes still to come by itself

    def _create_socket(self) -> Any:
        return self.pipe

    def _handle_publish(self) -> MQTTErrorCode:
        """paho drops the connection over a byte-order mark in a property, which would block the session."""
        packet, length = bytes(self._in_packet["packet"]), self._in_packet["remaining_length"]
        topic, at = _sized(packet, 0)
        packet_id = 0
        if self._in_packet["command"] & 0b110:
            packet_id, at = int.from_bytes(packet[at : at + 2]), at + 2
        content_type, headers, at = _properties(packet, at) if self.five else (None, {}, at)
        if self.on_delivery:
            levels = from_mqtt_topic(self.exchange, topic)
            size = length - at
            if length > _MAX_PACKET and size <= MAX_MESSAGE:
                size = length  # it is the properties that are oversized
            self.on_delivery(packet_id, shorten(Message(packet[at:], levels, headers, content_type), size))
        return MQTTErrorCode.MQTT_ERR_SUCCESS


def _properties(packet: bytes, at: int) -> tuple[str | None, dict[str, str], int]:
    """The content type, the user properties, and where the payload begins."""
    content_type, headers = None, {}
    size, at = _number(packet, at)
    end = at + size
    while at < end <= _MAX_PACKET:  # beyond that, they were not kept
        name, at = packet[at], at + 1
        if name in _FIXED_SIZES:
            at += _FIXED_SIZES[name]
        elif name == _SUBSCRIPTION_ID:
            _, at = _number(packet, at)
        else:
            text, at = _sized(packet, at)
            if name == _CONTENT_TYPE:
                content_type = text
            elif name == _USER_PROPERTY:
                headers[text], at = _sized(packet, at)
    return content_type, headers, end


def _number(packet: bytes, at: int) -> tuple[int, int]:
    number, size = VariableByteIntegers.decode(packet[at : at + 4])  # type: ignore[no-untyped-call]
    return number, at + size


def _sized(packet: bytes, at: int) -> tuple[str, int]:
    end = at + 2 + int.from_bytes(packet[at : at + 2])
    return packet[at + 2 : end].decode(errors="replace"), end
