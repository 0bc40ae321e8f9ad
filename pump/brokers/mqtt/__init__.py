"""MQTT 3.1.1 and 5, always at QoS 1. paho speaks the protocol, over a stream that asyncio owns."""

from contextlib import AbstractAsyncContextManager

from pump.brokers.base import Publisher, Queue, Subscription
from pump.brokers.mqtt.publish import open_publish_channel
from pump.brokers.mqtt.subscription import subscribe
from pump.brokers.publisher import ReconnectingPublisher
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections.logins import LoginLimiter, MemoryStore


class MqttBroker:
    """An MQTT broker. An exchange is the first level of a topic here, as it is for Sarracenia."""

    def __init__(self, url: Endpoint, remote: Remote, version: str) -> None:
        self.url = url
        self.remote = remote
        self.version = version
        self.login = LoginLimiter(url, remote, MemoryStore())

    def subscribe(self, queue: Queue) -> AbstractAsyncContextManager[Subscription]:
        return self.login.connecting(subscribe(self.url, self.remote, self.version, queue))

    def publisher(self, exchange: str | None) -> Publisher:
        return ReconnectingPublisher(
            lambda: self.login.connecting(open_publish_channel(self.url, self.remote, self.version, exchange))
        )
