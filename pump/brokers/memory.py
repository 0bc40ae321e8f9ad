"""`memory://name`: a broker inside the process, for applications, the demo and tests."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from pump.announcement import Message
from pump.brokers.base import Binding, Queue
from pump.brokers.topics import from_routing_key, matches, to_routing_key
from pump.errors import TransientError

HISTORY = 10_000


@dataclass
class _Stored:
    """A queue's bindings, and the messages that nobody has taken."""

    bindings: set[Binding]
    ready: deque[Message] = field(default_factory=deque)

    def offer(self, exchange: str | None, message: Message) -> None:
        words = from_routing_key(to_routing_key(message.topic))
        if any(b.exchange == exchange and matches(tuple(b.topic.split(".")), words) for b in self.bindings):
            self.ready.append(message)


class MemoryBroker:
    """A broker inside this process, for tests and for joining flows.

    Routes as an AMQP topic exchange does, and keeps nothing beyond the life of the process.

    It remembers its last 10,000 messages, and a new queue starts with those that match it, so messages
    may be posted before pump runs. Any thread may post.
    """

    _named: ClassVar[dict[str, "MemoryBroker"]] = {}

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._queues: dict[str, _Stored] = {}
        self._history: deque[tuple[str | None, Message]] = deque(maxlen=HISTORY)
        self._sleepers: set[Callable[[], object]] = set()

    @classmethod
    def named(cls, name: str = "") -> "MemoryBroker":
        """The broker at `memory://name`."""
        return cls._named.setdefault(name.lower(), cls())

    def post(
        self, body: Message | Mapping[str, Any] | str | bytes, topic: str = "v03", exchange: str | None = None
    ) -> None:
        """Post a message. A mapping is sent as JSON; a Message keeps its own topic."""
        if isinstance(body, Mapping):
            body = json.dumps(dict(body))
        if not isinstance(body, Message):
            body = Message(body.encode() if isinstance(body, str) else body, tuple(topic.split(".")))
        with self._lock:
            if not self._queues and len(self._history) == HISTORY:
                raise TransientError(f"only {HISTORY:,} messages can wait for a first subscriber: start pump")
            self.route(exchange, body)

    @property
    def messages(self) -> list[Message]:
        """What was posted or republished here, oldest first."""
        with self._lock:
            return [message for _, message in self._history]

    async def wait_for(self, count: int) -> list[Message]:
        """Return `messages` once there are this many."""
        if count > HISTORY:
            raise ValueError(f"only the last {HISTORY:,} messages are remembered")
        async with self.when(lambda: len(self._history) >= count):
            return self.messages

    def clear(self) -> None:
        """Forget every message, as between two tests."""
        with self._lock:
            self._history.clear()
            for stored in self._queues.values():
                stored.ready.clear()

    @asynccontextmanager
    async def subscribe(self, queue: Queue) -> AsyncIterator["_MemorySubscription"]:
        with self._changing():
            created = queue.name not in self._queues
            stored = self._queues.setdefault(queue.name, _Stored(set()))
            stored.bindings = (stored.bindings - set(queue.stale)) | set(queue.bindings)
            if created and not queue.temporary:
                for exchange, message in self._history:
                    stored.offer(exchange, message)
        subscription = _MemorySubscription(self, stored.ready, created)
        try:
            yield subscription
        finally:
            with self._changing():
                stored.ready.extendleft(reversed(subscription.taken))
                if queue.temporary:
                    del self._queues[queue.name]

    def publisher(self, exchange: str | None) -> "_MemoryPublisher":
        return _MemoryPublisher(self, exchange)

    def route(self, exchange: str | None, message: Message) -> None:
        with self._changing():
            self._history.append((exchange, message))
            for stored in self._queues.values():
                stored.offer(exchange, message)

    @asynccontextmanager
    async def when(self, condition: Callable[[], object]) -> AsyncIterator[None]:
        """Wait for a condition, then hold the lock."""
        changed = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        try:
            while True:
                with self._lock:
                    if condition():
                        yield
                        return
                    changed.clear()
                    self._sleepers.add(wake)
                await changed.wait()
        finally:
            with self._lock:
                self._sleepers.discard(wake)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            yield
            while self._sleepers:
                self._sleepers.pop()()


@dataclass
class _MemorySubscription:
    """A queue of the in-process broker, being consumed."""

    broker: MemoryBroker
    ready: deque[Message]
    created: bool
    taken: list[Message] = field(default_factory=list)
    found = 0
    clash = None
    public = False

    async def take(self, limit: int) -> list[Message]:
        await asyncio.sleep(0)  # a long backlog must not keep the event loop to itself
        async with self.broker.when(lambda: self.ready):
            messages = [self.ready.popleft() for _ in range(min(limit, len(self.ready)))]
        self.taken += messages
        return messages

    async def keep_alive(self) -> bool:
        return False  # it has no link to lose, and no prefetch

    take_overdue = take

    async def ack(self) -> None:
        self.taken.clear()

    async def backlog(self) -> int:
        return len(self.ready)


@dataclass
class _MemoryPublisher:
    """A publisher on the in-process broker."""

    broker: MemoryBroker
    exchange: str | None

    async def connect(self) -> None:
        """There is nothing to connect to."""

    async def publish(self, message: Message) -> None:
        self.broker.route(self.exchange, message)

    async def close(self) -> None:
        """There is nothing to close."""
