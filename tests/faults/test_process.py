"""Hooks that raise or hang, and starts that must fail."""

import os
from collections import Counter

from tests.faults.origin import mute, stall
from tests.faults.rig import QUEUE, STOPPED
from tests.support.feed import missing
from tests.support.process import run_pump
from tests.support.waiting import eventually

STAGES = ("after_accept", "after_work", "after_post")


def test_a_hook_that_raises_is_retried_at_that_step_and_for_that_file_alone(rig, origin):
    pump = rig.start(before=["First"], after=["Last"])
    places = [f"{hook}/{stage}" for stage in STAGES for hook in ("First", "Last")]
    failing = {f"{place}/{number}": place for number, place in enumerate(places)}
    healthy = rig.write_many(30)
    rig.offer([*healthy[:15], *(rig.write(name, name.encode()) for name in failing), *healthy[15:]])
    rig.finish()
    calls = Counter(tuple(line.split()) for line in (rig.directory / "calls").read_text().splitlines())
    assert calls == {(name, p): 1 + (failing.get(name) == p) for name in origin.asked for p in places}
    assert set(origin.asked.values()) == {1}
    assert len(rig.broker.republished()) == len(origin.asked)
    assert pump.log.count("RuntimeError: not this time") == len(failing)


def test_a_failed_step_is_not_run_on_the_bytes_of_a_newer_version(rig):
    pump = rig.start(before=["Failing"])
    (rig.directory / "failing").touch()
    rig.post("failing/a", b"first")
    pump.wait_for_log("the database is away")
    rig.arrived([rig.post("failing/a", b"later")])
    pump.kill()
    (rig.directory / "failing").unlink()
    pump.start()
    rig.finish()
    assert [message.rel_path for message in rig.broker.republished()].count("failing/a") == 1


def test_a_file_that_is_deleted_before_its_failed_hook_is_retried_is_fetched_again(rig):
    pump = rig.start(before=["Failing"])
    (rig.directory / "failing").touch()
    rig.post("failing/a", b"hello")
    pump.wait_for_log("the database is away")
    (rig.data / "failing/a").unlink()
    (rig.directory / "failing").unlink()
    rig.finish()


def test_a_stuck_hook_leaves_the_backlog_on_the_broker(rig, vhost):
    pump = rig.start(before=["Stuck"], flow="batch = 10")
    (rig.directory / "stuck").touch()
    rig.offer(rig.write_many(2000, size=10))
    pump.eventually((rig.directory / "entered").exists)
    # A command takes long enough for the queues to fill, so two equal answers mean that intake has stopped.
    pump.eventually(lambda: len(rig.unfinished()) == len(rig.unfinished()))
    assert 2000 - vhost.depth(QUEUE) <= 200
    pump.kill()
    (rig.directory / "stuck").unlink()
    pump.settings.write_text(pump.settings.read_text().replace("batch = 10", ""))  # to be done sooner
    pump.start()
    rig.finish()


def test_sigterm_ends_pump_in_time_however_much_is_stuck(rig, origin, vhost, rabbitmq, relay):
    """Downloads, a hook, a publish and the source's link, all at once."""
    link = relay(rabbitmq.port)
    url = vhost.address(port=link.port)
    pump = rig.start(source=url, output=url, before=["Stuck"])
    rig.post("before", b"the output is connected")
    rig.settle()
    faults = {"at-the-output": stall, "in-the-hook": stall, "half": stall, "unanswered": mute}
    origin.faults |= faults
    files = rig.offer([rig.write(name, os.urandom(1_500_000)) for name in faults])
    pump.eventually(lambda: len(rig.temporary_files()) == 3)
    link.silence()
    del origin.faults["at-the-output"]
    pump.eventually(lambda: "at-the-output" not in rig.checker.unhooked())
    (rig.directory / "stuck").touch()
    del origin.faults["in-the-hook"]
    pump.eventually(lambda: "in-the-hook" in (rig.directory / "entered").read_text())

    assert pump.stop(STOPPED) == 0
    assert not rig.temporary_files()
    assert missing(files, rig.data) == ["half", "unanswered"]

    (rig.directory / "stuck").unlink()
    origin.faults.clear()
    link.kill()
    link.start()
    pump.start()
    rig.finish()


def test_discard_deletes_only_the_local_copy_and_only_after_every_step(rig, origin):
    pump = rig.prepare(after=["Failing"], flow="discard = true")
    pump.settings.write_text(pump.settings.read_text().replace("base_url =", "# base_url ="))
    (rig.directory / "failing").touch()
    pump.start()
    pump.wait_for_log("main: connected")
    file = rig.post("failing/a", b"hello")
    pump.wait_for_log("the database is away")
    assert file.is_in(rig.data)
    (rig.directory / "failing").unlink()
    pump.eventually(lambda: rig.checker.problems() == ["missing on disk: failing/a"])
    assert file.is_in(origin.directory)


def test_a_second_pump_on_the_same_state_is_refused_and_disturbs_nothing(rig, origin, vhost):
    pump = rig.start()
    origin.faults["under-way"] = stall
    rig.post("under-way", bytes(1_500_000))
    temporary = pump.eventually(rig.temporary_files)
    second = run_pump("run", pump.settings)
    assert second.returncode != 0
    assert f"another pump is already running on the state directory {rig.directory}/state" in second.stderr
    assert "Traceback" not in second.stderr
    assert rig.temporary_files() == temporary
    assert len(rig.unfinished()) == vhost.consumers(QUEUE) == 1
    origin.faults.clear()
    rig.finish()
    assert origin.asked["under-way"] == 1


def test_a_hook_that_cannot_be_imported_stops_the_start_and_takes_no_message(rig, vhost):
    pump = rig.prepare(hooks='["broken:Hook"]')
    (rig.directory / "plugins").mkdir()
    (rig.directory / "plugins/broken.py").write_text('raise RuntimeError("no licence key")')
    vhost.bind(QUEUE)
    rig.post("a", b"hello")
    pump.start()
    assert pump.wait() != 0
    assert "no licence key" in pump.log and "broken" in pump.log
    assert vhost.depth(QUEUE) == 1


def test_dropping_an_item_after_a_kill_leaves_no_litter(rig, origin, vhost):
    pump = rig.start()
    origin.faults["unwanted"] = stall
    rig.announce([rig.write("unwanted", bytes(1_500_000))])
    pump.eventually(rig.temporary_files)
    pump.kill()
    eventually(lambda: not vhost.consumers(QUEUE))
    rig.command("retry", "drop", "--all")
    assert not rig.temporary_files()
