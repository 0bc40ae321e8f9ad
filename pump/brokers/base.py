"""What pump needs of a broker. Adapters raise the errors of `pump.errors`, never their library's."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from pump.announcement import Message
from pump.connections.logins import LoginLimiter


class Binding(NamedTuple):
    """One topic that a queue is subscribed to."""

    exchange: str | None
    topic: str
    share: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Queue:
    """A durable subscription: an AMQP queue or an MQTT session."""

    name: str
    exchange: str | None
    topics: tuple[str, ...]
    stale: tuple[Binding, ...] = ()  # of earlier settings, to remove
    prefetch: int = 100
    expire: float = 7 * 86_400
    type: str | None = None
    share: str | None = None
    temporary: bool = False  # ends with the connection

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return tuple(Binding(self.exchange, topic, self.share) for topic in self.topics)


class Subscription(Protocol):
    """A queue being consumed over one connection. It never reconnects: its owner subscribes again."""

    @property
    def created(self) -> bool:
        """Whether the queue did not exist before."""

    @property
    def found(self) -> int:
        """How many messages were waiting when it subscribed; 0 if the broker does not tell."""

    @property
    def clash(self) -> str | None:
        """How a queue that was taken over differs from the one asked for, if that matters."""

    @property
    def public(self) -> bool:
        """Whether the broker has a public address."""

    async def take(self, limit: int) -> list[Message]:
        """Wait for one message, then return what is ready. Raise UnavailableError if the link is lost."""

    async def keep_alive(self) -> bool:
        """Called often while nothing is taken. Return whether the link is lost, or an ack is overdue."""

    async def take_overdue(self, limit: int) -> list[Message]:
        """Like `take`, but have the broker send as little as possible in their place until the next one."""

    async def ack(self) -> None:
        """Acknowledge all that was taken. What is never acked, or too late, goes back to the queue."""

    async def backlog(self) -> int | None:
        """How many messages wait on the broker, if it tells."""


class Publisher(Protocol):
    """Publishes on one exchange, many messages at once. It connects, and reconnects, when it is used."""

    async def connect(self) -> None:
        """Connect now, unless connected. Raise UnavailableError, also while the broker blocks publishers."""

    async def publish(self, message: Message) -> None:
        """Return once the broker has confirmed the message. Raise TransientError or PermanentError."""

    async def close(self) -> None: ...


class Broker(Protocol):
    """A broker and the login for it."""

    def subscribe(self, queue: Queue) -> AbstractAsyncContextManager[Subscription]:
        """Connect, and create or take over the queue. Raise UnavailableError."""

    def publisher(self, exchange: str | None) -> Publisher: ...


@runtime_checkable
class LogsIn(Protocol):
    """A broker that makes each connection by way of its `login`, and raises LoginError if that is refused."""

    login: LoginLimiter
