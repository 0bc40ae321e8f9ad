"""MQTT, against Mosquitto and with a plain paho client as the peer."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.publish import multiple

from pump.announcement import Message
from pump.brokers.base import Queue
from pump.brokers.mqtt.connection import properties
from pump.errors import PermanentError, SettingsError, TransientError, UnavailableError
from pump.testing.contracts.brokers import bodies, numbered, publish, publishing, receive
from tests.brokers.conftest import broker_at
from tests.servers.base import HOST
from tests.servers.mosquitto import Mosquitto
from tests.support import feed
from tests.support.sr3 import Sr3

QUEUE = Queue(name="q_test", exchange=None, topics=("#",))


def send(mosquitto, payloads, *, qos=1, retain=False):
    login = {"username": mosquitto.user, "password": mosquitto.password}
    multiple([("v03", payload, qos, retain) for payload in payloads], HOST, mosquitto.port, auth=login)


class Careless(Mosquitto):
    """Its plain listener only allows QoS 0."""

    def write(self, name, text):
        return super().write(name, text.replace(f"{self.port} {HOST}\n", f"{self.port} {HOST}\nmax_qos 0\n"))


async def test_the_topic_is_spelt_as_sr3_does_and_never_breaks_the_link(mosquitto):
    broker = broker_at(mosquitto.url)
    topics = [("v03", "2.5km", "a\nb\uffff"), ("v03",) * 300]
    async with broker.subscribe(
        replace(QUEUE, topics=("xs/v03/%23%2B", "+/v03/2.5km/#", "xs/v03/v03/#"))
    ) as subscription:
        await publish(broker, [Message(b"", topic) for topic in [("v03", "#+"), *topics]], "xs")
        assert [message.topic for message in await receive(subscription, 3)] == [
            ("xs", "v03", "#+"),
            ("xs", "v03", "2.5km", "a%0Ab%EF%BF%BF"),
            ("xs", *["v03"] * 127),
        ]


async def test_no_property_can_block_the_session(mosquitto):
    extras = properties(
        PacketTypes.PUBLISH,
        MessageExpiryInterval=600,
        UserProperty=("sum", "\ufeffd,0"),
        CorrelationData=b"\xff\xfe",
        ResponseTopic="a/b",
        PayloadFormatIndicator=1,
        ContentType="text/plain",
    )
    peer = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
    peer.username_pw_set(mosquitto.user, mosquitto.password)
    peer.on_connect = lambda *_: peer.publish("v02", b"x", 1, properties=extras)
    peer.on_publish = lambda *_: peer.disconnect()
    async with broker_at(mosquitto.url).subscribe(QUEUE) as subscription:
        peer.connect(HOST, mosquitto.port)
        peer.loop_forever()
        assert await receive(subscription, 1) == [Message(b"x", ("v02",), {"sum": "\ufeffd,0"}, "text/plain")]


@pytest.mark.parametrize("qos", [0, 1])
async def test_what_is_pushed_beyond_the_prefetch_is_kept(mosquitto, qos):
    lines = [b"%d" % number + b"." * 500 for number in range(900)]
    async with broker_at(mosquitto.url).subscribe(replace(QUEUE, prefetch=2)) as subscription:
        send(mosquitto, lines, qos=qos)
        first = await subscription.take(1000)
        await subscription.ack()
        assert len(first) < 200
        assert bodies(first + await receive(subscription, 900 - len(first))) == lines


async def test_a_stuck_reader_stays_connected(mosquitto):
    async with broker_at(mosquitto.url, timeout=2).subscribe(replace(QUEUE, prefetch=1)) as subscription:
        send(mosquitto, [b"x"] * 10, qos=0)
        await asyncio.sleep(2.5)  # longer than the link may be silent
        await receive(subscription, 10)
        mosquitto.publish([("v03", b"still here")])
        assert bodies(await receive(subscription, 1)) == [b"still here"]


async def test_a_retained_message_comes_once(mosquitto):
    send(mosquitto, [b"retained"], retain=True)
    for expected in ([b"retained", b"fresh"], [b"fresh"]):
        async with broker_at(mosquitto.url).subscribe(QUEUE) as subscription:
            mosquitto.publish([("v03", b"fresh")])
            assert bodies(await receive(subscription, len(expected))) == expected


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_the_session_survives_a_restart_of_the_broker(mosquitto, version):
    broker = broker_at(mosquitto.url, version)
    async with broker.subscribe(QUEUE) as subscription:
        await publish(broker, numbered(5), None)
        await receive(subscription, 5, ack=False)
        mosquitto.restart()
        with pytest.raises(UnavailableError):
            await subscription.take(1)
    async with broker.subscribe(QUEUE) as subscription:
        assert not subscription.created
        assert await receive(subscription, 5) == numbered(5)


async def test_a_shared_subscription_divides_the_feed(mosquitto):
    broker = broker_at(mosquitto.url)
    shared = replace(QUEUE, share="group", exchange="xpublic")
    async with broker.subscribe(shared) as one, broker.subscribe(replace(shared, name="other")) as other:
        await publish(broker, numbered(20))
        received = await receive(one, 10) + await receive(other, 10)
    assert sorted(bodies(received)) == sorted(bodies(numbered(20)))


async def test_a_publish_that_the_broker_refuses_is_a_failure(stack, tmp_path):
    (tmp_path / "acl").write_text("user pump\ntopic readwrite open/#\n")
    mosquitto = stack.enter_context(Mosquitto(f"acl_file {tmp_path / 'acl'}"))
    async with publishing(broker_at(mosquitto.url), None) as publisher:
        with pytest.raises(TransientError, match="refused the message: Not authorized"):
            await publisher.publish(Message(b"x", ("closed",)))
        await publisher.publish(Message(b"x", ("open",)))


async def test_a_message_that_the_broker_would_hang_up_on_fails_alone(stack):
    mosquitto = stack.enter_context(Mosquitto("max_packet_size 1000"))
    bad = [Message(b"x" * 1000, ("a",)), Message(b"x", ("a",), {"name": "a\nb"}), Message(b"no topic")]
    async with publishing(broker_at(mosquitto.url), None) as publisher:
        outcomes = await asyncio.gather(*map(publisher.publish, bad + numbered(1)), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [PermanentError] * 3 + [type(None)]


async def test_a_broker_that_cannot_keep_the_promise_is_named(stack):
    broker = broker_at(stack.enter_context(Careless()).url)
    async with broker.subscribe(QUEUE) as subscription:
        assert "only grants QoS 0" in subscription.clash
    with pytest.raises(UnavailableError, match="only allows QoS 0"):
        await publish(broker, numbered(1))


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(SettingsError, match=r"pip install .*\[mqtt\]"):
        broker_at("mqtt://broker.invalid")


async def test_sr3_downloads_what_is_published_in_either_format(mosquitto, nginx, tmp_path):
    def address(password=mosquitto.password, port=None):
        return mosquitto.url if password else mosquitto.url.replace(f":{mosquitto.password}", "")

    origin = feed.Feed(nginx.directory, nginx.url)
    files = {feed.v02: origin.write("2.5km/a.txt", b"v02"), feed.v03: origin.write("obs/b.txt", b"v03")}
    sent = [encode(file, nginx.url) for encode, file in files.items()]
    broker = broker_at(mosquitto.url)
    async with broker.subscribe(Queue(name="q_sr3_i01", exchange="xs", topics=("v03/#",), share="q_sr3")):
        await publish(
            broker, [Message(m.body, ("v03", "any"), m.headers, m.content_type) for m in sent], "xs"
        )
    lines = ["exchange xs", "topicPrefix v03", "queueName q_sr3", "subtopic #", "mirror True"]
    configuration = "\n".join([*lines, f"directory {tmp_path / 'data'}", "accept .*"])
    with Sr3(tmp_path, SimpleNamespace(address=address)).instance("subscribe/mqtt", configuration) as sr3:
        sr3.eventually(lambda: not feed.missing(files.values(), tmp_path / "data"))
