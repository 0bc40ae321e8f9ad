"""The in-process broker, as applications and their tests use it."""

import asyncio
import uuid

import pytest

from pump.announcement import Message
from pump.brokers import MemoryBroker, memory
from pump.brokers.base import Queue
from pump.errors import TransientError
from pump.testing.contracts.brokers import bodies, numbered, publish, receive
from tests.brokers.conftest import broker_at

QUEUE = Queue(name="q", exchange=None, topics=("v03.#",))


@pytest.fixture
def name():
    return f"Feed{uuid.uuid4().hex}"


async def test_what_is_posted_before_anyone_subscribes_is_delivered(name):
    MemoryBroker.named(name).post({"relPath": "a"})
    MemoryBroker.named(name).post("unwanted", "v02.post")
    MemoryBroker.named(name).post("text", "v03.obs")
    async with broker_at(f"memory://{name}").subscribe(QUEUE) as subscription:
        assert await receive(subscription, 2) == [
            Message(b'{"relPath": "a"}', ("v03",)),
            Message(b"text", ("v03", "obs")),
        ]


async def test_another_thread_may_post(name):
    broker = MemoryBroker.named(name)
    async with broker.subscribe(QUEUE) as subscription:
        received, _ = await asyncio.gather(receive(subscription, 1), asyncio.to_thread(broker.post, b"x"))
    assert bodies(received) == [b"x"]


async def test_what_is_republished_can_be_awaited_and_cleared(name):
    broker = MemoryBroker.named(name)
    seen, _ = await asyncio.gather(broker.wait_for(3), publish(broker_at(f"memory://{name}"), numbered(3)))
    assert seen == broker.messages == numbered(3)
    broker.clear()
    assert broker.messages == []


def test_a_post_that_could_not_be_kept_is_refused(name):
    broker = MemoryBroker.named(name)
    for message in numbered(memory.HISTORY):
        broker.post(message)
    with pytest.raises(TransientError, match="only 10,000 messages can wait"):
        broker.post(b"one more")
