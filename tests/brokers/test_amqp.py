"""AMQP, against RabbitMQ and with another library as the peer."""

import asyncio
import contextlib
import datetime
import time
from dataclasses import replace

import amqp
import pytest

from pump.announcement import Message
from pump.brokers.base import Queue
from pump.errors import PermanentError, TransientError, UnavailableError
from pump.testing.contracts.brokers import bodies, numbered, publish, publishing, receive
from tests.brokers.conftest import broker_at
from tests.servers.rabbitmq import EVERYTHING
from tests.support.waiting import eventually_async

QUEUE = Queue(name="q_test", exchange="xpublic", topics=("#",))


@pytest.fixture
def broker(vhost):
    return broker_at(vhost.url)


def send(vhost, body, key="v03", **properties):
    with vhost.channel() as channel:
        channel.basic_publish_confirm(amqp.Message(body, **properties), "xpublic", key)


def fetch(vhost):
    with vhost.channel() as channel:
        return channel.basic_get("q_test", no_ack=True)


@contextlib.asynccontextmanager
async def memory_alarm(rabbitmq):
    """Set and cleared off the event loop, which has heartbeats to send meanwhile."""
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, rabbitmq.memory_alarm())
        yield
        await asyncio.to_thread(stack.close)


async def test_no_message_can_block_the_queue(broker, vhost):
    nested = {"table": {b"\xff": 1}, "list": [1], "time": datetime.datetime.now(datetime.UTC), "none": None}
    async with broker.subscribe(QUEUE) as subscription:
        send(vhost, b"key", b"v03.\xff")
        send(vhost, b"name", application_headers={b"\xff": "x"})
        send(vhost, b"value", application_headers={"x": b"\xff"})
        send(vhost, b"nanoseconds", timestamp=time.time_ns())
        send(vhost, b"type", content_type=b"\xff")
        send(vhost, b"kinds", application_headers=nested | {"size": 2**40, "half": 0.5, "sum": "d,0"})
        assert await receive(subscription, 6) == [
            Message(b"key", ("v03", "\ufffd")),
            Message(b"name", ("v03",), {"\ufffd": "x"}),
            Message(b"value", ("v03",), {"x": "\ufffd"}),
            Message(b"nanoseconds", ("v03",)),
            Message(b"type", ("v03",), {}, "\ufffd"),
            Message(b"kinds", ("v03",), {"size": "1099511627776", "half": "0.5", "sum": "d,0"}),
        ]


async def test_a_message_is_persistent_and_has_the_envelope_of_sr3(broker, vhost):
    vhost.bind("q_test")
    await publish(broker, [Message(b"x", ("v02", "2.5km", "#*"), {"sum": "d,0", "CC": "x"}, "text/plain")])
    message = fetch(vhost)
    assert message.delivery_info["routing_key"] == "v02.2.5km.%23%22"
    assert message.properties == {
        "content_type": "text/plain",
        "content_encoding": "utf-8",
        "application_headers": {"sum": "d,0"},
        "delivery_mode": 2,
    }


async def test_a_long_topic_is_cut_between_characters(broker, vhost):
    vhost.bind("q_test")
    await publish(broker, [Message(b"x", ("v03", "é" * 200))])
    assert fetch(vhost).delivery_info["routing_key"] == "v03." + "é" * 125


@pytest.mark.parametrize("headers", [{"n" * 256: ""}, {"name": "v" * 200_000}], ids=["name", "value"])
async def test_a_message_that_amqp_cannot_carry_fails_alone(broker, headers):
    async with publishing(broker) as publisher:
        messages = [Message(b"before"), Message(b"bad", headers=headers), Message(b"after")]
        outcomes = await asyncio.gather(*map(publisher.publish, messages), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), PermanentError, type(None)]


