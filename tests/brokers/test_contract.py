"""What every broker promises."""

import uuid
from dataclasses import replace

import pytest

from pump.announcement import Message
from pump.brokers.base import Binding, Queue
from pump.testing.contracts import BrokerContract
from pump.testing.contracts.brokers import bodies, numbered, publish, receive
from tests.brokers.conftest import broker_at
from tests.support.waiting import eventually_async


@pytest.fixture(params=["memory", "amqp", "amqp-quorum", "mqtt-5", "mqtt-3.1.1"])
def kind(request):
    return request.param


@pytest.fixture
def broker(kind, request):
    if kind == "memory":
        return broker_at(f"memory://{uuid.uuid4().hex}")
    if kind.startswith("amqp"):
        return broker_at(request.getfixturevalue("vhost").url)
    return broker_at(request.getfixturevalue("mosquitto").url, kind.removeprefix("mqtt-"))


@pytest.fixture
def spell(kind):
    """A topic, written for AMQP, as this broker wants it."""
    return lambda topic: topic.replace(".", "/").replace("*", "+") if kind.startswith("mqtt") else topic


@pytest.fixture
def queue(kind, spell):
    queue_type = "quorum" if kind == "amqp-quorum" else None
    return Queue(name="q_test", exchange="xpublic", topics=(spell("v03.#"),), type=queue_type)


class TestContract(BrokerContract):
    pass


async def test_a_message_arrives_as_it_was_sent(broker, queue, kind):
    sent = Message("é".encode() * 200_000, ("v03", "a b", "é#*+"), {"sum": "d,é", "empty": ""}, "text/plain")
    async with broker.subscribe(queue) as subscription:
        await publish(broker, [sent, Message(b"", ("v03",))])
        received = await receive(subscription, 2)
        assert not subscription.public
    expected = Message(sent.body, sent.topic) if kind == "mqtt-3.1.1" else sent
    assert received == [expected, Message(b"", ("v03",))]


async def test_topics_and_exchanges_select(broker, queue, spell):
    topics = (spell("v03.*.obs.#"), spell("v02.post"))
    sent = ["v03.obs", "v03.a.obs", "v02.post.x", "v03.a.obs.b.c", "v03.a.b.obs", "v02.post"]
    async with broker.subscribe(replace(queue, topics=topics)) as subscription:
        await publish(broker, [Message(b"elsewhere", ("v02", "post"))], "xs_pump")
        await publish(broker, [Message(topic.encode(), tuple(topic.split("."))) for topic in sent])
        assert bodies(await receive(subscription, 3)) == [b"v03.a.obs", b"v03.a.obs.b.c", b"v02.post"]


async def test_a_stale_binding_goes_and_its_backlog_stays(broker, queue, spell):
    async with broker.subscribe(replace(queue, topics=(spell("v03.a"),))):
        pass
    await publish(broker, [Message(b"backlog", ("v03", "a"))])
    stale = (Binding("xpublic", spell("v03.a")), Binding("xpublic", spell("v03.b")), Binding("gone", "x"))
    async with broker.subscribe(replace(queue, topics=(spell("v03.b"),), stale=stale)) as subscription:
        await publish(broker, [Message(b"stale", ("v03", "a")), Message(b"new", ("v03", "b"))])
        assert bodies(await receive(subscription, 2)) == [b"backlog", b"new"]


async def test_the_backlog_is_counted_or_unknown(broker, queue, kind):
    async def counted():
        return await subscription.backlog() == (None if kind.startswith("mqtt") else 27)

    async with broker.subscribe(replace(queue, prefetch=10)) as subscription:
        await publish(broker, numbered(30))
        await receive(subscription, 3, ack=False)
        await eventually_async(counted)
