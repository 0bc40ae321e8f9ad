"""A disk that the data has filled does not keep the journal on it from recording the work that frees it."""

import subprocess

import pytest

from tests.faults.test_disks import Disk
from tests.support.process import PUMP, PumpProcess

CLEANUP = """
state = "disk/state"

[[task]]
name = "free"
command = ["rm", "disk/filler"]
"""

RELAY = """
state = "disk/state"

[[flow]]
name = "relay"
directory = "disk/data"
discard = true
source = {{ url = "{broker}", exchange = "xpublic", queue = "q_pump" }}
send = {{ url = "ftp://{user}:{password}@127.0.0.1:{port}{path}/" }}
"""


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_job_that_frees_the_disk_runs(tmp_path, stack, restart):
    disk = Disk(tmp_path, stack)
    pump = stack.enter_context(PumpProcess(tmp_path, CLEANUP, wrapper=disk.wrapper))
    pump.wait_for_log("starting afresh")
    if restart:
        assert pump.stop() == 0
    disk.fill()
    if restart:
        pump.start()
    pump.eventually((disk.path / "state/control.sock").exists)
    command = [*disk.wrapper, *PUMP, "task", "run", pump.settings, "free"]
    subprocess.run(list(map(str, command)), env=pump.env, check=True, timeout=60)
    pump.eventually(lambda: not (disk.path / "filler").exists())


def test_a_relay_sends_and_discards_on_a_full_disk(rig, stack, vsftpd, relay):
    disk = Disk(rig.directory, stack)
    link = relay(vsftpd.port)
    link.stop()
    settings = RELAY.format(
        broker=rig.broker.url,
        user=vsftpd.user,
        password=vsftpd.password,
        path=vsftpd.directory,
        port=link.port,
    )
    pump = stack.enter_context(PumpProcess(rig.directory, settings, wrapper=disk.wrapper))
    pump.wait_for_log("relay: connected")
    files = rig.write_many(60, 100)
    rig.announce(files)
    pump.eventually(lambda: all(file.is_in(disk.path / "data") for file in files))
    disk.fill()
    link.start()

    def all_are_sent():
        disk.fill()  # whatever comes free is taken at once
        return pump.log.count("relay: delivered") == len(files)

    pump.eventually(all_are_sent)
    assert all(file.is_in(vsftpd.directory) for file in files)
    assert not any(file.is_in(disk.path / "data") for file in files)
