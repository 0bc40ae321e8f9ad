"""A stream of bytes to a broker: TCP, TLS or WebSocket. Failures are OSError."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote

from pump import tls
from pump.config.endpoint import Endpoint, hide_secrets
from pump.config.remote import Remote


@dataclass(frozen=True, slots=True)
class Stream:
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
    import aiohttp
    from yarl import URL

    async def no_redirects(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The login follows the handshake, and must only go to the server that it is meant for."""
        response = await send(request)
        if response.status != 101:
            response.close()
            raise OSError(f"no WebSocket at {path}: the server answered {response.status}; check the path")
        return response

    async def read() -> bytes:
        while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data:
                return bytes(message.data)
        return b""

    path = quote(url.path or "/mqtt")
    address = URL.build(scheme=url.scheme, host=url.host, port=url.port)
    address = address.join(URL.build(path=path, query_string=url.query, encoded=True))
    async with aiohttp.ClientSession(middlewares=[no_redirects], timeout=aiohttp.ClientTimeout()) as session:
        try:
            socket = await session.ws_connect(
                address, protocols=["mqtt"], ssl=context or True, max_msg_size=0
            )
        except aiohttp.ClientResponseError as error:  # its own text has the query, which may be a secret
            raise OSError(f"no WebSocket at {path}: {error.message}") from None
        except aiohttp.ClientError as error:
            raise OSError(hide_secrets(str(error))) from None
        try:
            yield Stream(_address(socket.get_extra_info("peername")), read, socket.send_bytes)
        finally:
            # MQTT has said its own goodbye, and a silent broker would never answer another.
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(), 0.1)


def _address(peer: tuple[str, int] | None) -> str:
    if peer is None:
        raise OSError("the broker closed the connection")
    return peer[0]
