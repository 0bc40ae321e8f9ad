"""WebSocket over a stream of bytes. Failures are OSError.

A broker puts a whole MQTT packet in one frame. wsproto hands a frame over piece by piece, where aiohttp
would hold all of an oversized one.
"""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from pump.config.endpoint import Endpoint

_IN_A_QUERY = "%&=+/?:@!$'()*,;"


class WebSocket:
    """The client's end of a connection that carries MQTT."""

    def __init__(
        self, read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self._read = read
        self._write = write
        self._protocol = WSConnection(ConnectionType.CLIENT)

    async def open(self, url: Endpoint) -> None:
        """Make the handshake. No redirect is followed: the login is meant for this server alone."""
        path = quote(url.path or "/mqtt")
        host = url.server.partition("://")[2].rpartition("@")[2]
        target = f"{path}?{quote(url.query, safe=_IN_A_QUERY)}" if url.query else path
        await self._send(events.Request(host=host, target=target, subprotocols=["mqtt"]))
        match await self._next_event():
            case events.AcceptConnection():
                return
            case events.RejectConnection(status_code=status):
                raise OSError(f"no WebSocket at {path}: the server answered {status}; check the path")
        raise OSError(f"no WebSocket at {path}: the server closed the connection")

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end."""
        while True:
            match event := await self._next_event():
                case events.BytesMessage() if event.data:
                    return bytes(event.data)
                case events.Ping():
                    await self._send(event.response())
                case None | events.CloseConnection() | events.TextMessage():
                    return b""

    async def write(self, data: bytes) -> None:
        await self._send(events.BytesMessage(data))

    async def _send(self, event: events.Event) -> None:
        try:
            await self._write(self._protocol.send(event))
        except ProtocolError:
            raise OSError("the WebSocket is closed") from None

    async def _next_event(self) -> events.Event | None:
        try:
            while (event := next(self._protocol.events(), None)) is None and (data := await self._read()):
                self._protocol.receive_data(data)
        except ProtocolError:
            raise OSError("no WebSocket here: check the URL's scheme and port") from None
        return event
