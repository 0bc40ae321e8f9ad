"""An instance ends with its supervisor, however that ends."""

import select
import socket
import subprocess
import sys

from pump.service import heartbeat
from tests.support.waiting import TIMEOUT


def test_an_instance_stops_when_its_supervisor_ends_with_the_log_unread(host):
    pump = host("group", 'instances = 2\ntask = { name = "idle", command = ["true"] }')
    ours, theirs = socket.socketpair()
    with ours, theirs, heartbeat.pipe() as (_, beats):
        command = [sys.executable, "-m", "pump", "run", pump.settings, "--instance=1", f"--heartbeat={beats}"]
        with subprocess.Popen(command, stdin=theirs, stderr=theirs, pass_fds=[beats]) as instance:
            try:
                assert select.select([ours], [], [], TIMEOUT)[0]
                assert b"starting afresh" in ours.recv(1000, socket.MSG_PEEK)
                ours.close()
                assert instance.wait(TIMEOUT) == 0
            finally:
                instance.kill()
