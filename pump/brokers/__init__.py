"""Brokers: AMQP, MQTT and the in-process one, behind the interface in `base`."""

from importlib.util import find_spec

from pump.brokers.base import Broker
from pump.brokers.memory import MemoryBroker
from pump.config.brokers import is_mqtt
from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes
from pump.errors import missing_extra

__all__ = ["MemoryBroker", "open_broker", "split_topic"]


def open_broker(url: Endpoint, remotes: Remotes, *, mqtt_version: str = "5") -> Broker:
    """The adapter for a URL. Nothing is connected yet."""
    if url.scheme == "memory":
        return MemoryBroker.named(url.host)
    if not is_mqtt(url):
        from pump.brokers.amqp import AmqpBroker

        return AmqpBroker(url, remotes.find(url))
    if find_spec("paho") is None or find_spec("wsproto") is None:
        raise missing_extra("mqtt", str(url))
    from pump.brokers.mqtt import MqttBroker

    return MqttBroker(url, remotes.find(url), mqtt_version)


def split_topic(url: Endpoint, text: str) -> tuple[str, ...]:
    """The levels of a topic or prefix from the settings.

    On MQTT, one without a slash is split at its dots, so that `v02.post` means the same on every broker.
    """
    separator = "/" if is_mqtt(url) and "/" in text else "."
    return tuple(level for level in text.split(separator) if level)
