"""The socket under aio-pika, from which deliveries and confirms are taken before the library sees them.

The library spends tasks, futures and several objects on every message, and it drops the connection over
a routing key or header that it cannot decode, which would block the queue for good.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from aiormq.connection import TransportFactory
from yarl import URL

from pump.announcement import Message
from pump.announcement.limits import KEPT_OF_OVERSIZED, MAX_MESSAGE, shorten
from pump.brokers.amqp import frames
from pump.brokers.amqp.frames import BODY, HEADER, HEARTBEAT, METHOD, OVERHEAD, START
from pump.brokers.inbox import Inbox
from pump.brokers.topics import from_routing_key
from pump.errors import explain


class Wire(asyncio.StreamReaderProtocol, TransportFactory):
    """One connection, with one working channel that either consumes or publishes."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._library = asyncio.StreamReader()
        super().__init__(self._library)
        self._clock = asyncio.get_running_loop()
        self.channel = 0  # the working channel, whose end is the end of the connection
        self.inbox = Inbox()
        self.on_confirm: Callable[[int, bool, bool], None] | None = None  # number, multiple, accepted
        self.blocked = ""  # why the broker has stopped reading
        self.unblocked = asyncio.Event()
        self.lost: asyncio.Future[str] = self._clock.create_future()
        self.opened = False  # whether the handshake is over
        self._unread = b""
        self._unsent: list[bytes] = []
        self._last_beat = 0.0
        # The delivery that is being put together.
        self._tag, self._key = 0, b""
        self._size = self._missing = 0
        self._content_type: str | None = None
        self._headers: dict[str, str] = {}
        self._parts: list[bytes] = []

    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Give the library its side of the connection."""
        return self._library, asyncio.StreamWriter(self.transport, self, self._library, self._clock)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, transport)

    def send(self, data: bytes) -> None:
        """All that is sent in one turn of the event loop leaves in one write."""
        if not self._unsent:
            self._clock.call_soon(self.flush)
        self._unsent.append(data)

    def flush(self) -> None:
        if self._unsent and not self.transport.is_closing():
            self.transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def lose(self, reason: str) -> None:
        """End the connection. The first reason given is the real one."""
        if not self.lost.done():
            self.lost.set_result(reason)
            self.inbox.lose(reason)
            self.unblocked.set()
            if self.opened:
                # Told of an orderly close, the library winds down without logging a traceback.
                self._library.feed_data(frames.frame(METHOD, 0, frames.CONNECTION_CLOSE_OK))
        self.transport.abort()

    def eof_received(self) -> bool:
        self.lose("the broker closed the connection")
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        self.lose(f"the connection was lost: {explain(exc)}" if exc else "the broker stopped answering")
        super().connection_lost(None)

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        at, last = 0, len(data) - OVERHEAD
        while at <= last and not self.lost.done():
            kind, channel, size = START.unpack_from(data, at)
            if kind not in (METHOD, HEADER, BODY, HEARTBEAT):
                self.lose("the server does not speak AMQP 0-9-1 here: check the URL's scheme and port")
            elif at + size <= last:
                self._frame(kind, channel, data[at + START.size : at + START.size + size])
                at += size + OVERHEAD
            else:
                break
        self._unread = data[at:]
        # A busy broker sends no heartbeats, so the library would think that the link had gone silent.
        if self.channel and not self.lost.done() and self._clock.time() > self._last_beat + 1:
            self._last_beat = self._clock.time()
            self._library.feed_data(frames.frame(HEARTBEAT, 0, b""))

    def _frame(self, kind: int, channel: int, payload: bytes) -> None:
        if kind == BODY:
            if self._size <= MAX_MESSAGE or self._size - self._missing < KEPT_OF_OVERSIZED:
                self._parts.append(payload)
            self._missing -= len(payload)
        elif kind == HEADER:
            self._size, self._content_type, self._headers = frames.read_header(payload)
            self._missing = self._size
        else:
            if payload.startswith(frames.DELIVER):
                self._tag, self._key = frames.read_delivery(payload)
            elif not self._method(channel, payload):
                self._library.feed_data(frames.frame(kind, channel, payload))
            return
        if not self._missing:
            body, topic = b"".join(self._parts), from_routing_key(self._key)
            self._parts.clear()
            message = Message(body, topic, self._headers, self._content_type)
            self.inbox.put(self._tag, shorten(message, self._size))

    def _method(self, channel: int, payload: bytes) -> bool:
        """Deal with a method, or return False if it is the library's."""
        method = payload[:4]
        if method in (frames.ACK, frames.NACK) and self.on_confirm:
            self.on_confirm(int.from_bytes(payload[4:12]), bool(payload[12] & 1), method == frames.ACK)
        elif method == frames.BLOCKED:
            self.blocked = frames.short_text(payload, 4) or "no reason given"
            self.unblocked.clear()
        elif method == frames.UNBLOCKED:
            self.blocked = ""
            self.unblocked.set()
        elif method == frames.CANCEL:
            self.lose("the broker cancelled the subscription: the queue was deleted, or its node is down")
        elif method == frames.CONNECTION_CLOSE or (method, channel) == (frames.CHANNEL_CLOSE, self.channel):
            self.lose(f"the broker said: {frames.short_text(payload, 6)}")
        else:
            return False
        return True
