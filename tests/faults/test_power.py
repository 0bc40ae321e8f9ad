"""Power loss: nothing is acked, renamed, told or forgotten before what it rests on is durable."""

import contextlib
import os
import re

import pytest

from tests.faults.brokers import Amqp
from tests.faults.origin import Origin
from tests.faults.rig import Rig
from tests.faults.trace import STRACE, SYNCS, History, read_trace


@pytest.fixture(scope="module")
def run(tmp_path_factory, rabbitmq):
    """The calls of one traced run, its directory, and its files in the order of their messages."""
    home = tmp_path_factory.mktemp("power")
    with contextlib.ExitStack() as stack:
        broker = Amqp(stack.enter_context(rabbitmq.vhost()))
        rig = Rig(home / "pump", broker, stack.enter_context(Origin(home / "origin")), stack)
        strace = rig.start(wrapper=[*STRACE, "-o", home / "trace"], flow="batch = 10")
        files = rig.write_many(30) + rig.write_many(2, 700_000, "large/in/new/directories")
        rig.offer(files)
        rig.settle()
        files += rig.offer([rig.write("obs/0/in-an-old-directory", os.urandom(100))])
        rig.settle()
        strace.eventually(lambda: strace.log.count("main: delivered") == len(files))
        strace.child.family()[1].kill()
        strace.wait()
    return read_trace(home / "trace"), rig.directory, [file.rel_path for file in files]


def test_a_power_cut_at_any_moment_would_lose_nothing(run):
    assert History(*run).violations() == set()


@pytest.mark.parametrize(
    ("unsynced", "violation"),
    [
        (r"\.part$", "a file was renamed before its bytes were durable"),
        ("/data/obs/3$", "hook came before the file's name was durable"),
        ("/data/large/in$", "republishing came before the file's name was durable"),
        ("/data$", "the journal forgot an item before its work was done and durable"),
        ("-wal$", "an ack came before its item was durable"),
        ("/state$", "an ack came before the journal's name was durable"),
    ],
)
def test_a_missing_sync_would_be_noticed(run, unsynced, violation):
    calls, *rest = run
    calls = [
        c for c in calls if not (c.name == "syncfs" or (c.name in SYNCS and re.search(unsynced, c.path)))
    ]
    assert violation in History(calls, *rest).violations()
