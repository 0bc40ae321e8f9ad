import asyncio
import contextlib

import pytest

from pump.announcement import Message
from pump.brokers import open_broker
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, Remotes


def broker_at(url, version="5", **remote):
    return open_broker(Endpoint.parse(url), Remotes([Remote(url=url, **remote)]), mqtt_version=version)


def numbered(count, topic=("v03", "obs")):
    return [Message(b"%d" % number, topic) for number in range(count)]


def bodies(messages):
    return [message.body for message in messages]


@contextlib.asynccontextmanager
async def publishing(broker, exchange="xpublic"):
    publisher = broker.publisher(exchange)
    try:
        yield publisher
    finally:
        await publisher.close()


async def publish(broker, messages, exchange="xpublic"):
    async with publishing(broker, exchange) as publisher:
        await asyncio.gather(*map(publisher.publish, messages))


async def receive(subscription, count, *, ack=True):
    received = []
    async with asyncio.timeout(60):
        while len(received) < count:
            received += await subscription.take(count - len(received))
            if ack:
                await subscription.ack()
    return received


@pytest.fixture(autouse=True)
async def no_task_is_left_behind():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
