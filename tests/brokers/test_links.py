"""What AMQP and MQTT promise alike when the link, the login or the server is wrong."""

import asyncio
import logging
import os
import resource
from dataclasses import replace

import pytest

from pump.announcement import Message
from pump.brokers.base import Queue
from pump.config.endpoint import Endpoint
from pump.errors import UnavailableError
from pump.testing.contracts.brokers import numbered, publish, publishing, receive
from tests.brokers.conftest import broker_at
from tests.servers.base import free_port

QUEUE = Queue(name="q_test", exchange="xpublic", topics=("#",))


@pytest.fixture
def server(request, scheme):
    return request.getfixturevalue("rabbitmq" if scheme.startswith("amqp") else "mosquitto")


@pytest.fixture
def url(request, scheme, server):
    place = request.getfixturevalue("vhost") if scheme.startswith("amqp") else server
    names = {"amqps": "tls_url", "mqtts": "tls_url", "ws": "websocket_url", "wss": "secure_websocket_url"}
    return getattr(place, names.get(scheme, "url"))


def at_port(url, port):
    return url.replace(f":{Endpoint.parse(url).port}", f":{port}")


def over(*schemes):
    return pytest.mark.parametrize("scheme", schemes)


async def refusal(broker):
    """The error of a subscriber, which must also be that of a publisher."""
    with pytest.raises(UnavailableError) as subscribing:
        async with broker.subscribe(QUEUE):
            pass
    with pytest.raises(UnavailableError) as sending:
        await publish(broker, numbered(1))
    assert str(subscribing.value) == str(sending.value)
    return str(sending.value)


@over("amqps", "mqtts", "ws", "wss")
async def test_every_transport_carries_messages_large_and_small(url, server, scheme):
    broker = broker_at(url, ca=server.tls.ca)
    large = 20_000 if scheme.startswith("ws") else 900_000  # Mosquitto trickles long WebSocket frames
    messages = [*numbered(200), Message(os.urandom(large), ("v03",))]
    async with broker.subscribe(QUEUE) as subscription:
        await publish(broker, messages)
        assert await receive(subscription, 201) == messages


@over("amqps", "mqtts", "wss")
async def test_an_unknown_certificate_is_refused(url):
    assert "certificate verify failed" in await refusal(broker_at(url))


@over("amqp", "mqtt")
async def test_a_wrong_password_is_named_and_never_shown(url, server, caplog):
    caplog.set_level(logging.INFO)
    error = await refusal(broker_at(url.replace(server.password, "hunter2")))
    assert "check the user name and the password" in error
    assert "hunter2" not in error + caplog.text


@over("amqp", "mqtt")
async def test_the_password_file_is_read_at_each_login(url, server, tmp_path):
    broker = broker_at(url.replace(f":{server.password}", ""), password_file=tmp_path / "password")
    assert "cannot read the password_file" in await refusal(broker)
    (tmp_path / "password").write_text(f"{server.password}\r\n")
    await publish(broker, numbered(1))


@over("amqp", "mqtt", "ws")
async def test_a_closed_port_is_named(scheme):
    url = f"{scheme}://user@127.0.0.1:{free_port()}"
    assert f"cannot connect to {url}" in await refusal(broker_at(url))


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [("amqp", "does not speak AMQP"), ("mqtt", "does not speak MQTT"), ("ws", "no WebSocket")],
)
async def test_a_server_of_another_kind_is_named(scheme, cause, nginx):
    assert cause in await refusal(broker_at(f"{scheme}://127.0.0.1:{nginx.port}"))


@over("amqp", "mqtt", "ws")
async def test_a_server_that_never_answers_has_a_deadline(url, relay):
    link = relay(Endpoint.parse(url).port)
    link.silence()
    assert "within 200ms" in await refusal(broker_at(at_port(url, link.port), timeout=0.2))


@over("amqp", "mqtt", "wss")
async def test_a_cut_link_is_reported_and_nothing_is_lost(url, server, relay, caplog):
    link = relay(Endpoint.parse(url).port)
    broker = broker_at(at_port(url, link.port), ca=server.tls.ca)
    async with publishing(broker) as publisher:
        async with broker.subscribe(QUEUE) as subscription:
            await asyncio.gather(*map(publisher.publish, numbered(5)))
            await receive(subscription, 5, ack=False)
            link.cut()
            with pytest.raises(UnavailableError, match="connection"):
                await subscription.take(1)
            await subscription.ack()
            assert await subscription.backlog() is None
        async with broker.subscribe(QUEUE) as subscription:
            await publisher.publish(numbered(6)[5])
            assert await receive(subscription, 6) == numbered(6)
    assert not caplog.records


@over("amqps", "wss")
async def test_a_link_that_goes_silent_is_given_up(url, server, relay):
    link = relay(Endpoint.parse(url).port)
    broker = broker_at(at_port(url, link.port), ca=server.tls.ca, timeout=3)
    async with broker.subscribe(QUEUE) as subscription, publishing(broker) as publisher:
        await publisher.connect()
        link.silence()
        outcomes = await asyncio.gather(
            subscription.take(1), *map(publisher.publish, numbered(50)), return_exceptions=True
        )
    assert {type(outcome) for outcome in outcomes} == {UnavailableError}
    assert "answer" in str(outcomes[0])


@over("amqp", "mqtt")
async def test_a_connection_that_is_being_opened_can_be_cancelled(url, relay):
    link = relay(Endpoint.parse(url).port)
    link.silence()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2), broker_at(at_port(url, link.port)).subscribe(QUEUE):
            pass


@over("amqp", "mqtt")
async def test_publishes_share_one_attempt_to_connect(scheme):
    connections = []

    async def hang_up(reader, writer):
        connections.append(await reader.read(1))
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        broker = broker_at(f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with publishing(broker) as publisher:
            outcomes = await asyncio.gather(*map(publisher.publish, numbered(50)), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {UnavailableError}
    assert len(connections) == 1


@over("amqp", "mqtt")
async def test_a_process_with_many_open_files_connects(url, stack):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    for _ in range(1100):
        stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    async with broker_at(url).subscribe(replace(QUEUE, temporary=True)) as subscription:
        await publish(broker_at(url), numbered(1))
        assert await receive(subscription, 1) == numbered(1)
