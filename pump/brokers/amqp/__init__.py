"""AMQP 0-9-1. aio-pika logs in, declares and keeps the heartbeat; messages take the short cut in `wire`."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from pump.brokers.amqp.publish import open_publish_channel
from pump.brokers.amqp.subscription import subscribe
from pump.brokers.base import Publisher, Queue, Subscription
from pump.brokers.login import exchange_of
from pump.brokers.publisher import ReconnectingPublisher
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections.logins import LoginLimiter, MemoryStore


class AmqpBroker:
    """An AMQP 0.9.1 broker, such as RabbitMQ.

    Each subscription and publisher has its own connection: an alarm stalls all of one that publishes.
    """

    def __init__(self, url: Endpoint, remote: Remote) -> None:
        self.url = url
        self.remote = remote
        self.login = LoginLimiter(url, remote, MemoryStore())

    def subscribe(self, queue: Queue) -> AbstractAsyncContextManager[Subscription]:
        stale = tuple(old._replace(exchange=self._exchange(old.exchange)) for old in queue.stale)
        queue = replace(queue, exchange=self._exchange(queue.exchange), stale=stale)
        return self.login.connecting(subscribe(self.url, self.remote, queue))

    def publisher(self, exchange: str | None) -> Publisher:
        return ReconnectingPublisher(
            lambda: self.login.connecting(
                open_publish_channel(self.url, self.remote, self._exchange(exchange))
            )
        )

    def _exchange(self, exchange: str | None) -> str:
        return exchange_of(self.url, self.remote, exchange) or ""
