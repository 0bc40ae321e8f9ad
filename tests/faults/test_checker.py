"""The checker itself: a pump played by hand, with one fault at a time."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.servers.base import PROJECT
from tests.support.checker import LEDGER, Checker, Ledger
from tests.support.feed import Feed, File, v03
from tests.support.waiting import eventually

OLD, NEW = b"the first", b"the other"


class Player:
    def __init__(self, directory):
        self.data = directory / "data"
        self.messages = []
        self.checker = Checker(
            self.data, directory / LEDGER, lambda: self.messages, empty=[directory / "void"], secrets=["KEY"]
        )
        self.land = Feed(self.data, "").write

    def hook(self, name, promised):
        checksum = SimpleNamespace(method="sha512", digest=File.of(name, promised).sha512)
        announcement = SimpleNamespace(checksum=checksum)
        item = SimpleNamespace(
            is_file=True, path=self.data / name, local_path=name, announcement=announcement
        )
        Ledger().after_work(item)

    def publish(self, name, content):
        self.messages.append(v03(File.of(name, content), "https://data.example.org/"))

    def expect(self, name, content):
        self.checker.expect([File.of(name, content)])

    def deliver(self, name, content, without=None):
        self.expect(name, content)
        self.land(name, content)
        if without != "hook":
            self.hook(name, content)
        if without != "publish":
            self.publish(name, content)


@pytest.fixture
def player(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    player = Player(tmp_path)
    player.deliver("a", OLD)
    player.deliver("a", NEW)
    player.checker.check()
    return player


FAULTS = {
    "missing on disk: a": lambda p: (p.data / "a").unlink(),
    "missing in the ledger: b": lambda p: p.deliver("b", NEW, without="hook"),
    "missing in the messages: b": lambda p: p.deliver("b", NEW, without="publish"),
    "invented on disk: b": lambda p: p.land("b", NEW),
    "invented in the ledger: b": lambda p: (p.land("b", NEW), p.hook("b", NEW)),
    "invented in the messages: a": lambda p: p.publish("a", b"never announced"),
    "partial or corrupt under its final name: a": lambda p: p.land("a", NEW.upper()),
    "an older version replaced a newer one: a": lambda p: p.land("a", OLD),
    "outdated on disk: a": lambda p: p.expect("a", b"the third"),
    "outdated in the ledger: a": lambda p: p.deliver("a", b"the third", without="hook"),
    "outdated in the messages: a": lambda p: p.publish("a", OLD),
    "the hook saw another's bytes: a": lambda p: p.hook("a", OLD),
    "left behind: b": lambda p: Feed(p.data.parent / "void", "").write("b", NEW),
    "leaked: KEY": lambda p: p.messages.append(v03(File.of("a", NEW), "https://example.org/?key=KEY")),
    "passed over in the ledger: a": lambda p: (
        p.checker.expect([File.of("a", b"2")], True),
        p.deliver("a", NEW),
    ),
    "litter: deep/.part": lambda p: p.land("deep/.part", NEW),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_each_fault_is_caught(player, problem):
    FAULTS[problem](player)
    assert problem in player.checker.problems()
    with pytest.raises(AssertionError):
        player.checker.settle(timeout=0)


def test_a_partial_file_is_caught_even_if_it_is_completed_later(player):
    with player.checker as checker:
        player.land("a", NEW[:3])
        eventually(lambda: checker._sightings)
        player.land("a", NEW)
    assert checker.problems() == ["partial or corrupt under its final name: a"]


def test_a_pump_that_has_stopped_working_is_caught(player):
    feed = SimpleNamespace(write=File.of, announce=lambda files: None)
    with pytest.raises(AssertionError, match="missing on disk: afterwards/"):
        player.checker.prove_alive(feed, timeout=0)


def test_repeats_a_return_to_old_bytes_and_a_torn_ledger_line_are_no_faults(player, tmp_path):
    player.deliver("a", OLD)
    with (tmp_path / LEDGER).open("a") as ledger:
        ledger.write('\n["a", "12')
    player.hook("a", OLD)
    player.publish("a", OLD)
    assert player.checker.problems() == []


def test_it_imports_nothing_of_pump():
    program = "import sys, tests.support.checker, tests.support.feed; sys.exit('pump' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=PROJECT).returncode == 0
