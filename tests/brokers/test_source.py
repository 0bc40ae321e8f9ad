"""A broker as a flow's source: queue names, bindings and sessions over the life of the settings."""

import asyncio
import contextlib

import pytest

import pump
from pump.announcement import Message
from pump.config.brokers import BrokerSettings
from pump.config.remote import Remotes
from pump.errors import SettingsError, UnavailableError
from pump.events import Events, Kind
from pump.routing.origins import Trust
from pump.sources import SourceContext, sources_of
from pump.sources.broker import sessions
from pump.testing.contracts.brokers import bodies, numbered, publish, receive
from pump.transfer import Clients
from tests.brokers.conftest import broker_at
from tests.support.waiting import eventually_async

DEFAULT = "q_admin.pump.obs.j1"


class Flow:
    """A store and events that outlast the sources, as the journal does."""

    def __init__(self):
        self.notes = {}
        self.events = []

    async def read(self):
        return dict(self.notes)

    async def write(self, changes):
        self.notes = {key: note for key, note in (self.notes | changes).items() if note is not None}

    def sources(self, *tables, instance=0):
        siblings = [BrokerSettings(**{"exchange": "xpublic"} | table) for table in tables]
        events = Events()
        events.emit = self.events.append
        flow = pump.Flow(name="obs", download=False, batch=10).model_copy(update={"source": siblings})
        common = {
            "remotes": Remotes(),
            "clients": Clients(Remotes()),
            "store": lambda _: self,
            "journal_id": "j1",
        }
        return sources_of(SourceContext(flow=flow, events=events, instance=instance, **common))

    def source(self, url, instance=0, **table):
        return self.sources({"url": url, **table}, instance=instance)[0]


@pytest.fixture
def flow():
    return Flow()


async def visit(*sources):
    async def one(source):
        async with source.open():
            pass

    await asyncio.gather(*map(one, sources))


async def test_every_instance_and_restart_uses_one_queue(flow, vhost):
    await visit(flow.source(vhost.url))
    await publish(broker_at(vhost.url), numbered(3))
    source = flow.source(vhost.url, instance=2)
    async with source.open() as feed:
        assert await receive(feed, 3) == numbered(3)
        assert feed.trust is Trust.PRIVATE
    assert vhost.queues() == [DEFAULT]
    assert (source.short_queue, source.exclusive, flow.events) == (False, False, [])
    assert vhost.server.password not in source.name + repr(flow.notes)


async def test_a_broker_on_a_public_address_is_not_trusted(flow, vhost, monkeypatch):
    monkeypatch.setattr("pump.brokers.amqp.subscription.is_public", lambda address: address == "127.0.0.1")
    async with flow.source(vhost.url).open() as feed:
        assert feed.trust is Trust.PUBLIC


async def test_the_default_queue_suits_the_anonymous_user(flow, vhost):
    source = flow.source(vhost.anonymous_url, exchange=None)
    await visit(source)
    assert source.short_queue
    assert vhost.bindings("q_anonymous.pump.obs.j1") == {("xpublic", "#")}


async def test_only_the_bindings_that_pump_made_go_stale(flow, vhost):
    await visit(flow.source(vhost.url, topics=["a", "b"]))
    vhost.bind(DEFAULT, topic="by.hand", arguments={"x-expires": 7 * 86_400_000})
    with pytest.raises(UnavailableError):
        await visit(flow.source(vhost.url, exchange="misspelt"))
    await visit(flow.source(vhost.url, topics=["b", "c"]))
    assert vhost.bindings(DEFAULT) == {("xpublic", topic) for topic in ("b", "c", "by.hand")}


async def test_a_queue_that_vanished_is_reported(flow, vhost):
    source = flow.source(vhost.url)
    await visit(source)
    vhost.delete_queue(DEFAULT)
    await visit(source)
    await visit(source)
    assert [(event.kind, event.flow, event.subject) for event in flow.events] == [
        (Kind.QUEUE_LOST, "obs", source.name)
    ]


async def test_a_queue_that_expires_sooner_than_asked_is_reported_once(flow, vhost):
    await visit(flow.source(vhost.url, expire="5m"))
    source = flow.source(vhost.url)
    await visit(source)
    await visit(source)
    assert [(event.kind, "x-expires" in event.detail) for event in flow.events] == [(Kind.ALARM, True)]


