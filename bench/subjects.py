"""The programs that are measured, each set up for a workload as its users would set it up.

All of them run in `home` and download to `home / "data"`.
"""

import contextlib
import functools
import json
import os
import signal
from typing import NamedTuple

import psutil

from bench.journal import fill
from bench.stage import MQTT_TOPIC, QUEUE
from tests.servers.base import PROJECT, program
from tests.support.process import Process, PumpProcess
from tests.support.sr3 import Sr3


class Subject(NamedTuple):
    """A program's processes, and how many subscriptions the broker sees once they are all up."""

    processes: list[Process]
    subscriptions: int

    def family(self):
        return [member for process in self.processes for member in process.child.family()]

    def eventually(self, condition):
        return self.processes[0].eventually(condition, timeout=300)

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        for member in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def cpu_seconds(self):
        return sum(sum(member.cpu_times()[:2]) for member in self.family())

    def peak_bytes(self):
        """The sum of each process's largest resident size so far."""
        return sum(_peak_bytes(member.pid) for member in self.family())


def _peak_bytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return sum(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))


def pump(stage, broker, home, stack, *, instances=None):
    """Default settings; with `instances`, that many pumps on a PostgreSQL journal."""
    workload = stage.workload
    settings = ['state = "state"']
    if instances:
        database = stack.enter_context(stage.servers.postgresql.database())
        settings += [f'journal = "{database.url}"', f"instances = {instances}"]
    settings += stage.pump_remote
    settings += [
        "[[flow]]",
        'name = "bench"',
        'directory = "data"' if workload.download else "download = false",
    ]
    if workload.backlog:
        settings += [f"spool = {2 * (workload.backlog + workload.messages)}"]
    settings += ["[[flow.source]]", f'url = "{broker.url}"']
    if workload.broker == "mqtt":
        settings += [f'topics = ["{MQTT_TOPIC}"]']
    else:
        settings += ['exchange = "xpublic"', 'topics = ["v03.#"]', f'queue = "{QUEUE}"']
    settings += ["[[flow.mask]]", r"accept = '\.dat$'"]
    if not workload.download:
        settings += ["[[flow.publish]]", f'url = "{broker.url}"', 'exchange = "xs_pump"']
    process = PumpProcess(home, "\n".join(settings) + "\n")
    if workload.backlog:
        fill(process.settings, workload.backlog)
    return Subject([process], instances or 1)


def sr3(stage, broker, home, stack, *, tuned=False):
    """One instance on defaults, or several that have messages pushed to them and do not pause.

    By default sr3 polls its queue, and takes at most 25 messages in each tenth of a second.
    """
    ca = stage.nginx and stage.nginx.tls.ca
    user = Sr3(home, broker.vhost, ca=ca, openssh=stage.openssh, broker_port=broker.port)
    count = stage.workload.tuned_instances if tuned else 1
    lines = ["amqp_consumer True", f"instances {count}", "sleep 0.001"] if tuned else []
    lines += ["exchange xpublic", "topicPrefix v03", f"queueName {QUEUE}", "subtopic #"]
    if stage.workload.download:
        name = "subscribe/bench"
        lines += ["mirror True", f"directory {home / 'data'}"]
    else:
        name = "shovel/bench"
        lines += [f"post_broker {user.broker}", "post_exchange xs_pump"]
    lines += ["acceptUnmatched False", r"accept .*\.dat$"]
    instances = [user.instance(name, "\n".join(lines), number) for number in range(1, count + 1)]
    return Subject(instances, count if tuned else 0)


def pywis(stage, broker, home, stack):
    """WMO's pywis-pubsub, which `make bench` installs."""
    storage = {"type": "fs", "options": {"basedir": str(home / "data")}}
    configuration = home / "pywis.yml"  # JSON is YAML too
    configuration.write_text(
        json.dumps({"broker": broker.url, "subscribe_topics": [MQTT_TOPIC], "storage": storage})
    )
    command = [program("pywis-pubsub", PROJECT / ".venv/pywis/bin"), "subscribe", "--download"]
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "REQUESTS_CA_BUNDLE": str(stage.nginx.tls.ca)}
    return Subject([Process([*command, "--config", configuration], home / "pywis.log", env)], 1)


SUBJECTS = {
    "pump": pump,
    **{f"pump-pg{count}": functools.partial(pump, instances=count) for count in (1, 2, 4)},
    "sr3": sr3,
    "sr3-tuned": functools.partial(sr3, tuned=True),
    "pywis": pywis,
}
