"""What every broker promises."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

import pytest

from pump.announcement import Message
from pump.brokers.base import Broker, Publisher, Queue, Subscription


def numbered(count: int, topic: tuple[str, ...] = ("v03", "obs")) -> list[Message]:
    return [Message(b"%d" % number, topic) for number in range(count)]


def bodies(messages: Iterable[Message]) -> list[bytes]:
    return [message.body for message in messages]


@contextlib.asynccontextmanager
async def publishing(broker: Broker, exchange: str | None = "xpublic") -> AsyncIterator[Publisher]:
    publisher = broker.publisher(exchange)
    try:
        yield publisher
    finally:
        await publisher.close()


async def publish(broker: Broker, messages: Iterable[Message], exchange: str | None = "xpublic") -> None:
    async with publishing(broker, exchange) as publisher:
        await asyncio.gather(*map(publisher.publish, messages))


async def receive(subscription: Subscription, count: int, *, ack: bool = True) -> list[Message]:
    received: list[Message] = []
    async with asyncio.timeout(60):
        while len(received) < count:
            received += await subscription.take(count - len(received))
            if ack:
                await subscription.ack()
    return received


@pytest.mark.asyncio
class BrokerContract:
    """Needs the fixtures `broker`, an empty `Broker`, and `queue`, a `Queue` for all of v03 on "xpublic"."""

    async def test_many_messages_arrive_once_and_in_order(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(replace(queue, prefetch=10)) as subscription:
            await publish(broker, numbered(500))
            assert await receive(subscription, 500) == numbered(500)

    async def test_take_keeps_to_its_limit_and_never_waits_to_fill_it(
        self, broker: Broker, queue: Queue
    ) -> None:
        async with broker.subscribe(queue) as subscription:
            await publish(broker, numbered(4))
            first = await subscription.take(3)
            assert 1 <= len(first) <= 3
            assert await subscription.take(100)

    async def test_the_queue_collects_while_nobody_is_connected(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(queue) as subscription:
            assert subscription.created
        await publish(broker, numbered(30))
        async with broker.subscribe(queue) as subscription:
            assert not subscription.created
            assert subscription.clash is None
            assert await receive(subscription, 30) == numbered(30)

    async def test_only_what_was_taken_and_acked_is_gone(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(queue) as subscription:
            await publish(broker, numbered(10))
            await receive(subscription, 3)
            await receive(subscription, 4, ack=False)
        async with broker.subscribe(queue) as subscription:
            assert await receive(subscription, 7) == numbered(10)[3:]

    async def test_a_cancelled_take_loses_nothing(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(queue) as subscription:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(subscription.take(1), 0.01)
            await publish(broker, numbered(2))
            assert await receive(subscription, 2) == numbered(2)

    async def test_a_temporary_queue_leaves_nothing(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(replace(queue, temporary=True)) as subscription:
            await publish(broker, numbered(1))
            assert await receive(subscription, 1) == numbered(1)
        async with broker.subscribe(queue) as subscription:
            assert subscription.created

    async def test_a_publish_that_nobody_wants_succeeds(self, broker: Broker, queue: Queue) -> None:
        async with broker.subscribe(queue) as subscription, publishing(broker) as publisher:
            await publisher.connect()
            await publisher.publish(Message(b"unwanted", ("other",)))
            await publisher.publish(Message(b"wanted", ("v03",)))
            assert bodies(await receive(subscription, 1)) == [b"wanted"]
