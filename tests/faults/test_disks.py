"""Disks that fill up and are freed. Each is a small tmpfs, in a mount namespace that only pump enters."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.faults.origin import stall
from tests.faults.rig import CAUGHT_UP, QUEUE, STOPPED
from tests.support.feed import listing
from tests.support.process import Process

MEBIBYTE = 2**20


class Disk:
    """Mounted on `disk` in pump's directory. `wrapper` runs a command there; the test uses `path`."""

    def __init__(self, directory, stack):
        (directory / "disk").mkdir(parents=True)
        script = "mount -t tmpfs -o size=24m disk disk && echo mounted && exec sleep infinity"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        holder = stack.enter_context(Process(command, directory / "disk.log", None))
        holder.wait_for_log("mounted")
        self.path = Path(f"/proc/{holder.pid}/root{directory}/disk")
        self.wrapper = ["nsenter", "-t", holder.pid, "--user", "--mount", "--preserve-credentials", "--wd"]

    def run(self, *command):
        subprocess.run([*map(str, self.wrapper), *command], check=True)

    def fill(self):
        with open(self.path / "filler", "ab", buffering=0) as filler, pytest.raises(OSError) as full:
            while True:
                filler.write(bytes(MEBIBYTE))
        assert full.value.errno == errno.ENOSPC

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(rig, stack):
    return Disk(rig.directory, stack)


def start(rig, disk, *places, **options):
    seen_at = disk.path / "data" if "data" in places else None
    return rig.start(wrapper=disk.wrapper, seen_at=seen_at, **{p: f"disk/{p}" for p in places}, **options)


def test_a_full_data_disk_keeps_old_versions_and_the_backlog(rig, disk, vhost):
    pump = start(rig, disk, "data", flow="batch = 10")
    old = rig.offer([rig.write("small", b"old"), rig.write("large", os.urandom(MEBIBYTE))])
    rig.settle()
    disk.fill()
    new = [rig.write("small", b"new"), rig.write("large", os.urandom(MEBIBYTE))]
    files = rig.offer(new + rig.write_many(300))
    pump.wait_for_log("ERROR .*the disk is full")
    assert rig.unfinished()
    assert vhost.depth(QUEUE) >= 100
    assert all(file.is_in(rig.data) for file in old)
    disk.free()
    rig.arrived(new, timeout=CAUGHT_UP)
    rig.arrived(files)
    rig.finish()


def test_a_file_too_large_for_the_disk_holds_up_no_other(rig, disk):
    pump = start(rig, disk, "data", flow='give_up = "1s"')
    rig.announce([rig.write("huge", bytes(30 * MEBIBYTE))])
    pump.wait_for_log("huge.*No space left")
    pump.wait_for_log("dead .*huge")
    rig.offer(rig.write_many(20))
    [item] = rig.finish(dead=1)
    assert "No space left" in item["error"]


@pytest.mark.parametrize("places", [["state"], ["state", "data"]], ids=" and ".join)
def test_a_full_state_disk_pauses_intake_and_loses_nothing(rig, disk, origin, vhost, places):
    pump = start(rig, disk, *places)
    under_way = rig.write_many(3, 1_200_000, "under-way")
    origin.faults |= {file.rel_path: stall for file in under_way}
    rig.offer(under_way)
    pump.eventually(lambda: len(rig.temporary_files()) == 3)
    disk.fill()
    rig.offer(rig.write_many(300))
    origin.faults.clear()
    pump.wait_for_log("ERROR .*journal failed.*full")
    assert vhost.depth(QUEUE) >= 100
    disk.free()
    rig.finish()
    assert "journal recovered" in pump.log


