"""Brokers: AMQP, MQTT and the in-process one, behind the interface in `base`."""

from pump import registry
from pump.brokers.base import Broker, LogsIn
from pump.brokers.memory import MemoryBroker
from pump.config.brokers import BrokerSettings, Publish, is_mqtt
from pump.config.endpoint import Endpoint
from pump.config.remote import Remotes
from pump.connections.logins import LoginLimiter, RefusalStore

__all__ = ["MemoryBroker", "open_broker", "split_topic"]


def open_broker(
    settings: BrokerSettings | Publish, remotes: Remotes, logins: RefusalStore | None = None
) -> Broker:
    """Make the adapter for a source's or an output's URL. Nothing is connected yet.

    `logins` keeps the refused ones. Without it, they are counted for this adapter alone.
    """
    adapter = registry.BROKERS.get(settings.url.scheme)
    adapter.require(f"{settings.url.scheme}://")
    remote = remotes.find(settings.url)
    broker = adapter.open(settings, remote)
    if logins and isinstance(broker, LogsIn):
        broker.login = LoginLimiter(settings.url, remote, logins)
    return broker


def split_topic(url: Endpoint, text: str) -> tuple[str, ...]:
    """The levels of a topic or prefix from the settings.

    On MQTT, one without a slash is split at its dots, so that `v02.post` means the same on every broker.
    """
    separator = "/" if is_mqtt(url) and "/" in text else "."
    return tuple(level for level in text.split(separator) if level)
