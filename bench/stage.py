"""The servers, files and queue on which one subject after another runs a workload."""

import base64
import contextlib
import functools
import json
import random
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import amqp

from bench.outcomes import InBucket, InDirectory
from tests.servers.base import HOST, PROJECT
from tests.servers.mosquitto import Mosquitto
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSSH
from tests.servers.postgresql import PostgreSQL
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.relay import Relay
from tests.servers.s3 import S3
from tests.servers.vsftpd import Vsftpd
from tests.support.feed import Feed, File, publish, v03

# Subjects write here and not in /tmp, which is often in memory, where a sync costs nothing.
SCRATCH = PROJECT / "build/bench"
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

    @functools.cached_property
    def s3(self):
        return self.enter_context(S3())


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
        limit = self.workload.speed_limit
        directives = f"limit_rate {limit};" if limit else ""
        return self.enter_context(Nginx(directives)) if self.workload.origin == "https" else None

    @functools.cached_property
    def openssh(self):
        is_used = "sftp" in (self.workload.origin, self.workload.destination)
        return self.enter_context(OpenSSH()) if is_used else None

    @functools.cached_property
    def ssh_port(self):
        port = self.reach(self.openssh.port)
        self.openssh.trust_on(port)
        return port

    @property
    def ssh_url(self):
        return f"sftp://{self.openssh.user}@{HOST}:{self.ssh_port}"

    @functools.cached_property
    def vsftpd(self):
        return self.enter_context(Vsftpd("log_ftp_protocol=NO"))

    @functools.cached_property
    def bucket(self):
        """A new SeaweedFS holds up its first parallel writes for 15 s, which no subject should wait for."""
        bucket = self.servers.s3.bucket()
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda number: bucket.store.put(f"warm-up/{number}", bytes(9300)), range(300)))
        return bucket

    def _directory(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH)))

    def target(self):
        """An empty place for one subject to send to, if the workload sends."""
        match self.workload.destination:
            case "sftp":
                return InDirectory(self._directory(), self.ssh_url)
            case "s3":
                return InBucket(self.bucket, uuid.uuid4().hex)
        return None

    @property
    def pump_remote(self):
        """The lines of settings that let pump use the workload's server."""
        match self.workload.destination or self.workload.origin:
            case "https":
                keys = {"url": self.feed.base_url, "ca": self.nginx.tls.ca}
            case "sftp":
                keys = {"url": self.ssh_url, "key": self.openssh.key, "known_hosts": self.openssh.known_hosts}
            case "ftp":
                keys = {"url": self.vsftpd.login_url, "password": self.vsftpd.password}
            case "s3":
                s3 = self.servers.s3
                keys = {"url": self.bucket.url, "endpoint": s3.endpoint}
                keys |= {"access_key": s3.access_key, "secret_key": s3.secret_key}
            case "tree":
                return []
        return ["[[remote]]", *(f'{key} = "{value}"' for key, value in keys.items())]

    @functools.cached_property
    def feed(self):
        match self.workload.origin:
            case "sftp":
                return Feed(self.openssh.directory, f"{self.ssh_url}{self.openssh.directory}/")
            case "ftp":
                return Feed(self.vsftpd.directory, self.vsftpd.url)
            case "s3":
                return BucketFeed(self.bucket)
            case "tree":
                return Feed(self._directory(), "")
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
            return self.feed.write(path, _noise(path, self.workload.size))
        return File.of(path, path.encode())

    @property
    def accepted(self):
        return [file for file in self.files if file.rel_path.endswith(".dat")]

    def broker(self):
        """A broker with nothing in it, for one subject."""
        return {"amqp": _amqp, "mqtt": _mqtt}[self.workload.broker](self)


def _noise(seed, size):
    generator, step = random.Random(seed), 2**20
    return b"".join(generator.randbytes(min(step, size - start)) for start in range(0, size, step))


class BucketFeed(Feed):
    """A feed whose files are objects in a bucket."""

    def __init__(self, bucket):
        super().__init__(None, bucket.url)
        self._store = bucket.store

    def write(self, rel_path, content):
        self._store.put(rel_path, content)
        return File.of(rel_path, content)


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
