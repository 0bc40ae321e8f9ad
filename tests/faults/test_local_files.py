"""The local file goes, changes or must move while its item still has steps to run."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from pump import Kind
from pump.fs.atomic import remove as real_remove
from tests.support.feed import listing
from tests.support.process import PumpProcess


class Shouter:
    """Changes the file in place, so that running it twice on one copy shows."""

    def after_work(self, item):
        item.path.write_bytes(item.path.read_bytes() + b"!")


class Gate:
    open = False

    def after_work(self, item):
        if not self.open:
            raise RuntimeError("not yet")


@pytest.mark.parametrize("damage", ["delete", "overwrite"])
@pytest.mark.parametrize(("before", "sent"), [((), b"content"), ((Shouter(),), b"content!")])
async def test_a_file_that_is_lost_between_two_tries_is_fetched_and_processed_again(
    world, damage, before, sent
):
    gate, there = Gate(), world.directory / "there"
    world.post("x")
    async with world.pump(*before, gate, send={"url": f"file://{there}"}):
        await world.until(Kind.RETRY)
    (world.data / "x").unlink() if damage == "delete" else (world.data / "x").write_text("someone else's")
    gate.open = True
    async with world.pump(*before, gate, send={"url": f"file://{there}"}):
        await world.until()
    assert (there / "x").read_bytes() == sent


async def test_a_file_that_goes_just_before_it_is_announced_is_fetched_again(world):
    class Thief:
        struck = False

        def after_work(self, item):
            if not self.struck:
                self.struck = item.path.unlink() is None

    file = world.post("x")
    async with world.pump(Thief(), publish=world.output):
        await world.until()
    assert file.is_in(world.data) and len(world.republished()) == 1


async def test_a_file_that_a_hook_always_consumes_is_not_fetched_at_every_retry(world):
    class Consumer:
        def after_work(self, item):
            item.path.unlink()

    gate = Gate()
    world.post("x")
    async with world.pump(Consumer(), gate):
        await world.until(Kind.RETRY, 4)
        gate.open = True
        await world.until()
    assert len(world.of_kind(Kind.LANDED)) == 2


SETTINGS = """
state = "state"
[[flow]]
name = "f"
directory = "data"
source = {{ poll = "file://{origin}", settle = 0.1, every = 0.1 }}
tasks = ["check", "unpack"]
send = {{ url = "file://{there}" }}
[[task]]
name = "check"
command = ["gzip", "--test", "{{path}}"]
[[task]]
name = "unpack"
command = ["sh", "-c", '{act} || exit; test -e once && exit; touch once; {crash}', "sh", "{{path}}"]
{more}
"""
ACTS = {
    "replaces": ('gunzip --force "$1"', 'result = "{stem}"', "f", lambda packed: b"hello"),
    "moves": ('mkdir -p data/done; mv "$1" data/done/', "", "done/f.gz", lambda packed: packed),
    "changes": ('printf ! >> "$1"', "", "f.gz", lambda packed: packed + b"!"),
}


@pytest.mark.parametrize("victim", ["pump", "the task"])
@pytest.mark.parametrize("act", ACTS)
def test_a_kill_in_a_task_that_has_had_its_way_with_the_file_loses_nothing(tmp_path, act, victim):
    (command, more, name, result), packed = ACTS[act], gzip.compress(b"hello")
    origin, there = tmp_path / "origin", tmp_path / "there"
    origin.mkdir()
    (origin / "f.gz").write_bytes(packed)
    crash = "sleep 60" if victim == "pump" else "kill -9 $$"
    settings = SETTINGS.format(origin=origin, there=there, act=command, crash=crash, more=more)
    with PumpProcess(tmp_path, settings) as pump:
        pump.eventually((tmp_path / "once").exists)
        if victim == "pump":
            pump.kill()
            pump.start()
        pump.eventually((there / name).exists)
    assert {path: (there / path).read_bytes() for path in listing(there)} == {name: result(packed)}


async def test_progress_is_saved_before_discard_deletes_the_only_copy(world, monkeypatch):
    def crash(path):
        real_remove(path)
        with closing(sqlite3.connect(world.directory / "state/journal.sqlite")) as journal:
            journal.execute("VACUUM INTO ?", (str(after_crash),))

    after_crash, there = world.directory / "copy.sqlite", world.directory / "there"
    file = world.post("x")
    with monkeypatch.context() as patch:
        patch.setattr("pump.fs.atomic.remove", crash)
        await world.pump(discard=True, send={"url": f"file://{there}"}, max_messages=1).run()
    after_crash.replace(world.directory / "state/journal.sqlite")
    (world.feed.directory / "x").unlink()
    async with world.pump(discard=True, send={"url": f"file://{there}"}):
        await world.until(count=2)
    assert file.is_in(there) and not world.of_kind(Kind.RETRY)


async def test_waiting_items_finish_after_an_edit_of_directory(world):
    gate, new = Gate(), world.directory / "new"
    world.post("a/landed")
    world.post("a/missing")
    (world.feed.directory / "a/missing").unlink()
    async with world.pump(Shouter(), gate, publish=world.output):
        await world.until(Kind.LANDED)
        await world.until(Kind.RETRY, 2)
    (world.feed.directory / "a/landed").rename(world.feed.directory / "a/missing")
    gate.open = True
    async with world.pump(Shouter(), gate, publish=world.output, directory=new):
        await world.until(count=2)
    assert {path: (new / path).read_bytes() for path in listing(new)} == {
        "a/landed": b"content!",
        "a/missing": b"content!",
    }
    assert {(a.rel_path, a.size) for a in world.republished()} == {("a/landed", 8), ("a/missing", 8)}


@pytest.mark.parametrize("damage", ["items SET record", "versions SET mark", "targets SET mark"])
async def test_a_damaged_record_costs_only_its_own_item(world, damage):
    gate = Gate()
    file = world.post("damaged")
    async with world.pump(gate):
        await world.until(Kind.RETRY)
    with closing(sqlite3.connect(world.directory / "state/journal.sqlite")) as journal, journal:
        journal.execute(f"UPDATE {damage} = x'c1c1'")
    gate.open = True
    world.post("other")
    async with world.pump(gate):
        if damage.startswith("items"):
            [dead] = await world.until(Kind.DEAD)
            assert dead.subject.endswith("/damaged") and "cannot be read" in dead.detail
        world.announce(file)
        await world.until(count=2)
    assert listing(world.data) == {"damaged", "other"}
