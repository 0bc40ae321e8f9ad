"""Consuming from an AMQP queue."""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage, AbstractQueue
from pamqp.common import FieldTable

from pump.announcement import Message
from pump.brokers.amqp import frames
from pump.brokers.amqp.connection import AmqpConnection, BrokerRefusedError, open_connection
from pump.brokers.base import Queue
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import UnavailableError
from pump.routing.origins import is_public


class AmqpSubscription:
    """A queue, created or taken over."""

    _consumed: AbstractQueue

    def __init__(self, connection: AmqpConnection, queue: Queue) -> None:
        self._broker_connection = connection
        self._wire = connection.wire
        self._queue = queue
        self._spare: AbstractChannel | None = None
        self._prefetch = 0
        self._consumer: str | None = None
        self._replacing = asyncio.Lock()
        self.created = False
        self.found = 0
        self.clash: str | None = None
        self.public = is_public(connection.wire.transport.get_extra_info("peername")[0])

    async def take(self, limit: int) -> list[Message]:
        await self._set_prefetch(self._queue.prefetch)
        return await self._wire.inbox.take(limit)

    async def keep_alive(self) -> bool:
        return self._wire.inbox.lost or self._wire.inbox.overdue

    async def take_overdue(self, limit: int) -> list[Message]:
        await self._set_prefetch(1)  # not none: a queue without a consumer expires
        return await self._wire.inbox.take(limit)

    async def ack(self) -> None:
        if tags := self._wire.inbox.settle():
            self._wire.send(frames.ack_up_to(self._wire.channel, tags[-1]))
            self._wire.flush()

    async def backlog(self) -> int | None:
        try:
            found = await self._find()
        except UnavailableError:
            return None  # `take` says why
        return (found.declaration_result.message_count or 0) + len(self._wire.inbox)

    async def start(self) -> None:
        self.created = self._queue.temporary or not await self._exists()
        await self._declare()
        channel = await self._broker_connection.channel()
        queue = await channel.get_queue(self._queue.name, ensure=False)
        await self._bind(queue)
        self._wire.channel = channel.number or 0
        self._consumed, self._prefetch = queue, self._queue.prefetch
        await self._broker_connection.ask(self._replace_consumer(self._prefetch))

    async def _set_prefetch(self, prefetch: int) -> None:
        if prefetch != self._prefetch and not self._wire.inbox.lost:
            self._prefetch = prefetch
            with suppress(UnavailableError):  # the inbox says why, once it has handed over what it holds
                await self._broker_connection.ask(self._replace_consumer(prefetch))

    async def _replace_consumer(self, prefetch: int) -> None:
        """Start a consumer with this prefetch, which is fixed for its life, and then cancel the old one.

        What the old one was sent stays with the channel, so nothing is requeued.
        """
        async with self._replacing:
            await self._consumed.channel.set_qos(min(prefetch, 65_535))
            old, self._consumer = self._consumer, await self._consumed.consume(_never_called)
            if old:
                await self._consumed.cancel(old)

    async def _spare_channel(self) -> AbstractChannel:
        """For requests that may be refused, since a refusal closes its channel."""
        if self._spare is None or self._spare.is_closed:
            self._spare = await self._broker_connection.channel()
        return self._spare

    async def _find(self) -> AbstractQueue:
        channel = await self._spare_channel()
        return await self._broker_connection.ask(channel.declare_queue(self._queue.name, passive=True))

    async def _exists(self) -> bool:
        try:
            self.found = (await self._find()).declaration_result.message_count or 0
        except BrokerRefusedError as refusal:
            self._spare = None
            if refusal.not_found:
                return False
            raise self._explain(refusal) from None
        return True

    async def _declare(self) -> None:
        """Declare the queue. If it exists, that only shows whether it differs: it is used as it is."""
        name, temporary = self._queue.name, self._queue.temporary
        channel = await self._spare_channel()
        arguments = _arguments(self._queue)
        try:
            await self._broker_connection.ask(
                channel.declare_queue(name, durable=not temporary, exclusive=temporary, arguments=arguments)
            )
        except BrokerRefusedError as refusal:
            self._spare = None
            if self.created:
                raise self._explain(refusal) from None
            if _matters(str(refusal), arguments):
                self.clash = (
                    f'queue "{name}" is used as it is, which is not as the settings ask ({refusal}); '
                    "to change it, drain the flow and delete the queue"
                )

    async def _bind(self, queue: AbstractQueue) -> None:
        """The new bindings come before the old ones go, so that what matches both is never missed."""
        wanted = [(binding.exchange, binding.topic) for binding in self._queue.bindings]
        for exchange, topic in wanted:
            try:
                await self._broker_connection.ask(queue.bind(exchange or "", topic))
            except BrokerRefusedError as refusal:
                raise UnavailableError(
                    f'the broker refused to bind queue "{queue.name}" to exchange "{exchange}": '
                    f"check the source's exchange ({refusal})"
                ) from None
        for exchange, topic, _ in self._queue.stale:
            if (exchange, topic) not in wanted:
                await self._unbind(exchange or "", topic)

    async def _unbind(self, exchange: str, topic: str) -> None:
        queue = await (await self._spare_channel()).get_queue(self._queue.name, ensure=False)
        with suppress(
            BrokerRefusedError
        ):  # the exchange is gone or was never ours, so neither is the binding
            await self._broker_connection.ask(queue.unbind(exchange, topic))
            return
        self._spare = None

    def _explain(self, refusal: BrokerRefusedError) -> UnavailableError:
        name, prefix = self._queue.name, f"q_{self._broker_connection.user}"
        cause = str(refusal)
        if cause.startswith("ACCESS_REFUSED") and not name.startswith(prefix):
            cause = f'this account may not declare it; try a name that starts with "{prefix}"'
        return UnavailableError(f'the broker refused queue "{name}": {cause}')


@asynccontextmanager
async def subscribe(url: Endpoint, remote: Remote, queue: Queue) -> AsyncIterator[AmqpSubscription]:
    async with open_connection(url, remote) as connection:
        subscription = AmqpSubscription(connection, queue)
        await subscription.start()
        yield subscription


def _arguments(queue: Queue) -> FieldTable:
    if queue.temporary:
        return {}
    arguments: FieldTable = {"x-expires": math.ceil(queue.expire * 1000)}
    if queue.type:
        arguments["x-queue-type"] = queue.type
    if queue.type == "quorum":
        # By default, RabbitMQ 4 drops a message that has come back 20 times, as it does at each restart.
        arguments["x-delivery-limit"] = 2**31 - 1
    return arguments


def _matters(refusal: str, arguments: FieldTable) -> bool:
    """Only what was asked for does, and a queue that expires later, or never, is no worse."""
    if expiry := re.search(r"'x-expires'.* received \D*(\d+).* current is (?:none|\D*(\d+))", refusal):
        return expiry[2] is not None and int(expiry[2]) < int(expiry[1])
    return any(f"'{name}'" in refusal for name in arguments)


async def _never_called(message: AbstractIncomingMessage) -> None:
    """The library wants a callback, but the wire takes every delivery first."""
