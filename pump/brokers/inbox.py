"""Where a connection leaves its deliveries until they are taken."""

import asyncio

from pump.announcement import Message
from pump.errors import UnavailableError


class Inbox:
    """Has no limit of its own: the broker's prefetch is the limit, and what overshoots it is kept."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._receipts: list[int] = []
        self._taken: list[int] = []
        self._stirred = asyncio.Event()
        self._lost: str | None = None

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, receipt: int, message: Message) -> None:
        self._messages.append(message)
        self._receipts.append(receipt)
        self._stirred.set()

    def lose(self, reason: str) -> None:
        self._lost = reason
        self._stirred.set()

    async def take(self, limit: int) -> list[Message]:
        """What arrived before a loss is still handed over: if the queue is gone, there is no other copy."""
        while not self._messages:
            if self._lost:
                raise UnavailableError(self._lost)
            self._stirred.clear()
            await self._stirred.wait()
        messages = self._messages[:limit]
        self._taken += self._receipts[:limit]
        del self._messages[:limit], self._receipts[:limit]
        return messages

    def settle(self) -> list[int]:
        """The receipts of all that was taken since the last call, in order of arrival."""
        taken, self._taken = self._taken, []
        return taken
