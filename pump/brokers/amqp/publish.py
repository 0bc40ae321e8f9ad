"""Publishing on an AMQP exchange, with confirms."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from pump.announcement import Message
from pump.brokers.amqp import frames
from pump.brokers.amqp.connection import AmqpConnection, BrokerRefusedError, open_connection
from pump.brokers.confirms import Confirms
from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.errors import TransientError, UnavailableError


class AmqpPublishChannel:
    """The working channel of a link, in confirm mode."""

    def __init__(self, connection: AmqpConnection, exchange: str) -> None:
        self._wire = connection.wire
        self._exchange = exchange
        self._timeout = connection.timeout
        self._frame_max = connection.frame_max
        self._sent = 0
        self._confirms = Confirms(connection.timeout, self._overdue)
        self._wire.on_confirm = self._confirm
        self._wire.lost.add_done_callback(lambda lost: self._confirms.fail(lost.result()))

    @property
    def lost(self) -> str | None:
        return self._wire.lost.result() if self._wire.lost.done() else None

    @property
    def blocked(self) -> str | None:
        return f"the broker is blocking publishers: {self._wire.blocked}" if self._wire.blocked else None

    def send(self, message: Message) -> Awaitable[None]:
        if self._wire.blocked:
            return self._send_when_unblocked(message)
        self._wire.send(frames.publish(self._wire.channel, self._exchange, message, self._frame_max))
        self._sent += 1
        return self._confirms.expect(self._sent)

    async def _send_when_unblocked(self, message: Message) -> None:
        """Whatever is written to a blocked broker is delivered later, so retries would pile up as copies."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._wire.unblocked.wait()
        if trouble := self.lost or self.blocked:
            raise UnavailableError(trouble)
        await self.send(message)

    def _confirm(self, number: int, multiple: bool, accepted: bool) -> None:
        for each in self._confirms.up_to(number) if multiple else (number,):
            error = None if accepted else TransientError("the broker refused the message: is a queue full?")
            self._confirms.settle(each, error)

    def _overdue(self) -> None:
        if self.blocked:
            self._confirms.fail(self.blocked)
        else:
            self._wire.lose(f"the broker did not confirm a message within {format_duration(self._timeout)}")


@asynccontextmanager
async def open_publish_channel(
    url: Endpoint, remote: Remote, exchange: str
) -> AsyncIterator[AmqpPublishChannel]:
    async with open_connection(url, remote) as connection:
        await _ensure(connection, exchange)
        connection.wire.channel = (await connection.channel(confirms=True)).number or 0
        yield AmqpPublishChannel(connection, exchange)


async def _ensure(connection: AmqpConnection, exchange: str) -> None:
    """Look first: an exchange may exist in another form, or for an account that may not declare it."""
    try:
        await connection.ask((await connection.channel()).declare_exchange(exchange, passive=True))
        return
    except BrokerRefusedError as refusal:
        if not refusal.not_found:
            return  # an account that may not look may still publish
    try:
        await connection.ask((await connection.channel()).declare_exchange(exchange, "topic", durable=True))
    except BrokerRefusedError as refusal:
        raise UnavailableError(
            f'exchange "{exchange}" does not exist, and "{connection.user}" may not declare it: '
            f"check the name, or have it created ({refusal})"
        ) from None
