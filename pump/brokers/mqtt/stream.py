"""A stream of bytes to a broker: TCP, TLS or WebSocket. Failures are OSError."""

import asyncio
import base64
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from pump.brokers.mqtt.websocket import WebSocket
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections import tls
from pump.connections.addresses import has_public_address
from pump.connections.proxies import proxy_for
from pump.routing.origins import is_public


@dataclass(frozen=True, slots=True)
class Stream:
    """The bytes of one connection to an MQTT broker."""

    public: bool  # whether the broker is on the internet, whose announcements may not name private addresses
    read: Callable[[], Awaitable[bytes]]  # empty at the end
    write: Callable[[bytes], Awaitable[None]]


def open_stream(url: Endpoint, remote: Remote) -> AbstractAsyncContextManager[Stream]:
    context = tls.context(remote) if url.scheme in ("mqtts", "wss") else None
    return _websocket(url, context, remote) if url.scheme in ("ws", "wss") else _socket(url, context)


@asynccontextmanager
async def _socket(
    url: Endpoint,
    context: ssl.SSLContext | None,
    proxy: Endpoint | None = None,
    proxy_context: ssl.SSLContext | None = None,
) -> AsyncIterator[Stream]:
    first = proxy or url
    try:
        reader, writer = await asyncio.open_connection(
            first.host, first.port, ssl=proxy_context if proxy else context
        )
    except OSError as error:
        if proxy:
            raise OSError(f"the proxy {proxy} cannot be reached: {error.strerror or error}") from None
        raise

    async def write(data: bytes) -> None:
        if not writer.is_closing():
            writer.write(data)
        await writer.drain()

    try:
        if proxy:
            await _tunnel(reader, write, url, proxy)
            if context:
                await writer.start_tls(context, server_hostname=url.host)
        public = (  # a proxy's own address says nothing of the broker
            await has_public_address(url.host)
            if proxy
            else is_public(_address(writer.get_extra_info("peername")))
        )
        yield Stream(public, lambda: reader.read(2**16), write)
    finally:
        writer.transport.abort()


async def _tunnel(
    reader: asyncio.StreamReader, write: Callable[[bytes], Awaitable[None]], url: Endpoint, proxy: Endpoint
) -> None:
    """Have the proxy connect to the broker."""
    target = (
        f"[{url.host}]:{url.port}" if ":" in url.host else f"{url.host.encode('idna').decode()}:{url.port}"
    )
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.user:
        login = base64.b64encode(os.fsencode(f"{proxy.user}:{proxy.password or ''}")).decode()
        lines.append(f"Proxy-Authorization: Basic {login}")
    await write("\r\n".join([*lines, "", ""]).encode())
    try:
        status = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        status = b""
    if status != b"200":
        raise OSError(f"the proxy {proxy} answered {status.decode() if status.isdigit() else 'no HTTP'}")


@asynccontextmanager
async def _websocket(url: Endpoint, context: ssl.SSLContext | None, remote: Remote) -> AsyncIterator[Stream]:
    proxy = proxy_for(url, remote)
    proxy_context = tls.context(remote) if proxy and proxy.scheme == "https" else None
    async with _socket(url, context, proxy, proxy_context) as tcp:
        socket = WebSocket(tcp.read, tcp.write)
        await socket.open(url)
        yield Stream(tcp.public, socket.read, socket.write)


def _address(peer: tuple[str, int] | None) -> str:
    if peer is None:
        raise OSError("the broker closed the connection")
    return peer[0]
