"""The benchmark runs, and gives no figure for wrong work. Nothing here judges speed."""

import contextlib

import pytest

from bench import journal, measure
from bench.outcomes import Landed, Wrong
from bench.stage import Servers, Stage
from bench.workloads import WORKLOADS
from tests.support.feed import Feed


@pytest.mark.parametrize(("name", "messages"), [("relay", 150), ("rejected", 300), ("backlog-100k", 60)])
def test_pump_is_measured_on_every_message(rabbitmq, tmp_path, name, messages):
    servers = Servers()
    servers.rabbitmq = rabbitmq
    with Stage(WORKLOADS[name].scaled(0.01), servers) as stage:
        figures = measure.rate(stage, "pump", tmp_path, seconds=200, profiler=contextlib.nullcontext)
    assert figures["messages"] == messages


def test_the_journal_is_measured_on_every_item(tmp_path):
    stage = Stage(WORKLOADS["journal"].scaled(0.05), Servers())
    assert journal.ceiling(stage, "sqlite", tmp_path)["messages"] == 1000


def test_a_short_file_is_not_done_and_one_with_other_bytes_is_a_failure(tmp_path):
    file = Feed(tmp_path, "").write("a.dat", b"right")
    landed = Landed(tmp_path)
    landed.expect([file])
    (tmp_path / "a.dat").write_bytes(b"rig")
    assert (landed.progress(), landed.verified_times()) == (0, [])
    (tmp_path / "a.dat").write_bytes(b"wrong")
    with pytest.raises(Wrong, match=r"a\.dat"):
        landed.verified_times()
