"""A broker's link and prefetch while the flow takes nothing: paused, short of room, or at its spool."""

import asyncio

import pytest

from pump import Kind, Pump, Settings
from pump.announcement import Message
from pump.config.endpoint import Endpoint
from pump.flow.origins.scheduler import BY_OPERATOR
from pump.service.pump import runtime_of
from pump.testing.contracts.brokers import publish
from tests.brokers.conftest import broker_at
from tests.support.feed import File, v03
from tests.support.waiting import eventually_async

BATCH, COUNT, QUEUE = 5, 200, "q_waiting"
WAITS = {"pause": {}, "room": {"overflow": "broker"}, "spool": {"spool": BATCH}}


class Waiting:
    """A pump whose intake waits, for one of the reasons in WAITS, until `release`."""

    def __init__(self, tmp_path, stack, url, wait, flow=None, **source):
        source |= {"url": url, "exchange": "xpublic", "queue": QUEUE}
        flow = {"name": "f", "download": False, "batch": BATCH, "source": source} | WAITS[wait] | (flow or {})
        remote = {"url": url, "timeout": 5} if url.startswith("mqtt") else ()  # it sets the pace of pings
        self.pump = Pump(Settings(state=tmp_path / "state", flow=flow, remote=remote), hooks=[self])
        self._wait = wait
        self._events = []
        self._released = asyncio.Event()
        stack.enter_context(self.pump.events.listening(self._events.append))

    async def after_work(self, item):
        await self._released.wait()

    async def fill(self, url):
        self._scheduler = runtime_of(self.pump).pipelines["f"]._scheduler
        self._scheduler.halt(BY_OPERATOR, self._wait == "pause")
        bodies = [v03(File.of(f"f{n}", b"x"), "https://origin.invalid/").body for n in range(COUNT)]
        await publish(broker_at(url), [Message(body, ("v03",)) for body in bodies])

    def release(self):
        self._scheduler.halt(BY_OPERATOR, False)
        self._released.set()

    def count(self, kind):
        return sum(event.kind is kind for event in self._events)

    async def until(self, kind, count):
        await eventually_async(lambda: self.count(kind) >= count, what=(kind, count))


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("pump.flow.stages.intake.KEEP_ALIVE_INTERVAL", 0.02)


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("kind", ["amqp", "mqtt"])
async def test_a_lost_link_is_reported_and_mended_while_intake_waits(
    tmp_path, stack, relay, request, kind, wait
):
    url = request.getfixturevalue("vhost" if kind == "amqp" else "mosquitto").url
    port = Endpoint.parse(url).port
    link = relay(port)
    flow = Waiting(tmp_path, stack, url.replace(f":{port}", f":{link.port}"), wait)
    async with flow.pump:
        await flow.fill(url)
        [state] = runtime_of(flow.pump).pipelines["f"]._intake.sources
        await asyncio.sleep(0.3)
        await eventually_async(lambda: state.asking_since is None)
        link.cut()
        await flow.until(Kind.DISCONNECTED, 1)
        await flow.until(Kind.CONNECTED, 2)
        assert flow.count(Kind.DELIVERED) == 0
        flow.release()
        await flow.until(Kind.DELIVERED, COUNT)


@pytest.mark.parametrize(
    ("wait", "queue_type"), [("pause", "classic"), ("pause", "quorum"), ("spool", "classic")]
)
async def test_an_ageing_prefetch_is_acked_and_the_backlog_stays_on_a_consumed_queue(
    tmp_path, stack, vhost, monkeypatch, wait, queue_type
):
    monkeypatch.setattr("pump.brokers.inbox.ACK_WITHIN", 0.2)
    flow = Waiting(tmp_path, stack, vhost.url, wait, queue_type=queue_type)
    async with flow.pump:
        await flow.fill(vhost.url)
        await flow.until(Kind.ACCEPTED, 3 * BATCH)
        before = flow.count(Kind.ACCEPTED)
        await flow.until(Kind.ACCEPTED, before + 3)
        assert flow.count(Kind.ACCEPTED) < before + BATCH  # one at a time
        await eventually_async(lambda: vhost.depth(QUEUE) >= COUNT - flow.count(Kind.ACCEPTED) - 1)
        assert vhost.consumers(QUEUE) == 1
        flow.release()
        await flow.until(Kind.DELIVERED, COUNT)
        assert (flow.count(Kind.DUPLICATE), flow.count(Kind.DISCONNECTED)) == (0, 0)  # nothing came back


async def test_a_pause_takes_an_ageing_mqtt_prefetch_and_not_the_backlog(
    tmp_path, stack, mosquitto, monkeypatch
):
    monkeypatch.setattr("pump.brokers.inbox.ACK_WITHIN", 0.01)
    flow = Waiting(tmp_path, stack, mosquitto.url, "pause")
    async with flow.pump:
        await flow.fill(mosquitto.url)
        await flow.until(Kind.ACCEPTED, 1)
        await asyncio.sleep(0.5)
        assert flow.count(Kind.ACCEPTED) <= 2 * BATCH
        flow.release()
        await flow.until(Kind.DELIVERED, COUNT)


async def test_an_ageing_prefetch_stays_within_max_messages(tmp_path, stack, vhost, monkeypatch):
    monkeypatch.setattr("pump.brokers.inbox.ACK_WITHIN", 0.05)
    flow = Waiting(tmp_path, stack, vhost.url, "pause", {"max_messages": 7})
    async with flow.pump:
        await flow.fill(vhost.url)
        await flow.until(Kind.ACCEPTED, 7)
        flow.release()
        await flow.until(Kind.DELIVERED, 7)
    assert flow.count(Kind.ACCEPTED) == 7
    await eventually_async(lambda: vhost.depth(QUEUE) == COUNT - 7)
