import os
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pump import Announcement, Flow, Kind
from pump.flow.stages.filter import Filter
from pump.routing.origins import Trust

NOW = datetime(2024, 1, 5, 12, tzinfo=UTC).timestamp()


def judge(rel_path="a/b/c.txt", *, announced=None, trust=Trust.PRIVATE, **flow):
    fields = {"base_url": "https://example.org/", "rel_path": rel_path, "published": NOW} | (announced or {})
    return Filter(Flow(**{"name": "f", "directory": "/data"} | flow)).judge(
        Announcement(**fields), trust, NOW
    )


def lands_at(*arguments, **options):
    filtered = judge(*arguments, **options)
    return filtered.candidates[0].item.location if filtered.candidates else filtered.kind


@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        ({}, "/data/a/b/c.txt"),
        ({"mirror": False}, "/data/c.txt"),
        ({"strip": 1}, "/data/b/c.txt"),
        ({"strip": 9}, "/data/c.txt"),
        ({"strip": "b/"}, "/data/a/c.txt"),
        ({"strip": ".*"}, "/data/c.txt"),
        ({"flatten": "_", "mirror": False}, "/data/a_b_c.txt"),
        ({"filename": "{stem}.old{suffix}"}, "/data/a/b/c.old.txt"),
        ({"directory": "/data/{published:%Y/%j}", "mirror": False}, "/data/2024/005/c.txt"),
        ({"mask": {"accept": r"/(?P<x>a)/(b)/", "directory": "/d/{2}_{x}", "strip": 2}}, "/d/b_a/c.txt"),
        ({"strip": 1, "mask": {"accept": "c"}}, "/data/b/c.txt"),
        ({"strip": 1, "mask": {"accept": "c", "strip": 0}}, "/data/a/b/c.txt"),
        ({"mask": [{"reject": "txt$"}, {"accept": "c"}]}, Kind.REJECTED),
        ({"mask": [{"accept": "c"}, {"reject": "txt$"}]}, "/data/a/b/c.txt"),
        ({"mask": {"accept": "other"}}, Kind.REJECTED),
        ({"mask": {"reject": "other"}}, "/data/a/b/c.txt"),
        ({"mask": {"accept": "other"}, "accept_unmatched": True}, "/data/a/b/c.txt"),
        ({"mask": {"reject": "other"}, "accept_unmatched": False}, Kind.REJECTED),
        ({"mask": {"accept": r"^https://example\.org/a/"}}, "/data/a/b/c.txt"),
    ],
)
def test_masks_choose_and_place(flow, expected):
    assert lands_at(**flow) == expected


def test_a_count_ignores_a_leading_slash_and_a_pattern_sees_it():
    assert lands_at(announced={"leading_slash": True}, strip=1) == "/data/b/c.txt"
    assert lands_at(announced={"leading_slash": True}, strip="^(?:[^/]*/){2}") == "/data/b/c.txt"


def test_masks_see_the_unquoted_url():
    assert lands_at("é 1#.txt", mask={"accept": "é 1#"}) == "/data/é 1#.txt"


def test_the_rename_field_is_honoured():
    assert lands_at(announced={"rename": "x/y.txt"}) == "/data/x/y.txt"
    assert lands_at(announced={"rename": "x/"}) == "/data/x/c.txt"


def test_a_feeds_text_is_never_expanded():
    mask = {"accept": "org/(.*)/", "directory": "/data/{1}", "mirror": False}
    assert lands_at("{name}${HOME}/{0}", mask=mask) == "/data/{name}${HOME}/{0}"


def test_age_limits():
    assert lands_at(announced={"published": NOW - 61}, max_age="1m") == Kind.REJECTED
    assert lands_at(announced={"published": NOW - 59}, max_age="1m") == "/data/a/b/c.txt"
    assert lands_at(announced={"mtime": NOW - 61}, max_file_age="1m") == Kind.REJECTED
    assert judge(announced={"mtime": NOW - 20}, min_file_age="1m").candidates[0].due == NOW + 40
    assert judge(announced={"mtime": NOW + 1e6}, min_file_age="1m").candidates[0].due == NOW + 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rel_path": "../x"}, '".."'),
        ({"rel_path": "a/../x", "mirror": False}, '".."'),
        ({"rel_path": "../../x", "strip": 2}, '".."'),
        ({"announced": {"rename": "../x"}}, '".."'),
        ({"rel_path": "x..y", "mask": {"accept": "x(..)y", "directory": "/data/{1}"}}, '".."'),
        ({"rel_path": "a/.pump-1-2-3.part"}, "temporary files"),
        ({"rel_path": "é" * 128}, "longer than 255 bytes"),
        ({"rel_path": "abc/" * 1010 + "x"}, "longer than 4000 bytes"),
        ({"announced": {"base_url": "file:///etc/"}}, "origins"),
        ({"announced": {"base_url": "gopher://example.org/"}}, 'cannot fetch "gopher:"'),
        ({"origins": "https://example.org/a/bb"}, "not under any of the flow's origins"),
    ],
)
def test_an_unsafe_announcement_is_refused_and_never_repaired(options, cause):
    filtered = judge(**options)
    assert filtered.kind is Kind.REFUSED
    assert cause in filtered.detail


def test_the_key_ignores_the_host_and_what_is_stripped():
    def key(rel_path, host="one", **flow):
        return judge(rel_path, announced={"base_url": f"https://{host}/"}, **flow).candidates[0].item.key

    assert key("2024/a/x", strip=1) == key("mirror/a/x", host="two", strip=1)
    assert key("a/x", mirror=False) != key("b/x", mirror=False)
    assert key("a/x") != key("a/x", name="other")
    assert key("a/x", duplicates="keep") is None


PIECES = st.sampled_from(["..", ".", "/", "//", "a", "b.c", "\\", "%2e", "{", "}", "~", " ", "é", ":", "\0"])
TEXT = st.lists(PIECES, max_size=8).map("".join)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    path=TEXT,
    rename=st.none() | TEXT,
    source=TEXT,
    directory=st.sampled_from(["/data", "/data/{1}", "/data/x{source}/{2}", "/data/{topic}", "/data/.{1}"]),
    filename=st.sampled_from([None, "{1}", "{source}", "{stem}", ".{suffix}"]),
    strip=st.sampled_from([0, 1, 3, "a", "[^.]+"]),
    flatten=st.sampled_from([None, "", "."]),
    mirror=st.booleans(),
)
def test_nothing_lands_outside_the_root(path, rename, source, **placement):
    announced = {"rename": rename, "extra": {"source": source}, "topic": tuple(source.split("a"))}
    filtered = judge(path, announced=announced, mask={"accept": "org/(.{0,3})(.*)", **placement})
    assert filtered.kind in (Kind.ACCEPTED, Kind.REFUSED)
    for item, _ in filtered.candidates:
        assert item.location.startswith("/data/")
        assert os.path.normpath(item.location) == item.location
        assert "\0" not in item.location
