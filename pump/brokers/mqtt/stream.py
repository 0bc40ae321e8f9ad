"""A stream of bytes to a broker: TCP, TLS or WebSocket. Failures are OSError."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from pump import tls
from pump.brokers.mqtt.websocket import WebSocket
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote


@dataclass(frozen=True, slots=True)
class Stream:
    """The bytes of one connection to an MQTT broker."""

    address: str  # the broker's
    read: Callable[[], Awaitable[bytes]]  # empty at the end
    write: Callable[[bytes], Awaitable[None]]


def open_stream(url: Endpoint, remote: Remote) -> AbstractAsyncContextManager[Stream]:
    context = tls.context(remote) if url.scheme in ("mqtts", "wss") else None
    return _websocket(url, context) if url.scheme in ("ws", "wss") else _socket(url, context)


@asynccontextmanager
async def _socket(url: Endpoint, context: ssl.SSLContext | None) -> AsyncIterator[Stream]:
    reader, writer = await asyncio.open_connection(url.host, url.port, ssl=context)

    async def write(data: bytes) -> None:
        if not writer.is_closing():
            writer.write(data)
        await writer.drain()

    try:
        yield Stream(_address(writer.get_extra_info("peername")), lambda: reader.read(2**16), write)
    finally:
        writer.transport.abort()


@asynccontextmanager
async def _websocket(url: Endpoint, context: ssl.SSLContext | None) -> AsyncIterator[Stream]:
    async with _socket(url, context) as tcp:
        socket = WebSocket(tcp.read, tcp.write)
        await socket.open(url)
        yield Stream(tcp.address, socket.read, socket.write)


def _address(peer: tuple[str, int] | None) -> str:
    if peer is None:
        raise OSError("the broker closed the connection")
    return peer[0]
