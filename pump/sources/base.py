"""What a flow needs of a source."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from pump.announcement import Announcement, Message
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.events import Events
from pump.routing.origins import Trust
from pump.transfer import Clients


class Feed(Protocol):
    """One connection's worth of a source. When it is lost, the flow opens another."""

    @property
    def trust(self) -> Trust: ...

    async def take(self, limit: int) -> Sequence[Message | Announcement]:
        """Wait for one arrival, then return what is ready. Raise TransientError if the feed is lost."""

    async def ack(self) -> None:
        """The journal has all that was taken. What is never acked comes again on the next feed."""

    async def backlog(self) -> int | None:
        """How many arrivals are still to be taken, if that can be known."""


@runtime_checkable
class Prefetching(Protocol):
    """A feed that holds a connection and unacked messages, and so needs care while the flow has no room."""

    async def keep_alive(self) -> bool:
        """Called often while nothing is taken. Return whether the feed is lost, or an ack is overdue."""

    async def take_overdue(self, limit: int) -> Sequence[Message | Announcement]:
        """Like `take`, but have the broker send as little as possible in their place until the next one."""


class Source(Protocol):
    """Somewhere that announcements come from."""

    @property
    def name(self) -> str:
        """For people, without secrets."""

    @property
    def exclusive(self) -> bool:
        """Whether only one of the pumps that share a journal may read it at a time."""

    @property
    def short_queue(self) -> bool:
        """Whether it drops what is not taken soon, so that a backlog is safer in the journal."""

    def open(self) -> AbstractAsyncContextManager[Feed]:
        """Connect, or raise TransientError."""


class Store(Protocol):
    """A source's own durable memory, kept in the journal."""

    async def read(self) -> dict[str, bytes]: ...

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """Commit the changes together; None erases an entry."""


@dataclass(frozen=True, kw_only=True)
class SourceContext:
    """What a source gets from the pump that runs it."""

    flow: Flow
    remotes: Remotes
    clients: Clients
    store: Callable[[str], Store]  # gives the namespace of a name, which should hold the flow's
    events: Events
    journal_id: str
    instance: int = 0  # 1 to N under `instances = N`
    flows: Sequence[Flow] = ()  # all that run
