"""A private Mosquitto, with a password login and sessions that survive a restart.

    with Mosquitto() as mosquitto:
        mosquitto.url                    # also tls_url, websocket_url, secure_websocket_url
        mosquitto.tls.ca
        mosquitto.publish([("a/b", b"hello")])
        mosquitto.restart()              # sessions are saved on `stop`, not on `kill`

`Mosquitto("allow_anonymous true")` adds to the configuration.
"""

import subprocess

from paho.mqtt import publish

from tests.servers.base import HOST, ROOT, Server, free_port, listening, program
from tests.servers.tls import Certificates


class Mosquitto(Server):
    """An MQTT 3.1.1 and 5 broker that drops nothing queued for an absent subscriber."""

    user = "pump"
    password = "mosquitto-secret"

    def __init__(self, directives=""):
        super().__init__()
        self.directives = directives
        self.tls = Certificates(self.home)
        self.tls_port = free_port()
        self.websocket_port = free_port()
        self.secure_websocket_port = free_port()
        self.url = self.address()
        self.tls_url = self.address("mqtts", self.tls_port)
        self.websocket_url = self.address("ws", self.websocket_port)
        self.secure_websocket_url = self.address("wss", self.secure_websocket_port)
        self._passwords = self.write("passwords", f"{self.user}:{self.password}\n")
        subprocess.run([program("mosquitto_passwd"), "-U", self._passwords], check=True, capture_output=True)

    def address(self, scheme="mqtt", port=None):
        return f"{scheme}://{self.user}:{self.password}@{HOST}:{port or self.port}"

    def command(self):
        secure = f"certfile {self.tls.certificate}\nkeyfile {self.tls.key}"
        websocket = "protocol websockets\nsocket_domain ipv4"
        configuration = f"""
{"user root" if ROOT else ""}
password_file {self._passwords}
persistence true
persistence_location {self.home}/
max_queued_messages 2000000
set_tcp_nodelay true
{self.directives}
listener {self.port} {HOST}
listener {self.tls_port} {HOST}
{secure}
listener {self.websocket_port} {HOST}
{websocket}
listener {self.secure_websocket_port} {HOST}
{websocket}
{secure}
"""
        return [program("mosquitto"), "-c", self.write("mosquitto.conf", configuration)]

    def ready(self):
        return listening(self.secure_websocket_port)

    def publish(self, messages):
        """Publish (topic, payload) pairs at QoS 1, and return once the broker has them."""
        login = {"username": self.user, "password": self.password}
        publish.multiple([(topic, payload, 1) for topic, payload in messages], HOST, self.port, auth=login)