async def test_sources_on_one_broker_keep_their_own_queues_as_the_settings_change(flow, vhost):
    a, b, c = ({"url": vhost.url, "topics": topic} for topic in "abc")
    for tables in ([a, b], [c, b, a], [b]):
        sources = flow.sources(*tables)
        await visit(*sources)
        assert len({source.name for source in sources}) == len(tables)
    found = [vhost.bindings(DEFAULT + suffix) for suffix in ("", ".2", ".3")]
    assert found == [{("xpublic", topic)} for topic in "abc"]


async def test_sources_that_name_one_queue_do_not_unbind_each_other(flow, vhost):
    a, b = ({"url": vhost.url, "topics": topic, "queue": "q_both"} for topic in "ab")
    await visit(*flow.sources(a))
    await visit(*flow.sources(b, a))
    assert vhost.bindings("q_both") == {("xpublic", "a"), ("xpublic", "b")}


def test_sources_that_name_one_mqtt_session_are_refused(flow):
    table = {"url": "mqtt://broker.invalid", "queue": "same"}
    with pytest.raises(SettingsError, match="give each its own"):
        flow.sources(table, table)


async def test_a_tap_takes_nothing_and_leaves_nothing(flow, vhost):
    source = flow.source(vhost.anonymous_url)
    await visit(source)
    async with source.tap() as feed:
        await publish(broker_at(vhost.url), numbered(2))
        assert await receive(feed, 2) == numbered(2)
    await eventually_async(lambda: vhost.queues() == ["q_anonymous.pump.obs.j1"])
    assert vhost.depth("q_anonymous.pump.obs.j1") == 2


async def test_pumps_take_turns_at_an_mqtt_session_unless_they_share(flow, mosquitto):
    assert flow.source(mosquitto.url).exclusive
    one, two = (flow.source(mosquitto.url, instance, share="pumps") for instance in (1, 2))
    assert one.short_queue
    assert not one.exclusive
    await visit(one, two)
    await publish(broker_at(mosquitto.url), numbered(10))
    async with flow.source(mosquitto.url, share="pumps").open() as first, two.open() as second:
        received = await receive(first, 5) + await receive(second, 5)
    assert sorted(bodies(received)) == bodies(numbered(10))


@pytest.mark.parametrize("share", ["pumps", None])
async def test_what_was_dealt_to_a_pump_that_has_gone_is_taken_over(flow, mosquitto, monkeypatch, share):
    monkeypatch.setattr(sessions, "ROUND", 0.05)
    monkeypatch.setattr(sessions, "QUIET", 0.2)
    await visit(*(flow.source(mosquitto.url, instance, share="pumps") for instance in (1, 2)))
    await publish(broker_at(mosquitto.url), numbered(100))
    async with flow.source(mosquitto.url, share=share).open() as feed:
        assert sorted(bodies(await receive(feed, 100))) == sorted(bodies(numbered(100)))
        later = asyncio.create_task(receive(feed, 10))
        await eventually_async(lambda: sum(key.startswith("used") for key in flow.notes) == 1)
        await publish(broker_at(mosquitto.url), numbered(10))
        assert await later == numbered(10)


async def test_the_session_of_a_pump_that_is_only_idle_is_left_alone(flow, mosquitto, monkeypatch):
    monkeypatch.setattr(sessions, "ROUND", 0.02)
    one, two = (flow.source(mosquitto.url, instance, share="pumps") for instance in (1, 2))
    async with one.open() as first, two.open() as second:
        both = asyncio.gather(receive(first, 1), receive(second, 1))
        await asyncio.sleep(0.02 * sessions.SILENT_ROUNDS * 4)
        await publish(broker_at(mosquitto.url), [Message(b"x", ("v03",))] * 2)
        assert [bodies(messages) for messages in await both] == [[b"x"], [b"x"]]


async def test_two_lone_pumps_on_one_host_do_not_fight_over_a_session(flow, mosquitto):
    one, two = (flow.source(mosquitto.url, share="pumps") for _ in range(2))
    await visit(one)
    async with contextlib.AsyncExitStack() as stack:
        feeds = [await stack.enter_async_context(source.open()) for source in (two, one)]
        await publish(broker_at(mosquitto.url), numbered(2))
        assert sorted([(await receive(feed, 1))[0].body for feed in feeds]) == [b"0", b"1"]
