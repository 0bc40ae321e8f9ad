"""Patterns that backtrack."""

import asyncio
import re
import threading
import time
import warnings

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from pump import Announcement, Kind, Settings
from pump.config.pattern import TimedPattern
from pump.flow.offload import Offloader
from pump.flow.stages.filter import Filter
from pump.routing.origins import Trust

SLOW, TEXT = "(?P<x>a|aa)+$", "a" * 60 + "b"


def judge(flow, top=None, **announced):
    loaded = Settings(state="/state", flow={"name": "f", "directory": "/data"} | flow, **top or {})
    screen = Filter(loaded.flow[0], loaded.workflow_of(loaded.flow[0]))
    announcement = Announcement(**{"base_url": "https://h/", "rel_path": TEXT} | announced)
    return screen.judge(announcement, Trust.PRIVATE, time.time())


@pytest.mark.parametrize(
    ("flow", "top", "place"),
    [
        ({"mask": [{"reject": "other"}, {"accept": SLOW}]}, {}, "mask 2"),
        ({"mask": {"reject": SLOW}}, {}, "mask 1"),
        ({"mask": {"accept": ".", "topic": SLOW}}, {}, "mask 1"),
        ({"mask": {"accept": ".", "query": SLOW}}, {}, "mask 1"),
        ({"mask": {"accept": ".", "properties": {"source": SLOW}}}, {}, "mask 1"),
        ({"mask": {"accept": ".", "strip": SLOW}}, {}, "strip (mask 1)"),
        ({"strip": SLOW}, {}, "strip (the flow has no masks)"),
        ({"tasks": "t"}, {"task": {"name": "t", "command": ["true"], "match": SLOW}}, 'task "t": match'),
        ({}, {"set": {"name": "s", "match": SLOW, "key": [], "members": {"x": ["a"]}}}, 'set "s": match'),
    ],
)
def test_a_pattern_that_backtracks_refuses_its_message_and_names_its_place(flow, top, place):
    filtered = judge(flow, top, topic=(TEXT,), retrieve_path=f"f?{TEXT}", extra={"source": TEXT})
    assert filtered.kind is Kind.REFUSED
    assert filtered.detail.startswith(f"{place}: the pattern '{SLOW}' took more than")


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        (r".*WXO-DD.*_.*_.*\.grib2$", "WXO-DD_" * 580),
        (r"/(\w+/?)+\.grib2$", "observations/station_report_20270101T0000Z.csv"),
    ],
    ids=["wildcards", "nested"],
)
def test_an_ordinary_mask_gives_a_verdict_on_any_path(pattern, path):
    assert judge({"mask": {"accept": pattern}}, rel_path=path).kind in (Kind.REJECTED, Kind.REFUSED)


def test_time_without_cpu_does_not_count_against_a_search():
    class Paused:
        """Times out as the library does when the host is paused during a search."""

        pauses = 3

        def search(self, text, *arguments, **options):
            self.pauses -= 1
            if self.pauses >= 0:
                raise TimeoutError
            return re.search("a+", text)

    pattern = TimedPattern("a+")
    pattern._timed = Paused()
    assert pattern.search("baa")[0] == "aa"


async def test_a_run_of_slow_messages_leaves_the_loop_free_and_can_be_cancelled():
    pattern, threads = TimedPattern(SLOW), []

    def search(text):
        threads.append(threading.current_thread())
        return pattern.search_or_skip(text)

    task = asyncio.create_task(Offloader().map(search, [f"{number}{TEXT}" for number in range(100)]))
    while len(threads) < 3:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert len(threads) < 100
    assert threading.current_thread() not in threads[1:]


PIECES = [
    *"abe1_ -/.^$|*+?{}[]():&~#,\né",
    *(r"\w", r"\W", r"\b", r"\B", r"\d", r"\s", r"\S", r"\Z", r"\1", r"\]", r"\x41", "[^", "--", "&&"),
    *("(?:", "(?=", "(?<!", "(?i:", "(?a:", "(?x:", "(?#", "{e}", "{1,2}", "{,2}", "[:alpha:]"),
]


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from(["", "(?i)", "(?x)", "(?a)"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join),
    st.text("abe1_ -/{}[]:&#\nAÉé²\u0301\x1c", min_size=1, max_size=6),
)
@example("", "x{e}", "y")
@example("", "[[:digit:]]+", "1 d]")
@example("", r"\w+\b", "e\u0301²")
@example("", r"[^\W\d]+", "1²é")
@example("", "[a&&b]+", "a&")
@example("(?i)", "ß+", "ss")
@example("(?x)", "a+ # [ \n b{1, 2}", "ab{1,2}")
def test_a_pattern_means_what_it_does_to_re(flags, source, text):
    with warnings.catch_warnings(action="ignore"):
        try:
            plain = re.compile(flags + source)
        except re.error:
            assume(False)
        expected, found = plain.search(text), TimedPattern(plain).search(text)
    assert (found and (found.span(), found.groups())) == (expected and (expected.span(), expected.groups()))
