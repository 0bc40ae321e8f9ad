"""Brokers: AMQP, MQTT and the in-process one, behind the interface in `base`."""

from pump import registry
from pump.brokers.base import Broker
from pump.brokers.memory import MemoryBroker
from pump.config.brokers import BrokerSettings, Publish, is_mqtt
from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes

__all__ = ["MemoryBroker", "open_broker", "split_topic"]


def open_broker(settings: BrokerSettings | Publish, remotes: Remotes) -> Broker:
    """Make the adapter for a source's or an output's URL. Nothing is connected yet."""
    adapter = registry.BROKERS.get(settings.url.scheme)
    adapter.require(f"{settings.url.scheme}://")
    return adapter.open(settings, remotes.find(settings.url))


def split_topic(url: Endpoint, text: str) -> tuple[str, ...]:
    """The levels of a topic or prefix from the settings.

    On MQTT, one without a slash is split at its dots, so that `v02.post` means the same on every broker.
    """
    separator = "/" if is_mqtt(url) and "/" in text else "."
    return tuple(level for level in text.split(separator) if level)
