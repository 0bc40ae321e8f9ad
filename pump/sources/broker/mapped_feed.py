"""A broker's feed whose messages go through a map."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from pump.announcement import Message
from pump.announcement.model import Arrival
from pump.background import in_thread
from pump.sources.mapped import Mapper

if TYPE_CHECKING:
    from pump.sources.broker.source import BrokerFeed

MOST_ON_THE_LOOP = 64 * 1024  # bytes of messages; mapping more would hold up other flows


class MappedFeed:
    """Hands out the announcements of each message, which may be none, or more than one take allows.

    So the broker gets its ack only when the last of them is in the journal.
    """

    def __init__(self, feed: "BrokerFeed", mapper: Mapper) -> None:
        self.trust = feed.trust
        self._feed = feed
        self._mapper = mapper
        self._unmapped: Sequence[Message] = ()
        self._ready: list[Arrival] = []

    async def take(self, limit: int) -> list[Arrival]:
        return await self._take(self._feed.take, limit)

    async def take_overdue(self, limit: int) -> list[Arrival]:
        return await self._take(self._feed.take_overdue, limit)

    async def keep_alive(self) -> bool:
        return await self._feed.keep_alive()

    async def ack(self) -> None:
        if not (self._ready or self._unmapped):
            await self._feed.ack()

    async def backlog(self) -> int | None:
        backlog = await self._feed.backlog()
        return (backlog or 0) + len(self._ready) if self._ready else backlog

    async def _take(self, take: Callable[[int], Awaitable[Sequence[Message]]], limit: int) -> list[Arrival]:
        if not self._ready:
            self._unmapped = self._unmapped or await take(limit)
            large = sum(len(message.body) for message in self._unmapped) > MOST_ON_THE_LOOP
            self._ready = await in_thread(self._map) if large else self._map()
            self._unmapped = ()
        taken, self._ready = self._ready[:limit], self._ready[limit:]
        return taken

    def _map(self) -> list[Arrival]:
        return [each for message in self._unmapped for each in self._mapper.message(message, time.time())]
