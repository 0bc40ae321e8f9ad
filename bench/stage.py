"""The servers, files and queue on which one subject after another runs a workload."""

import base64
import contextlib
import functools
import json
import random
import time
import uuid
from datetime import UTC, datetime

import amqp

from tests.servers.mosquitto import Mosquitto
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSSH
from tests.servers.postgresql import PostgreSQL
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.relay import Relay
from tests.support.feed import Feed, File, publish, v03

QUEUE = "q_bench"
MQTT_TOPIC = "cache/a/wis2/bench/data/core"


class Servers(contextlib.ExitStack):
    """The servers that are slow to start. Each starts when it is first wanted, and serves every workload."""

    @functools.cached_property
    def rabbitmq(self):
        return self.enter_context(RabbitMQ())

    @functools.cached_property
    def postgresql(self):
        return self.enter_context(PostgreSQL())


class Stage(contextlib.ExitStack):
    """One workload's origin and feed, the same for every subject."""

    def __init__(self, workload, servers):
        super().__init__()
        self.workload = workload
        self.servers = servers

    def reach(self, port):
        """The port at which subjects find a server: its own, or that of a relay with the round trip."""
        round_trip = self.workload.round_trip
        return self.enter_context(Relay(port, round_trip)).port if round_trip else port

    @functools.cached_property
    def nginx(self):
        return self.enter_context(Nginx()) if self.workload.origin == "https" else None

    @functools.cached_property
    def openssh(self):
        return self.enter_context(OpenSSH()) if self.workload.origin == "sftp" else None

    @functools.cached_property
    def feed(self):
        if self.openssh:
            return Feed(self.openssh.directory, self.openssh.url)
        return Feed(self.nginx.directory, f"https://127.0.0.1:{self.reach(self.nginx.tls_port)}/")

    @functools.cached_property
    def amqp_port(self):
        return self.reach(self.servers.rabbitmq.port)

    @functools.cached_property
    def files(self):
        """Everything that is announced, in order. Only what will be fetched is written."""
        return [self._file(number) for number in range(1, self.workload.messages + 1)]

    def _file(self, number):
        accepted = number % self.workload.accept_one_in == 0
        path = f"obs/{number % 10}/{number:07}.{'dat' if accepted else 'skip'}"
        if accepted and self.workload.download:
            return self.feed.write(path, random.Random(path).randbytes(self.workload.size))
        return File.of(path, path.encode())

    @property
    def accepted(self):
        return [file for file in self.files if file.rel_path.endswith(".dat")]

    def broker(self):
        """A broker with nothing in it, for one subject."""
        return {"amqp": _amqp, "mqtt": _mqtt}[self.workload.broker](self)


@contextlib.contextmanager
def _amqp(stage):
    with stage.servers.rabbitmq.vhost() as vhost:
        yield Amqp(vhost, stage.amqp_port, stage.feed.base_url)


@contextlib.contextmanager
def _mqtt(stage):
    with Mosquitto("log_type subscribe") as mosquitto:
        yield Mqtt(mosquitto, stage.reach(mosquitto.port), stage.feed.base_url)


class Amqp:
    """A durable queue of v03 announcements. Subjects connect to `url`; the benchmark goes direct."""

    def __init__(self, vhost, port, base_url):
        self.vhost = vhost
        self.port = port
        self.url = vhost.address(port=port)
        self.base_url = base_url
        vhost.bind(QUEUE, "xpublic", "v03.#")

    def subscribers(self):
        return self.vhost.consumers(QUEUE)

    def announce(self, files):
        publish(self.vhost, (v03(file, self.base_url) for file in files))

    def announce_at_once(self, file):
        """Return the time at which the announcement was sent, on a connection that was open by then."""
        topic, body, _, content_type = v03(file, self.base_url)
        message = amqp.Message(body, content_type=content_type, delivery_mode=2)
        with self.vhost.channel() as channel:
            sent = time.time()
            channel.basic_publish(message, "xpublic", topic)
        return sent


class Mqtt:
    """A topic of WMO notifications."""

    def __init__(self, mosquitto, port, base_url):
        self.mosquitto = mosquitto
        self.url = mosquitto.address(port=port)
        self.base_url = base_url

    def subscribers(self):
        return self.mosquitto.log.count(f" {MQTT_TOPIC}\n")

    def announce(self, files):
        self.mosquitto.publish((MQTT_TOPIC, self._notification(file)) for file in files)

    def _notification(self, file):
        published = datetime.fromtimestamp(file.published, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        integrity = {"method": "sha512", "value": base64.b64encode(file.sha512).decode()}
        times = {"pubtime": published, "datetime": published}
        return json.dumps(
            {
                "id": str(uuid.uuid4()),
                "type": "Feature",
                "conformsTo": ["http://wis.wmo.int/spec/wnm/1/conf/core"],
                "geometry": None,
                "properties": {"data_id": file.rel_path, "integrity": integrity, **times},
                "links": [{"rel": "canonical", "href": self.base_url + file.rel_path, "length": file.size}],
            }
        )
