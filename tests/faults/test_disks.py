"""Disks that fill up and are freed. Each is a small tmpfs, in a mount namespace that only pump enters."""

import errno
import os
from pathlib import Path

import pytest

from tests.faults.origin import stall
from tests.faults.rig import CAUGHT_UP, QUEUE, STOPPED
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