def test_pump_stops_in_time_on_a_full_state_disk_and_has_lost_nothing(rig, disk):
    pump = start(rig, disk, "state", "data")
    rig.offer(rig.write_many(20, folder="before"))
    rig.settle()
    disk.fill()
    rig.offer(rig.write_many(40))
    pump.wait_for_log("journal failed")
    assert pump.stop(STOPPED) == 0

    disk.fill()  # with whatever the stop has freed
    complaints = pump.log.count("cannot use the journal")
    pump.start()
    pump.eventually(lambda: pump.log.count("cannot use the journal") > complaints)
    pump.close()
    disk.free()
    pump.start()
    rig.finish()


RELAY = '[[flow.send]]\nurl = "file://{}"'


@pytest.mark.parametrize("places", [["data"], ["state", "data"]], ids=" and ".join)
def test_a_full_disk_does_not_stop_the_sends_that_would_free_it(rig, disk, places):
    there = rig.directory / "there"
    there.write_text("not a directory, so every send fails")
    pump = rig.start(
        wrapper=disk.wrapper,
        seen_at=there,
        empty=[disk.path / "data"],
        flow="discard = true",
        rest=RELAY.format(there),
        **{place: f"disk/{place}" for place in places},
    )
    rig.offer(rig.write_many(300, 100_000))
    pump.wait_for_log("ERROR .*the disk is full")
    there.unlink()
    rig.finish()


class Mount:
    """`store` is mounted on `point`, in the namespace of a disk."""

    def __init__(self, disk, directory, point):
        self.disk, self.store, self.point = disk, directory / "store", directory / point
        self.store.mkdir()
        self.point.mkdir(parents=True)
        self.restore()

    def unmount(self):
        self.disk.run("umount", self.point)

    def restore(self):
        self.disk.run("mount", "--bind", self.store, self.point)

    def protect(self, option="ro"):
        self.disk.run("mount", "-o", f"remount,bind,{option}", self.point)


@pytest.mark.parametrize("place", ["data", "destination"])
@pytest.mark.parametrize("fault", ["unmounted", "unmounted over a restart", "read-only"])
def test_files_wait_for_a_directory_that_is_unmounted_or_read_only(rig, disk, place, fault):
    mount = Mount(disk, rig.directory, "a mount")
    sending = {"flow": "discard = true", "rest": RELAY.format(mount.point / "below")}
    settings = {"data": "a mount/below"} if place == "data" else sending
    pump = rig.start(wrapper=disk.wrapper, seen_at=mount.store / "below", empty=[mount.point], **settings)
    rig.offer(rig.write_many(5, folder="before"))
    rig.settle()
    if fault == "unmounted over a restart":
        pump.stop()
    mount.protect() if fault == "read-only" else mount.unmount()
    if not pump.running:
        pump.start()
    rig.offer([*rig.write_many(5), rig.write("large", os.urandom(MEBIBYTE))])
    cause = "read-only file system" if fault == "read-only" else "a mount is not mounted as it was"
    pump.wait_for_log(cause)
    pump.eventually(lambda: cause in rig.command("status", check=False))
    mount.protect("rw") if fault == "read-only" else mount.restore()
    rig.finish()


def test_a_mount_below_the_directory_is_missed_too_and_resume_accepts_its_end(rig, disk):
    mount = Mount(disk, rig.directory, "data/radar")
    pump = rig.prepare(wrapper=disk.wrapper)
    pump.start()
    pump.wait_for_log("main: connected")
    first = rig.write("radar/first", b"1")
    rig.announce([first])
    pump.eventually(lambda: rig.broker.republished())
    mount.unmount()
    second = rig.write("radar/second", b"2")
    rig.announce([second])
    pump.wait_for_log("data/radar is not mounted as it was")
    assert not listing(rig.data)
    assert "data/radar again" in rig.command("resume")
    rig.arrived([second])


def test_a_deleted_directory_is_made_again(rig, disk):
    start(rig, disk, "data")
    [file] = rig.offer(rig.write_many(1))
    rig.settle()
    shutil.rmtree(rig.data)
    rig.post(file.rel_path, b"another version")
    rig.finish()
