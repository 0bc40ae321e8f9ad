"""A publisher that connects when it is used, for any protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Protocol

from pump.announcement import Message
from pump.errors import UnavailableError


class PublishChannel(Protocol):
    """One connection's worth of a publisher."""

    @property
    def lost(self) -> str | None:
        """Why it can no longer be used."""

    @property
    def blocked(self) -> str | None:
        """Why the broker takes no messages for now, if it has said so."""

    def send(self, message: Message) -> Awaitable[None]:
        """Send now. What is returned ends when the broker has confirmed."""


class ReconnectingPublisher:
    """A publisher that opens a new channel whenever the last is lost.

    All who find it disconnected share one attempt to connect, and its failure.
    """

    def __init__(self, open_channel: Callable[[], AbstractAsyncContextManager[PublishChannel]]) -> None:
        self._open_channel = open_channel
        self._channel: PublishChannel | None = None
        self._stack = AsyncExitStack()
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._failure: UnavailableError | None = None

    async def connect(self) -> None:
        if blocked := (await self._connected()).blocked:
            raise UnavailableError(blocked)

    async def publish(self, message: Message) -> None:
        channel = self._channel
        # Passing those who still wait for the connection would change the order of the messages.
        if channel is None or channel.lost or self._waiting:
            self._waiting += 1
            try:
                channel = await self._connected()
            finally:
                self._waiting -= 1
        await channel.send(message)

    async def close(self) -> None:
        self._channel = None
        await self._stack.aclose()

    async def _connected(self) -> PublishChannel:
        earlier_failure = self._failure
        async with self._lock:
            if self._channel and not self._channel.lost:
                return self._channel
            if self._failure is not earlier_failure:
                raise UnavailableError(str(self._failure))
            await self.close()
            try:
                self._channel = await self._stack.enter_async_context(self._open_channel())
            except UnavailableError as error:
                self._failure = error
                raise
            return self._channel
