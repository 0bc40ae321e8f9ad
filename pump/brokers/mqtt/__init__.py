"""MQTT 3.1.1 and 5, always at QoS 1. paho speaks the protocol, over a stream that asyncio owns."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from pump.brokers.base import Publisher, Queue, Subscription
from pump.brokers.mqtt.publish import open_publish_channel
from pump.brokers.mqtt.subscription import subscribe
from pump.brokers.publisher import ReconnectingPublisher
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote


@dataclass(frozen=True, slots=True)
class MqttBroker:
    """An MQTT broker. An exchange is the first level of a topic here, as it is for Sarracenia."""

    url: Endpoint
    remote: Remote
    version: str

    def subscribe(self, queue: Queue) -> AbstractAsyncContextManager[Subscription]:
        return subscribe(self.url, self.remote, self.version, queue)

    def publisher(self, exchange: str | None) -> Publisher:
        return ReconnectingPublisher(
            partial(open_publish_channel, self.url, self.remote, self.version, exchange)
        )
