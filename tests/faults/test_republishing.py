"""What pump says of a file when it announces it onward."""

import json
import time
import uuid

import pytest
from pydantic import ValidationError

from pump import Announcement, Kind, MemoryBroker, Pump, Settings
from pump.announcement import Operation
from pump.config.brokers import Publish
from pump.config.remote import Remotes
from pump.flow.steps.publish import PublishOutput
from pump.item import LOCAL, DownloadUrl, WorkItem
from pump.journal import open_journal
from pump.journal.outputs.published import Published
from pump.routing.origins import Trust
from pump.service.pump import runtime_of
from tests.support.waiting import eventually_async

BASE = "https://origin.invalid/"


def node(tmp_path, top=None, **flow):
    name = uuid.uuid4().hex
    flow |= {"name": "f", "download": False, "publish": {"url": f"memory://{name}", "format": "wnm"}}
    return Settings(state=tmp_path / "state", flow=flow, **top or {}), MemoryBroker.named(name)


def relations(broker):
    return [json.loads(message.body)["links"][0]["rel"] for message in broker.messages]


def item(**fields):
    announcement = Announcement(**{"base_url": BASE, "rel_path": "a.bufr"} | fields)
    return WorkItem(
        flow="f", announcement=announcement, link=DownloadUrl(announcement.url, LOCAL, Trust.PRIVATE)
    )


async def test_a_watched_file_is_an_update_however_late_it_changes(tmp_path):
    (watched := tmp_path / "in").mkdir()
    (watched / "a.bufr").write_text("first")
    for text, relation in ("corrected", "canonical"), ("", "update"):  # a new output knows nothing of it
        settings, broker = node(tmp_path, source={"watch": watched, "settle": 0.05}, duplicates="keep")
        async with Pump(settings) as pump:
            await broker.wait_for(1)
            await eventually_async(lambda pump=pump: runtime_of(pump).pipelines["f"].is_drained())
        assert relations(broker) == [relation]
        (watched / "a.bufr").write_text(text)


@pytest.mark.parametrize("duplicates", ["drop", "keep"])
async def test_a_corrected_file_goes_to_wis2_as_an_update(tmp_path, duplicates):
    settings, broker = node(tmp_path, duplicates=duplicates)
    async with Pump(settings) as pump:
        for size in 1, 2:
            await pump.announce(Announcement(base_url=BASE, rel_path="a.bufr", size=size))
            await broker.wait_for(size)
    assert relations(broker) == ["canonical", "update"]


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_an_output_knows_what_it_has_announced_when_no_version_is_remembered(tmp_path, request, engine):
    top = {"journal": request.getfixturevalue("database").url} if engine == "postgresql" else {}
    settings, broker = node(tmp_path, top=top)
    [flow], now = settings.flow, time.time()
    for each in (
        item(published=now),
        item(published=now),  # a retry
        item(published=now + 1),
        item(published=now + 2, operation=Operation.REMOVE),
        item(published=now + 3),
        item(published=now + 4, rel_path="b.bufr"),
    ):
        async with open_journal(settings) as journal:
            await PublishOutput(flow.publish[0], flow, Remotes(), Published(journal.database, 0)).deliver(
                each
            )
    assert relations(broker) == ["canonical", "canonical", "update", "deletion", "update", "canonical"]


async def test_the_query_of_a_brokers_url_is_in_no_name_or_error(tmp_path, nginx):
    url = f"ws://127.0.0.1:{nginx.port}/mqtt?token=SECRET"
    flow = {"name": "f", "download": False, "source": {"url": url}, "publish": {"url": url}}
    pump, events = Pump(Settings(state=tmp_path / "state", flow=flow)), []
    with pump.events.listening(events.append):
        async with pump:
            await pump.announce(f"{BASE}a")
            await eventually_async(lambda: {Kind.DISCONNECTED, Kind.OUTAGE} <= {each.kind for each in events})
            assert "SECRET" not in repr([events, await pump.status()])


def test_a_base_url_with_a_query_is_refused_without_showing_it():
    with pytest.raises(ValidationError, match="cannot have a query") as refusal:
        Publish(url="memory://out", base_url=f"{BASE}?key=SECRET")
    assert "SECRET" not in str(refusal.value)
