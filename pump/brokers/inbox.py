"""Where a connection leaves its deliveries until they are taken."""

import asyncio
import time

from pump.announcement import Message
from pump.errors import UnavailableError

# Seconds. RabbitMQ closes the channel of a consumer that holds a delivery for its `consumer_timeout`,
# which is 30 minutes by default and can be as short as one.
ACK_WITHIN = 45.0


class Inbox:
    """The messages that have arrived and have not been taken.

    Has no limit of its own: the broker's prefetch is the limit, and what overshoots it is kept.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._receipts: list[int] = []
        self._taken: list[int] = []
        self._arrived_at: list[float] = []  # of each delivery that is not settled, taken or not
        self._changed = asyncio.Event()
        self._lost: str | None = None

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def lost(self) -> bool:
        return self._lost is not None

    @property
    def overdue(self) -> bool:
        """Whether a delivery has waited too long for its ack."""
        return bool(self._arrived_at) and time.monotonic() - self._arrived_at[0] > ACK_WITHIN

    def put(self, receipt: int, message: Message) -> None:
        self._messages.append(message)
        self._receipts.append(receipt)
        self._arrived_at.append(time.monotonic())
        self._changed.set()

    def lose(self, reason: str) -> None:
        self._lost = reason
        self._changed.set()

    async def take(self, limit: int) -> list[Message]:
        """What arrived before a loss is still handed over: if the queue is gone, there is no other copy."""
        while not self._messages:
            if self._lost:
                raise UnavailableError(self._lost)
            self._changed.clear()
            await self._changed.wait()
        messages = self._messages[:limit]
        self._taken += self._receipts[:limit]
        del self._messages[:limit], self._receipts[:limit]
        return messages

    def settle(self) -> list[int]:
        """The receipts of all that was taken since the last call, in order of arrival."""
        taken, self._taken = self._taken, []
        del self._arrived_at[: len(taken)]
        return taken
