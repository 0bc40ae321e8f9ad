"""Datasets, queries and slow patterns in a running pump."""

import json
import time
from datetime import UTC, datetime

import pytest

from pump import Kind
from tests.faults.origin import status
from tests.support.waiting import eventually_async

ENDS = (Kind.DELIVERED, Kind.STALE, Kind.DUPLICATE)
WIS2 = {"operations": ["create", "remove"]}


def notify(world, path, minute, dataset=None, rel="canonical"):
    """Every notification has the same data_id. Its file holds its path and its minute."""
    file = world.feed.write(path, f"{path} {minute}".encode())
    properties = {"data_id": "same", "pubtime": f"2026-01-01T00:{minute:02}:00Z"}
    properties |= {"metadata_id": f"urn:wmo:md:xx:{dataset}"} if dataset else {}
    links = [{"rel": rel, "href": world.feed.base_url + path, "length": file.size}]
    body = json.dumps({"type": "Feature", "properties": properties, "links": links}).encode()
    world.upstream.post(body, topic="cache.a.wis2.xx.data")


def landed(world):
    return {path.name: path.read_text() for path in world.data.rglob("[!.]*") if path.is_file()}


async def play(world, notifications):
    async with world.pump(**WIS2):
        for count, notification in enumerate(notifications, start=1):
            notify(world, *notification)
            await eventually_async(lambda count=count: sum(e.kind in ENDS for e in world.events) >= count)


@pytest.mark.parametrize(
    ("notifications", "expected"),
    [
        ([("a", 2, "one"), ("b", 1, "two")], {"a": "a 2", "b": "b 1"}),
        ([("a", 2, "one"), ("b", 1, "one")], {"a": "a 2"}),
        ([("a", 1, "one"), ("b", 1, "two"), ("c", 2, "two", "deletion")], {"a": "a 1"}),
        ([("a", 1, "one"), ("c", 2, None, "deletion")], {}),
        ([("a", 1, "one"), ("b", 2, "two"), ("b", 3, None, "deletion")], {"a": "a 1"}),
        ([("a", 1, "one"), ("b", 2, "two"), ("c", 3, None, "deletion")], {"a": "a 1", "b": "b 2"}),
        ([("a", 2, "one"), ("b", 1, None, "update")], {"a": "a 2"}),
        # A file without a dataset is remembered just as format 1 remembered every file.
        ([("a", 1), ("c", 2, "one", "deletion")], {}),
        ([("a", 1), ("b", 1, "one")], {"a": "a 1"}),
        ([("a", 2), ("b", 1, "two")], {"a": "a 2", "b": "b 1"}),
        ([("a", 2), ("b", 1, "two"), ("c", 3, "one", "deletion")], {"b": "b 1"}),
    ],
)
async def test_a_data_id_names_one_file_in_each_dataset(world, notifications, expected):
    await play(world, notifications)
    assert landed(world) == expected


def echo(origin, *requests):
    for request in requests:
        origin.faults[request] = lambda handler, _: handler.answer(handler.name.encode())


@pytest.mark.parametrize("requests", [("get?id=1", "get?id=2"), ("get", "get?id=2"), ("get?id=1", "get")])
async def test_urls_that_differ_in_their_query_never_overwrite_in_silence(world, origin, requests):
    echo(origin, *requests)
    for count, request in enumerate(requests, start=1):
        assert not world.of_kind(Kind.ALARM)
        async with world.pump(origins=[], source=[]) as pump:
            await pump.announce(origin.url + request)
            await world.until(count=count)
    [alarm] = world.of_kind(Kind.ALARM)
    assert alarm.subject == str(world.data / "get")
    assert "{query[name]}" in alarm.detail


async def test_a_value_of_the_query_keeps_files_apart(world, origin):
    echo(origin, "get?id=1", "get?id=2")
    async with world.pump(origins=[], filename="{query[id]}.csv") as pump:
        await pump.announce(origin.url + "get?id=1", origin.url + "get?id=2", origin.url + "get?id=2")
        await eventually_async(lambda: len(landed(world)) == 2)
    assert landed(world) == {"1.csv": "get?id=1", "2.csv": "get?id=2"}
    assert not world.of_kind(Kind.ALARM)


async def test_a_schedules_key_outlasts_a_restart_and_is_not_republished(world, origin, monkeypatch):
    requests = [f"get?key=SECRET&station={station}" for station in "ab"]
    origin.faults |= dict.fromkeys(requests, status(404))
    flow = {
        "source": [{"url": origin.url + request, "schedule": "0 * * * *"} for request in requests],
        "filename": "{query[station]}",
        "publish": {"url": world.output["url"]},
    }
    real, began = time.time, time.time()
    clock = [datetime(2026, 3, 1, 11, 30, tzinfo=UTC).timestamp()]
    monkeypatch.setattr("time.time", lambda: clock[0] + real() - began)
    monkeypatch.setattr("pump.sources.schedules.timer.LONGEST_SLEEP", 0.02)
    async with world.pump(**flow):
        await world.until(Kind.CONNECTED, 2)
        clock[0] += 1800
        await eventually_async(lambda: all(origin.asked[request] for request in requests))
    echo(origin, *requests)
    async with world.pump(**flow):
        await world.until(count=2)
    assert landed(world) == dict(zip("ab", requests, strict=True))
    assert [each.url for each in world.republished()] == [origin.url + "get"] * 2
    assert not any(b"SECRET" in message.body for message in world.downstream.messages)


async def test_a_path_that_is_slow_to_match_goes_to_the_dead_list_and_the_next_arrives(world):
    task = {"name": "t", "command": ["true"], "match": "(b|bb)+$"}
    async with world.pump(mask=[{"reject": "(a|aa)+$"}], tasks="t", top={"task": task}):
        for name in ("a" * 60 + "x", "b" * 60 + "x", "good"):
            world.post(name)
        await world.until()
    places = [event.detail.partition(": the pattern")[0] for event in world.of_kind(Kind.REFUSED)]
    assert places == ["mask 1", 'task "t": match']
    assert list(landed(world)) == ["good"]