async def test_a_message_that_the_broker_refuses_is_a_failure(broker, vhost):
    vhost.bind("q_test", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    async with publishing(broker) as publisher:
        await publisher.publish(Message(b"fits"))
        with pytest.raises(TransientError, match="refused the message"):
            await publisher.publish(Message(b"does not"))


async def test_a_missing_exchange_is_declared_and_again_when_deleted(broker, vhost):
    async with publishing(broker, "xs_new") as publisher:
        await publisher.connect()
        with vhost.channel() as channel:
            channel.exchange_declare("xs_new", "topic", durable=True, auto_delete=False)
            channel.exchange_delete("xs_new")
        with pytest.raises(UnavailableError, match="no exchange 'xs_new'"):
            await publisher.publish(Message(b"x"))
        await publisher.publish(Message(b"x"))


async def test_the_default_exchange_is_the_users_own(broker, vhost):
    vhost.declare_exchange("xs_admin")
    async with broker.subscribe(replace(QUEUE, exchange=None)) as subscription:
        await publish(broker, numbered(1), None)
        assert await receive(subscription, 1) == numbered(1)
    assert vhost.bindings("q_test") == {("xs_admin", "#")}


async def test_the_anonymous_user_subscribes_without_a_password_or_an_exchange(broker, vhost):
    anonymous = broker_at(vhost.address(user="anonymous", password=None))
    async with anonymous.subscribe(replace(QUEUE, name="q_anonymous.test", exchange=None)) as subscription:
        await publish(broker, numbered(1))
        assert await receive(subscription, 1) == numbered(1)
        assert await subscription.backlog() == 0


@pytest.mark.parametrize(
    ("queue", "cause"),
    [
        (QUEUE, 'refused queue "q_test": .* starts with "q_anonymous"'),
        (replace(QUEUE, name="q_anonymous.a", exchange="xs_pump"), "check the source's exchange"),
    ],
)
async def test_what_an_account_may_not_subscribe_to_is_explained(vhost, queue, cause):
    with pytest.raises(UnavailableError, match=cause):
        async with broker_at(vhost.anonymous_url).subscribe(queue):
            pass


@pytest.mark.parametrize(("exchange", "cause"), [("xs_new", "xs_new"), ("xpublic", "ACCESS_REFUSED")])
async def test_where_an_account_may_not_publish_is_explained(vhost, exchange, cause):
    with pytest.raises(UnavailableError, match=cause):
        await publish(broker_at(vhost.anonymous_url), numbered(1), exchange)


async def test_a_missing_virtual_host_is_named(vhost):
    with pytest.raises(UnavailableError, match=f"vhost {vhost.name}x not found"):
        await publish(broker_at(vhost.url + "x"), numbered(1))


async def test_a_password_needs_no_quoting(rabbitmq, vhost):
    password = "p/a?s#s@%3F é+"
    rabbitmq.api("PUT", "users/odd", {"password": password, "tags": ""})
    rabbitmq.api("PUT", f"permissions/{vhost.name}/odd", EVERYTHING)
    vhost.bind("q_test")
    await publish(broker_at(vhost.address(user="odd", password=None), password=password), numbered(1))
    assert vhost.depth("q_test") == 1


@pytest.mark.parametrize(
    ("arguments", "clash"),
    [
        ({}, False),
        ({"x-expires": 7 * 86_400_000, "x-queue-type": "quorum"}, False),
        ({"x-expires": 300_000}, True),
    ],
)
async def test_an_existing_queue_is_taken_over_whatever_its_arguments(broker, vhost, arguments, clash):
    vhost.bind("q_test", arguments=arguments)
    await publish(broker, numbered(3))
    async with broker.subscribe(QUEUE) as subscription:
        assert await receive(subscription, 3) == numbered(3)
        assert not subscription.created
        assert ("300000" in subscription.clash) if clash else subscription.clash is None


async def test_a_new_queue_is_durable_and_outlasts_a_weekend(broker, vhost, rabbitmq):
    async with broker.subscribe(replace(QUEUE, type="quorum")):
        queue = rabbitmq.api("GET", f"queues/{vhost.name}/q_test")
    assert queue["durable"]
    assert (queue["arguments"]["x-expires"], queue["arguments"]["x-queue-type"]) == (7 * 86_400_000, "quorum")


async def test_a_quorum_queue_keeps_a_message_however_often_it_comes_back(broker):
    for attempt in range(23):
        async with broker.subscribe(replace(QUEUE, type="quorum")) as subscription:
            await publish(broker, [] if attempt else numbered(1))
            assert await receive(subscription, 1, ack=False) == numbered(1)


async def test_no_more_than_the_prefetch_leaves_the_broker(broker, vhost):
    async with broker.subscribe(replace(QUEUE, prefetch=10)) as subscription:
        await publish(broker, numbered(100))
        await receive(subscription, 10, ack=False)
        assert vhost.depth("q_test") == 90


async def test_a_deleted_queue_is_noticed_and_what_had_arrived_is_kept(broker, vhost):
    async with broker.subscribe(QUEUE) as subscription:
        await publish(broker, numbered(2))
        await eventually_async(lambda: vhost.depth("q_test") == 0)
        vhost.delete_queue("q_test")
        assert await subscription.backlog() is None
        assert await receive(subscription, 2) == numbered(2)
        with pytest.raises(UnavailableError, match="queue was deleted"):
            await subscription.take(1)


async def test_a_cancelled_count_does_no_harm(broker):
    async with broker.subscribe(QUEUE) as subscription:
        for turns in range(8):
            counting = asyncio.create_task(subscription.backlog())
            for _ in range(turns):
                await asyncio.sleep(0)
            counting.cancel()
            await asyncio.wait([counting])
        assert await asyncio.gather(subscription.backlog(), subscription.backlog()) == [0, 0]


async def test_a_busy_link_is_not_taken_for_a_silent_one(vhost):
    """A broker sends no heartbeats while it sends messages; 6 s without either would end this link."""
    broker = broker_at(vhost.url, timeout=3)
    async with broker.subscribe(QUEUE) as subscription, publishing(broker) as publisher:
        for message in numbered(36):
            await publisher.publish(message)
            assert await receive(subscription, 1) == [message]
            await asyncio.sleep(0.2)


async def test_a_memory_alarm_holds_publishes_without_copies_and_lets_acks_through(rabbitmq, vhost):
    broker = broker_at(vhost.url, timeout=2)
    async with broker.subscribe(replace(QUEUE, prefetch=1)) as subscription, publishing(broker) as publisher:
        await asyncio.gather(*map(publisher.publish, numbered(5)))
        async with memory_alarm(rabbitmq):
            for body in (b"in doubt", b"held back"):
                with pytest.raises(UnavailableError, match="blocking publishers: low on memory"):
                    await publisher.publish(Message(body))
            with pytest.raises(UnavailableError, match="blocking publishers"):
                await publisher.connect()
            assert await receive(subscription, 5) == numbered(5)
        await publisher.publish(Message(b"after"))
        assert bodies(await receive(subscription, 2)) == [b"in doubt", b"after"]
