"""URLs that differ only in their query, and keys in configured URLs."""

import json
from datetime import UTC, datetime

import pytest

from pump import Announcement, Flow, Kind
from pump.announcement import Message
from pump.config.template import Template
from pump.config.workflow import FlowWorkflow
from pump.flow.stages.filter import Filter
from pump.routing.origins import Trust
from pump.sources.schedules.announcements import announcement_at

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def flow_of(**keys):
    return Flow(**{"name": "f", "directory": "/data"} | keys)


def judge(query, **keys):
    announcement = Announcement(base_url="https://h/", rel_path="get", retrieve_path=f"get?{query}")
    return Filter(flow_of(**keys)).judge(announcement, Trust.PRIVATE, NOON.timestamp())


def item_of(filtered):
    return filtered.candidates[0].item


def scheduled(*urls):
    flow = flow_of(source=[{"url": url, "schedule": "0 * * * *"} for url in urls])
    announcements = [announcement_at(source, NOON) for source in flow.source]
    return [item_of(Filter(flow).judge(each, Trust.OWN, NOON.timestamp())) for each in announcements]


def test_announced_urls_that_differ_in_their_query_are_different_files():
    assert item_of(judge("id=1")).key == item_of(judge("id=1")).key != item_of(judge("id=2")).key


def test_a_feeds_signed_link_stays_the_same_file():
    fields = {"pubTime": "20260301T120000", "baseUrl": "https://h/", "relPath": "get"}
    messages = [Message(json.dumps(fields | {"retrievePath": f"get?sig={n}"}).encode()) for n in (1, 2)]
    one, other = (item_of(Filter(flow_of()).judge(m, Trust.PRIVATE, NOON.timestamp())) for m in messages)
    assert one.key == other.key
    assert one.url != other.url


@pytest.mark.parametrize(
    ("mask", "kind"),
    [
        ({"accept": "get$"}, Kind.ACCEPTED),
        ({"accept": "id"}, Kind.REJECTED),
        ({"accept": ".", "query": "^id=a b/c&"}, Kind.ACCEPTED),
        ({"accept": ".", "query": "other"}, Kind.REJECTED),
        ({"accept": ".", "query": {"id": "^a b/c$", "n": "2"}}, Kind.ACCEPTED),
        ({"accept": ".", "query": {"absent": ""}}, Kind.REJECTED),
    ],
)
def test_only_the_query_key_sees_the_query(mask, kind):
    assert judge("id=a+b%2Fc&n=1&n=2", mask=mask).kind is kind


@pytest.mark.parametrize(
    ("query", "part"),
    [
        ("id=caf%C3%A9+1", "café 1"),
        ("id=../../x", "..%2F..%2Fx"),
        ("id=%252F", "%252F"),
        ("id=..", "%2E."),
        ("id=%FF", "%FF"),
        ("id=1&id=2", "1,2"),
    ],
)
def test_a_value_of_the_query_is_one_part_of_a_path(query, part):
    assert item_of(judge(query, directory="/data/{query[id]}")).location == f"/data/{part}/get"


def test_a_missing_value_is_named_and_the_query_is_not_shown():
    filtered = judge("key=SECRET", filename="{query[id]}")
    assert filtered.kind is Kind.REFUSED
    assert 'has no "id"' in filtered.detail
    assert "SECRET" not in filtered.detail + filtered.subject


def test_the_whole_query_cannot_be_put_in_a_path_but_a_group_may_have_its_name():
    with pytest.raises(ValueError, match="say which value"):
        flow_of(filename="{query}")
    mask = {"accept": "/(?P<query>g)et", "filename": "{query}"}
    assert item_of(judge("id=1", mask=mask)).location == "/data/g"


def test_a_schedules_key_is_in_the_request_alone():
    [item] = scheduled("https://h/get?key=SECRET&hour={time:%H}")
    assert item.url == "https://h/get?key=SECRET&hour=12"
    assert item.announcement.url == "https://h/get?hour=12"


def test_schedules_with_other_queries_bring_other_files_but_a_new_key_does_not():
    one, other = scheduled("https://h/get?key=OLD&station=a", "https://h/get?key=OLD&station=b")
    renewed, _ = scheduled("https://h/get?key=NEW&station=a", "https://h/get?key=NEW&station=b")
    assert renewed.key == one.key != other.key


def test_a_member_fetched_with_a_key_is_the_file_that_the_feed_announces():
    screen = Filter(flow_of(), FlowWorkflow(fetch_missing=(Template("https://me:SECRET@h/{n}?key=SECRET"),)))
    fetched = Announcement(base_url="https://me:SECRET@h/", rel_path="1", retrieve_path="1?key=SECRET")
    item = item_of(screen.judge(fetched, Trust.OWN, 0))
    assert item.url == "https://me:SECRET@h/1?key=SECRET"
    assert item.announcement.url == "https://me@h/1"
    assert (
        item.key
        == item_of(screen.judge(Announcement(base_url="https://h/", rel_path="1"), Trust.PUBLIC, 0)).key
    )
