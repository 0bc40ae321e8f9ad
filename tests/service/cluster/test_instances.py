"""`instances = N`."""

import json
import re
import signal
import time
import urllib.error
import urllib.request

import psutil
import pytest

from pump import Pump, Settings, SettingsError
from pump.service.console import tokens
from tests.faults.origin import status as answer
from tests.faults.rig import QUEUE, STOPPED
from tests.servers.base import HOST, free_port
from tests.service.cluster.conftest import lines, status
from tests.support.process import run_pump
from tests.support.waiting import eventually
from tests.workflow.support import is_alive


def instances(pump):
    """The latest process of each."""
    return {int(number): int(pid) for number, pid in re.findall(r"instance (\d+) is process (\d+)", pump.log)}


def edit(pump, old, new):
    pump.settings.write_text(pump.settings.read_text().replace(old, new))


class Monitor:
    def __init__(self):
        self.address = f"{HOST}:{free_port()}"

    def get(self, path, body=None, headers=()):
        request = urllib.request.Request(f"http://{self.address}{path}", body, dict(headers))
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def healthy(self):
        return self.get("/healthz")[0] == 200

    def delivered(self):
        return float(
            re.search(r'pump_items_total{flow="main",outcome="delivered"} (.*)', self.get("/metrics")[1])[1]
        )


def test_a_group_is_run_watched_and_steered_as_one(rig, database, vhost):
    monitor = Monitor()
    top = f"""
        journal = "{database.url}"
        instances = 2
        monitor = "{monitor.address}"
        log_file = "group.log"
        task = {{ name = "greet", command = ["sh", "-c", "echo $PPID >> greeted"] }}
    """
    pump = rig.start(top=top)
    pump.eventually(monitor.healthy)
    assert {each["pid"] for each in status(pump)["pumps"]} <= set(instances(pump).values())
    rig.offer(rig.write_many(60))
    rig.settle()
    pump.eventually(lambda: monitor.delivered() == status(pump)["flows"]["main"]["delivered"] == 60)
    page = json.loads(monitor.get("/api/status")[1])
    assert len(page["status"]["pumps"]) == 2
    pump.eventually(
        lambda: any(point[2] for point in json.loads(monitor.get("/api/flow?name=main")[1])["points"])
    )
    assert "2 pumps" in monitor.get("/")[1]
    assert all(monitor.get(page)[0] == 200 for page in ("/queue?name=a", "/files?text=007", "/runs", "/jobs"))
    assert "0000007.dat" in monitor.get("/api/why?text=0000007")[1]
    assert "delivered" in pump.command("why", "0000007").stdout
    assert pump.command("task run", "greet").returncode == 0
    assert [int(pid) in instances(pump).values() for pid in lines(rig.directory / "greeted")] == [True]

    assert pump.command("pause").stdout == "Paused flow main.\n"
    first = instances(pump)
    psutil.Process(first[1]).kill()
    pump.wait_for_log("instance 1 was ended by signal 9, and starts again")
    code, health = monitor.get("/healthz")
    assert (code, json.loads(health)["absent"]) == (503, [1])
    edit(pump, "instances = 2", "instances = 3")
    edit(pump, 'name = "main"', 'name = "main"\nbatch = 7')
    pump.signal(signal.SIGHUP)
    pump.eventually(lambda: pump.log.count("an operator has paused") == 4)  # the new processes too
    pump.wait_for_log("flows started or stopped: main")
    pump.eventually(monitor.healthy)
    assert instances(pump)[2] == first[2]
    assert monitor.delivered() == 60

    late = rig.offer(rig.write_many(30, folder="late"))
    assert "paused" in pump.command("drain").stderr
    assert not any(file.is_in(rig.data) for file in late)
    edit(pump, "instances = 3", "instances = 2")
    pump.signal(signal.SIGHUP)
    pump.eventually(lambda: not is_alive(instances(pump)[3]))
    token = tokens.issue(Settings.load(pump.settings).state, tokens.ConsoleLogin("ada", time.time() + 600))
    assert "Resumed flow main." in monitor.get("/api/actions/resume", b"{}", {tokens.HEADER: token})[1]
    assert re.search(r"ada +console +set paused", pump.command("audit").stdout)
    assert pump.command("drain").stdout == "pump has stopped, with nothing unfinished.\n"
    assert pump.wait() == 0
    rig.checker.check()
    assert vhost.depth(QUEUE) == 0
    assert lines(rig.directory / "group.log") == pump.log.splitlines()
    assert pump.log.count("main: delivered") == 90
    assert "Traceback" not in pump.log


def test_the_retries_of_four_instances_are_finished_by_one(rig, database, vhost, origin):
    pump = rig.start(top=f'journal = "{database.url}"\ninstances = 4')
    pump.eventually(lambda: vhost.consumers(QUEUE) == 4)
    files = rig.write_many(80)
    origin.faults |= {file.rel_path: answer(404) for file in files}
    rig.offer(files)
    pump.eventually(lambda: [item["attempts"] > 0 for item in rig.unfinished()] == [True] * 80)
    psutil.Process(instances(pump)[4]).suspend()  # it cannot hold up the stop
    assert pump.stop(STOPPED) == 0
    eventually(lambda: not any(map(is_alive, instances(pump).values())))
    origin.faults.clear()
    edit(pump, "instances = 4", "instances = 1")
    pump.start()
    rig.finish()


def test_no_instance_outlives_a_killed_supervisor(host):
    pump = host("group", 'instances = 2\ntask = { name = "idle", command = ["true"] }')
    pump.start()
    pump.wait_for_log("instance 2 is process")
    pump.eventually(lambda: status(pump)["healthy"])
    assert "another pump is already running" in pump.command("run").stderr
    pump.kill()
    eventually(lambda: not any(map(is_alive, instances(pump).values())), STOPPED)
    assert not status(pump)["running"]


def test_an_application_is_told_that_instances_are_for_pump_run(tmp_path):
    with pytest.raises(SettingsError, match="instances = 2 is for `pump run`"):
        Pump(Settings(state=tmp_path, journal="postgresql://localhost/pump", instances=2))


def test_a_busy_group_counts_each_set_once_and_exits_when_drained(rig, database, vhost):
    top = f"""
        journal = "{database.url}"
        instances = 3
        [[set]]
        name = "folder"
        match = 'obs/(?P<folder>.)/00(?P<n>....)'
        key = ["folder"]
        members = {{ n = "0000..0059" }}
        [[task]]
        name = "note"
        command = ["sh", "-c", "echo $0 >> notes", "{{folder}}"]
        after = ["folder:complete"]
    """
    vhost.declare_exchange("xpublic")
    vhost.bind(QUEUE)
    pump = rig.prepare(top=top)
    rig.announce(rig.offer(rig.write_many(600)))
    assert run_pump("run", pump.settings, "--drain", cwd=rig.directory).returncode == 0
    rig.checker.check()
    assert sorted(lines(rig.directory / "notes")) == list("0123456789")
    assert "deadlock" not in database.server.log


def test_max_messages_counts_for_each_instance_and_the_rest_stays_on_the_broker(rig, database, vhost):
    vhost.declare_exchange("xpublic")
    vhost.bind(QUEUE)
    pump = rig.prepare(top=f'journal = "{database.url}"\ninstances = 2', flow="max_messages = 5\nbatch = 1")
    files = rig.offer(rig.write_many(30))
    assert run_pump("run", pump.settings, cwd=rig.directory).returncode == 0
    assert sum(file.is_in(rig.data) for file in files) == 10
    eventually(lambda: vhost.depth(QUEUE) == 20)
