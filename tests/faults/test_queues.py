"""Queues that overflow, or that an edit of the settings leaves behind."""

import pytest

from pump import Kind, Pump, Settings
from pump.announcement import Message
from pump.service.pump import runtime_of
from pump.testing.contracts.brokers import numbered, publish
from tests.brokers.conftest import broker_at
from tests.brokers.test_source import Flow, visit
from tests.project.test_docs import provide_variables
from tests.servers.base import PROJECT
from tests.support.feed import File, v03
from tests.support.waiting import eventually_async


class Site:
    """One journal, run with one settings after another."""

    def __init__(self, tmp_path, stack, url):
        self._state, self._stack, self._url = tmp_path / "state", stack, url
        self.events = []

    def pump(self, *sources, name="f"):
        common = {"url": self._url, "exchange": "xpublic"}
        flow = {"name": name, "download": False, "source": [common | source for source in sources]}
        pump = Pump(Settings(state=self._state, flow=flow))
        self.events.clear()
        self._stack.enter_context(pump.events.listening(self.events.append))
        return pump

    async def visit(self, *sources, name="f"):
        """Run until connected, and return the alarms."""
        async with self.pump(*sources, name=name) as pump:
            await pump.reload(pump.settings)  # it returns once the queues have been looked over
        return [event.detail for event in self.events if event.kind is Kind.ALARM]

    async def post(self, topic, count):
        bodies = (v03(File.of(f"{topic}{n}", b"x"), "https://origin.invalid/").body for n in range(count))
        await publish(broker_at(self._url), [Message(body, (topic,)) for body in bodies])

    def count(self, kind):
        return sum(event.kind is kind for event in self.events)


@pytest.fixture(params=["amqp", "mqtt"])
def site(request, tmp_path, stack, monkeypatch):
    monkeypatch.setattr("pump.sources.broker.sessions.ROUND", 0.1)
    monkeypatch.setattr("pump.sources.broker.sessions.QUIET", 0.5)
    return Site(
        tmp_path, stack, request.getfixturevalue("vhost" if request.param == "amqp" else "mosquitto").url
    )


@pytest.mark.parametrize(
    "edit", [{"topics": ["a", "b"], "queue": "q_named"}, {"topics": ["a", "b"]}], ids=["named", "merged"]
)
async def test_a_default_queue_is_drained_by_the_source_that_has_its_topics(site, edit):
    await site.visit({"topics": "a"}, {"topics": "b"})
    await site.post("a", 150)
    await site.post("b", 150)
    async with site.pump(edit) as pump:
        await eventually_async(lambda: runtime_of(pump).pipelines["f"].is_drained())
        assert sum(event.kind is Kind.ACCEPTED and event.topic == "b" for event in site.events) == 150
        await eventually_async(lambda: site.count(Kind.ACCEPTED) == 300)
    assert site.count(Kind.ALARM) == 0


async def test_a_drained_queue_is_unbound(tmp_path, stack, vhost):
    site = Site(tmp_path, stack, vhost.url)
    await site.visit({})
    [old] = vhost.queues()
    async with site.pump({"queue": "q_named"}):
        await eventually_async(lambda: not vhost.bindings(old))


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ([{"queue": "q_old"}], [{"queue": "q_new"}], "f"),
        ([{"topics": "b"}, {"topics": "a"}], [{"topics": "b"}], "f"),
        ([{}], [{}], "renamed"),
    ],
    ids=["queue", "source removed", "flow renamed"],
)
async def test_any_other_queue_that_is_left_has_one_alarm_whose_advice_works(site, before, after, name):
    assert await site.visit(*before) == []
    await site.post("a", 3)
    [alarm] = await site.visit(*after, name=name)
    assert await site.visit(*after, name=name) == []
    old = alarm.split('queue = "')[1].split('"')[0]
    async with site.pump(*after, {"queue": old, "topics": []}, name=name):
        await eventually_async(lambda: site.count(Kind.ACCEPTED) == 3)


async def test_a_queue_that_is_left_is_reported_at_the_start(site):
    await site.visit({"queue": "q_old"})
    async with site.pump({"queue": "q_new"}):
        await eventually_async(lambda: site.count(Kind.ALARM) == 1)


async def test_an_edit_that_keeps_the_queue_has_no_alarm(site):
    await site.visit({"topics": "a"}, {"queue": "q_kept"})
    assert await site.visit({"queue": "q_kept"}, {"topics": "b", "exchange": "xs_pump"}) == []


async def test_a_queue_that_has_overflowed_raises_an_alarm(vhost, rabbitmq):
    policy = {"pattern": "", "apply-to": "queues", "definition": {"max-length": 1000}}
    rabbitmq.api("PUT", f"policies/{vhost.name}/short", policy)
    flow = Flow()
    await visit(flow.source(vhost.url))
    await publish(broker_at(vhost.url), numbered(1234))
    await visit(flow.source(vhost.url))
    [alarm] = flow.events
    assert alarm.kind is Kind.ALARM and "holds 1,000 messages and may have overflowed" in alarm.detail


async def test_an_anonymous_queue_near_its_limit_raises_one_alarm(vhost, monkeypatch):
    monkeypatch.setattr("pump.sources.broker.source.ANONYMOUS_LIMIT", 100)
    flow = Flow()
    async with flow.source(vhost.anonymous_url).open() as feed:
        await publish(broker_at(vhost.url), numbered(50))
        await feed.backlog()
        assert flow.events == []
        await publish(broker_at(vhost.url), numbered(55))
        await feed.backlog()
        await feed.backlog()
    assert ["may have overflowed" in event.detail for event in flow.events] == [True]


async def test_an_anonymous_queue_lasts_a_day_and_one_that_lasts_longer_is_no_clash(vhost, rabbitmq):
    flow = Flow()
    await visit(flow.source(vhost.anonymous_url, queue="q_anonymous.new"))
    assert rabbitmq.api("GET", f"queues/{vhost.name}/q_anonymous.new")["arguments"]["x-expires"] == 86_400_000
    await visit(flow.source(vhost.anonymous_url, queue="q_anonymous.old", expire="7d"))
    await visit(flow.source(vhost.anonymous_url, queue="q_anonymous.old"))
    assert flow.events == []


@pytest.mark.parametrize("file", sorted(PROJECT.glob("settings/*.toml")), ids=lambda file: file.stem)
def test_no_shipped_settings_name_a_queue_that_strangers_would_share(file, monkeypatch):
    provide_variables(file.read_text(), monkeypatch)
    sources = [source for flow in Settings.load(file).flow for source in flow.source]
    assert [source.queue for source in sources if getattr(source, "queue", None)] == []
