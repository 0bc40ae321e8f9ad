"""One MQTT connection: opened, kept alive and closed, each within a deadline."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from paho.mqtt.client import ConnectFlags, DisconnectFlags
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from pump.brokers.login import connecting, user_of
from pump.brokers.mqtt.client import PahoClient
from pump.brokers.mqtt.stream import Stream, open_stream
from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.errors import LoginError, UnavailableError, explain

CLOSE_TIMEOUT = 2.0  # seconds that the broker gets to read the last acks and close
_PING = b"\xc0\0"
_CONNACK = b"\x20"
_REFUSED_LOGIN = ("Bad user name or password", "Not authorized")
_ADVICE = {
    **dict.fromkeys(_REFUSED_LOGIN, "check the user name and the password"),
    "Unsupported protocol version": 'try mqtt_version = "3.1.1"',
    "Session taken over": "another client has connected with the same queue name",
}


def properties(packet: int, **values: object) -> Properties:
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


class MqttConnection:
    """One connection to an MQTT broker.

    Moves bytes between the client and the stream. It asks one thing at a time.
    """

    def __init__(self, client: PahoClient, stream: Stream, timeout: float) -> None:
        self.client = client
        self.timeout = timeout
        self.public = stream.public
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.resumed = False  # whether the broker had kept the session
        self.terms: dict[str, Any] = {}  # the properties of the broker's CONNACK
        self.room = asyncio.Event()  # cleared to stop reading
        self.room.set()
        self._stream = stream
        self._answer: asyncio.Future[list[ReasonCode]] = asyncio.Future()
        self._tasks: list[asyncio.Task[None]] = []
        client.on_connect = self._connected
        client.on_disconnect = self._disconnected
        client.on_subscribe = client.on_unsubscribe = self._answered

    async def log_in(self, url: Endpoint, *, clean: bool, requests: dict[str, int]) -> None:
        client = self.client
        options: dict[str, Any] = {}
        if client.five:
            options = {"clean_start": clean, "properties": properties(PacketTypes.CONNECT, **requests)}
        keepalive = min(max(math.ceil(self.timeout), 30), 600)
        self._start(self._read())
        self._start(self._write())
        (verdict,) = await self.ask(lambda: client.connect(url.host, url.port, keepalive, **options))
        if verdict.is_failure:
            kind = LoginError if str(verdict) in _REFUSED_LOGIN else UnavailableError
            raise kind(f"the broker refused the connection: {_advise(verdict)}")
        self._start(self._ping(min(self.timeout, self.terms.get("ServerKeepAlive") or keepalive) / 3))

    async def ask(self, request: Callable[[], object]) -> list[ReasonCode]:
        self._answer = asyncio.Future()
        request()
        either: list[asyncio.Future[Any]] = [self._answer, self.lost]
        await asyncio.wait(either, timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._answer.done():
            return self._answer.result()
        self.lose(self._silence)
        raise UnavailableError(self.lost.result())

    def lose(self, reason: str) -> None:
        """End the connection. The first reason given is the real one."""
        if not self.lost.done():
            self.lost.set_result(reason)
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        try:
            if self.client.is_connected() and not self.lost.done():
                # Closing first could reset the connection before the broker has read the acks.
                self.client.on_disconnect = None
                self.client.disconnect()
                self.room.set()
                await asyncio.wait([self.lost], timeout=CLOSE_TIMEOUT)
        finally:
            self.lose("the connection was closed")
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def _silence(self) -> str:
        return f"the broker did not answer within {format_duration(self.timeout)}"

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(work, name="mqtt link"))
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            error = task.exception()
            self.lose(
                f"the connection was lost: {explain(error)}" if error else "the broker closed the connection"
            )

    async def _read(self) -> None:
        data = await self._stream.read()
        if data and not data.startswith(_CONNACK):
            self.lose("the server does not speak MQTT here: check the URL's scheme and port")
            return
        while data:
            self.client.feed(data)
            await self.room.wait()
            try:
                async with asyncio.timeout(self.timeout):
                    data = await self._stream.read()
            except TimeoutError:
                self.lose(self._silence)
                return

    async def _write(self) -> None:
        while True:
            await self._stream.write(await self.client.pipe.drain())

    async def _ping(self, interval: float) -> None:
        """Not paho's keepalive, which takes a pause in our reading for the broker's silence."""
        while True:
            await asyncio.sleep(interval)
            self.client.pipe.send(_PING)

    def _connected(
        self,
        _client: object,
        _data: object,
        flags: ConnectFlags,
        verdict: ReasonCode,
        terms: Properties | None,
    ) -> None:
        self.resumed = flags.session_present
        self.terms = vars(terms) if terms else {}
        self._answer.set_result([verdict])

    def _answered(
        self, _client: object, _data: object, _id: int, verdicts: list[ReasonCode], _: object
    ) -> None:
        self._answer.set_result(verdicts)

    def _disconnected(
        self, _client: object, _data: object, flags: DisconnectFlags, reason: ReasonCode, _: object
    ) -> None:
        said = flags.is_disconnect_packet_from_server
        self.lose(f"the broker said: {_advise(reason)}" if said else "the broker broke the MQTT protocol")


@asynccontextmanager
async def open_connection(
    url: Endpoint, remote: Remote, client: PahoClient, *, clean: bool, **requests: int
) -> AsyncIterator[MqttConnection]:
    """`requests` are the properties of the CONNECT."""
    if user := user_of(url, remote):
        client.username_pw_set(user, remote.login(url)[1])
    async with AsyncExitStack() as stack:
        async with connecting(url, remote):
            stream = await stack.enter_async_context(open_stream(url, remote))
        connection = MqttConnection(client, stream, remote.timeout)
        stack.push_async_callback(connection.close)
        await connection.log_in(url, clean=clean, requests=requests)
        yield connection


def _advise(reason: ReasonCode) -> str:
    advice = _ADVICE.get(str(reason))
    return f"{reason}; {advice}" if advice else str(reason)
