"""docker-compose.yml without a container engine: its settings and commands run as local processes."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.servers.base import HOST, PROJECT, free_port, program
from tests.support.feed import listing
from tests.support.process import Process

DOCKERFILE = (PROJECT / "Dockerfile").read_text()


def instruction(name):
    """What the Dockerfile's last instruction of this name says."""
    return re.findall(rf"^{name} (.*)$", DOCKERFILE, re.MULTILINE)[-1]


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "--profile", "cluster", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=PROJECT))["services"]


class Container(Process):
    """A service of pump's image: a folder stands for its working directory, local servers for its hosts."""

    def __init__(self, service, home, volumes, addresses):
        self.service = service
        self.monitor = f"{HOST}:{free_port()}"
        home.mkdir()
        for mount in service["volumes"]:
            target = home / Path(mount["target"]).relative_to(instruction("WORKDIR"))
            if mount["type"] == "bind":
                shutil.copy(mount["source"], target)
            else:
                volumes[mount["source"]].mkdir(exist_ok=True)
                target.symlink_to(volumes[mount["source"]])
        env = {name: addresses[name] for name in service["environment"]}
        env |= {"MONITOR": self.monitor, "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
        default = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
        super().__init__(service.get("entrypoint") or default, home / "container.log", env)

    def healthy(self):
        _, *words = self.service["healthcheck"]["test"]
        command = [word.replace("127.0.0.1:8642", self.monitor) for word in words]
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0


@pytest.fixture
def volumes(nginx, tmp_path):
    return {"origin": nginx.directory} | {name: tmp_path / name for name in ("state", "data", "cluster-data")}


@pytest.fixture
def up(services, volumes, vhost, nginx, stack, tmp_path):
    """`up("pump")` starts a container."""

    def up(name, number=1, **more):
        addresses = {"BROKER": vhost.url, "ORIGIN": nginx.url, **more}
        return stack.enter_context(
            Container(services[name], tmp_path / f"{name}-{number}", volumes, addresses)
        )

    return up


def mirrored(origin, data):
    """How many of the origin's files are in `data` with the same bytes."""
    both = listing(origin) & listing(data)
    return sum((origin / path).read_bytes() == (data / path).read_bytes() for path in both)


def test_pump_is_not_root_and_keeps_its_state_and_data_on_named_volumes(services):
    assert int(instruction("USER").split(":")[0]) > 0
    named = {mount["target"] for mount in services["pump"]["volumes"] if mount["type"] == "volume"}
    assert named == set(json.loads(instruction("VOLUME"))) == {"/pump/state", "/pump/data"}


def test_nothing_is_published_beyond_the_hosts_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_every_address_names_a_service(services):
    addresses = services["cluster"]["environment"].values()
    hosts = {re.match(r"\w+://(?:.*@)?([^/]+)", address)[1] for address in addresses}
    assert hosts == {"rabbitmq", "origin", "postgresql"} <= set(services)


def test_the_pump_mirrors_the_feeder_and_stops_on_sigterm(up, volumes):
    pump = up("pump")
    pump.eventually(pump.healthy)
    feeder = up("feeder")
    feeder.eventually(lambda: mirrored(volumes["origin"], volumes["data"]) >= 2)
    assert listing(volumes["state"])
    assert (feeder.stop(), pump.stop()) == (0, 0)
    assert not pump.healthy()


def test_the_cluster_shares_one_queue_and_mirrors_the_feeder(services, up, volumes, vhost, database):
    replicas = services["cluster"]["deploy"]["replicas"]
    pumps = [up("cluster", number, JOURNAL=database.url) for number in range(replicas)]
    for pump in pumps:
        pump.eventually(pump.healthy)
    pumps[0].eventually(lambda: vhost.consumers("q_pump.cluster") == replicas)
    feeder = up("feeder")
    feeder.eventually(lambda: mirrored(volumes["origin"], volumes["cluster-data"]) >= replicas)
    assert [pump.stop() for pump in pumps] == [0] * replicas
