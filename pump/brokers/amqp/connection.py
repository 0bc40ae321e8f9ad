"""One AMQP connection: opened, asked and closed, each within a deadline."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aio_pika
from aio_pika.abc import AbstractChannel
from aiormq.exceptions import ChannelClosed
from yarl import URL

from pump.brokers.amqp.wire import Wire
from pump.brokers.login import ANONYMOUS, connecting, user_of
from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.connections import tls
from pump.errors import LoginError, UnavailableError, explain

T = TypeVar("T")
CLOSE_TIMEOUT = 2.0  # seconds that the broker gets to agree to a close

# Without a handler, the library's warnings would be printed in an application that has set up no logging.
logging.getLogger("aiormq").addHandler(logging.NullHandler())


class BrokerRefusedError(UnavailableError):
    """The broker said no to one request, and closed the channel that it came on."""

    @property
    def not_found(self) -> bool:
        return str(self).startswith("NOT_FOUND")


class AmqpConnection:
    """One connection to an AMQP broker. Every request to the library goes through `ask`."""

    def __init__(self, url: Endpoint, remote: Remote) -> None:
        self.user = user_of(url, remote)
        self.timeout = remote.timeout
        self.wire = Wire()
        self._requests: set[asyncio.Task[Any]] = set()
        self._connection = aio_pika.Connection(
            _library_url(url, remote), client_properties={"product": "pump", "connection_name": "pump"}
        )
        self._connection.kwargs["transport_factory"] = self.wire

    @property
    def frame_max(self) -> int:
        assert self._connection.transport
        return self._connection.transport.connection.connection_tune.frame_max or 2**17

    async def log_in(self) -> None:
        try:
            await self.ask(self._connection.connect())
        except UnavailableError as error:
            if "ACCESS_REFUSED" in str(error):
                raise LoginError(
                    f'the broker refused the login of "{self.user}": check the user name and the password'
                ) from None
            raise
        self.wire.opened = True

    async def channel(self, *, confirms: bool = False) -> AbstractChannel:
        channel = self._connection.channel(publisher_confirms=confirms)
        await self.ask(channel.initialize())
        return channel

    async def ask(self, request: Coroutine[Any, Any, T]) -> T:
        """Raise Refused, or UnavailableError if the link is lost.

        The request has a task of its own, for the library closes a channel whose caller is cancelled, and
        cancels the callers of a connection that is lost.
        """
        task = asyncio.create_task(request, name="amqp request")
        self._requests.add(task)
        task.add_done_callback(self._forget)
        either: list[asyncio.Future[Any]] = [task, self.wire.lost]
        await asyncio.wait(either, timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        if task.done() and not task.cancelled():
            error = task.exception()
            if error is None:
                return task.result()
            if isinstance(error, ChannelClosed):
                raise BrokerRefusedError(str(error.args[-1]))
            self.wire.lose(explain(error))
        self.wire.lose(f"the broker did not answer within {format_duration(self.timeout)}")
        raise UnavailableError(self.wire.lost.result())

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._requests.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may be gone

    async def close(self) -> None:
        self.wire.flush()
        cut = asyncio.get_running_loop().call_later(
            CLOSE_TIMEOUT, self.wire.lose, "the connection was closed"
        )
        if self.wire.blocked or not self.wire.opened:
            self.wire.lose("the connection was closed")
        try:
            await asyncio.gather(self._connection.close(), return_exceptions=True)
        finally:
            cut.cancel()
            self.wire.lose("the connection was closed")
            for request in self._requests:
                request.cancel()
            await asyncio.gather(*self._requests, return_exceptions=True)


@asynccontextmanager
async def open_connection(url: Endpoint, remote: Remote) -> AsyncIterator[AmqpConnection]:
    context = tls.context(remote) if url.scheme == "amqps" else None
    connection = AmqpConnection(url, remote)
    loop = asyncio.get_running_loop()
    async with connecting(url, remote):
        await loop.create_connection(lambda: connection.wire, url.host, url.port, ssl=context)
    try:
        await connection.log_in()
        yield connection
    finally:
        await connection.close()


def _library_url(url: Endpoint, remote: Remote) -> URL:
    """The login, the virtual host and the heartbeat. The socket is already open."""
    user = user_of(url, remote)
    password = remote.login(url)[1] or (ANONYMOUS if user == ANONYMOUS else None)
    # The library gives up after three silent heartbeats.
    query = {"heartbeat": min(math.ceil(remote.timeout / 3), 60)}
    return (
        URL.build(scheme="amqp", host="broker", path=url.path, query=query)
        .with_user(user)
        .with_password(password)
    )
