"""A private RabbitMQ, with AMQP and AMQPS.

    with RabbitMQ() as rabbitmq, rabbitmq.vhost() as vhost:
        vhost.url                     # the administrator; also tls_url, with rabbitmq.tls.ca
        vhost.anonymous_url           # may only bind queues named q_anonymous* to xpublic
        vhost.address(port=relay.port)
        vhost.bind("q_test", "xpublic")
        vhost.depth("q_test")
        rabbitmq.kill(); rabbitmq.start()
        with rabbitmq.memory_alarm(): ...

To use another installation, set PUMP_TEST_RABBITMQ to the directories that hold its `rabbitmq-server` and
`erl`, written like PATH. `make test-rabbitmq4` does that.
"""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import uuid
from urllib.parse import quote

import amqp

from tests.servers.base import HOST, Server, free_port, listening, program
from tests.servers.tls import Certificates

USER = "admin"
PASSWORD = "rabbit-secret"

# What Datamart grants its public login.
ANONYMOUS = {"configure": "^q_anonymous.*", "write": "^q_anonymous.*", "read": "^q_anonymous.*|^xpublic$"}
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}

# Idle Erlang schedulers spin by default, which takes time from what is being tested.
ERLANG_FLAGS = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none +P 65536 +Q 16384"


def _installed(name):
    # Debian's /usr/sbin/rabbitmq-server is a wrapper that switches to the system's account and data.
    return program(name, os.environ.get("PUMP_TEST_RABBITMQ", "/usr/lib/rabbitmq/bin"))


class PortMapper(Server):
    """Erlang's name service. Left to itself, RabbitMQ would start one that stays for ever."""

    def command(self):
        return [_installed("epmd"), "-address", HOST, "-port", self.port]


class RabbitMQ(Server):
    """One node. Tests share it, and each takes a virtual host of its own."""

    user = USER
    password = PASSWORD

    def __init__(self):
        super().__init__()
        self.tls = Certificates(self.home)
        self.tls_port = free_port()
        self._api_port = free_port()
        self._cluster_port = free_port()
        self._mapper = PortMapper()
        self.write("plugins", "[rabbitmq_management].")
        self.write("rabbitmq.conf", self._configuration())

    def _configuration(self):
        return f"""
listeners.tcp.1 = {HOST}:{self.port}
listeners.ssl.1 = {HOST}:{self.tls_port}
ssl_options.certfile = {self.tls.certificate}
ssl_options.keyfile = {self.tls.key}
distribution.listener.interface = {HOST}
management.tcp.ip = {HOST}
management.tcp.port = {self._api_port}
management.disable_stats = true
management_agent.disable_metrics_collector = true
default_user = {USER}
default_pass = {PASSWORD}
"""

    def command(self):
        return [_installed("rabbitmq-server")]

    def options(self):
        environment = {
            "PATH": f"{os.path.dirname(_installed('erl'))}:{os.environ['PATH']}",
            "HOME": self.home,
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": self._mapper.port,
            "ERL_EPMD_ADDRESS": HOST,
            "RABBITMQ_NODENAME": f"pump{self.port}@localhost",
            "RABBITMQ_DIST_PORT": self._cluster_port,
            "RABBITMQ_CONF_ENV_FILE": self.home / "no-environment",
            "RABBITMQ_CONFIG_FILE": self.home / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.home / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.home / "plugins",
            "RABBITMQ_MNESIA_BASE": self.home / "data",
            "RABBITMQ_LOG_BASE": self.home,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": ERLANG_FLAGS,
            "RABBITMQ_CTL_ERL_ARGS": ERLANG_FLAGS,
        }
        return {"env": {name: str(value) for name, value in environment.items()}}

    def ready(self):
        return listening(self.port) and listening(self.tls_port) and listening(self._api_port)

    def start(self):
        self._mapper.start()
        super().start()

    def close(self):
        super().close()
        self._mapper.close()

    def api(self, method, path, body=None):
        """Call the management API, which answers in milliseconds."""
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection(HOST, self._api_port, timeout=60)) as connection:
            connection.request(method, f"/api/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {answer!r}")
        return json.loads(answer) if answer else None

    def control(self, *arguments):
        """Run `rabbitmqctl`, which takes a second or more."""
        command = [_installed("rabbitmqctl"), "--quiet", *arguments]
        return subprocess.check_output(command, text=True, cwd=self.home, **self.options())

    @contextlib.contextmanager
    def memory_alarm(self):
        """Block every connection that publishes."""
        self.control("set_vm_memory_high_watermark", "0")
        try:
            yield
        finally:
            self.control("set_vm_memory_high_watermark", "0.4")

    @contextlib.contextmanager
    def vhost(self):
        """A new virtual host, with the topic exchanges `xpublic` and `xs_pump`."""
        self.start()
        vhost = VirtualHost(self, f"v{uuid.uuid4().hex[:12]}")
        self.api("PUT", f"vhosts/{vhost.name}", {})
        self.api("PUT", "users/anonymous", {"password": "anonymous", "tags": ""})
        self.api("PUT", f"permissions/{vhost.name}/{USER}", EVERYTHING)
        self.api("PUT", f"permissions/{vhost.name}/anonymous", ANONYMOUS)
        vhost.declare_exchange("xpublic")
        vhost.declare_exchange("xs_pump")
        yield vhost
        if self.child is not None:
            self.api("DELETE", f"vhosts/{vhost.name}")


class VirtualHost:
    """Exchanges and queues that no other test sees. Every call connects afresh, so restarts do no harm."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = self.address()
        self.tls_url = self.address(scheme="amqps", port=server.tls_port)
        self.anonymous_url = self.address(user="anonymous", password="anonymous")

    def address(self, *, scheme="amqp", user=USER, password=PASSWORD, port=None):
        login = user if password is None else f"{user}:{password}"
        return f"{scheme}://{login}@{HOST}:{port or self.server.port}/{self.name}"

    @contextlib.contextmanager
    def channel(self, user=USER, password=PASSWORD):
        """A blocking py-amqp channel: a client that shares no code with pump's."""
        with amqp.Connection(f"{HOST}:{self.server.port}", user, password, virtual_host=self.name) as link:
            yield link.channel()

    def declare_exchange(self, exchange):
        with self.channel() as channel:
            channel.exchange_declare(exchange, "topic", durable=True, auto_delete=False)

    def bind(self, queue, exchange="xpublic", topic="#", arguments=None):
        """Declare a durable queue and bind it."""
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
            channel.queue_bind(queue, exchange, topic)

    def delete_queue(self, queue):
        with self.channel() as channel:
            channel.queue_delete(queue)

    def queues(self):
        return sorted(queue["name"] for queue in self.server.api("GET", f"queues/{self.name}"))

    def bindings(self, queue):
        """The queue's (exchange, topic) pairs; none if there is no such queue."""
        found = self.server.api("GET", f"queues/{self.name}/{quote(queue, safe='')}/bindings")
        return {(binding["source"], binding["routing_key"]) for binding in found if binding["source"]}

    def depth(self, queue):
        """How many messages are ready. Those delivered and not yet acked do not count."""
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).message_count

    def consumers(self, queue):
        """How many consumers the queue has; 0 if there is no such queue."""
        try:
            with self.channel() as channel:
                return channel.queue_declare(queue, passive=True).consumer_count
        except amqp.NotFound:
            return 0
