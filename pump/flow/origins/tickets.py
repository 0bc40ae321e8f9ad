"""The items in an origin's pool, from their claim until `fetch` hands them on."""

import asyncio
import time
from collections.abc import Callable

from pump.errors import UnavailableError
from pump.flow.origins.requests import Origin
from pump.item import WorkItem
from pump.transfer.limits.ticket import Deferred, Ticket

LEAST_SPEED = 1000.0  # bytes a second. It halves at each failure, so that a slow link delivers in the end


class Tickets:
    """Counts which of a pool's items have yet to start, and takes them back when the pool must stop."""

    def __init__(self, origin: Origin, on_change: Callable[[], None], *, is_one_remote: bool) -> None:
        """If the origin `is_one_remote`, it is paused whenever that remote is closed."""
        self.origin = origin
        self.on_change = on_change
        self.is_one_remote = is_one_remote
        self.all: dict[DownloadTicket, None] = {}  # oldest first
        self.transferring = 0

    def add(self, item: WorkItem) -> "DownloadTicket":
        ticket = DownloadTicket(item, self)
        self.all[ticket] = None
        return ticket

    def count_unstarted(self, urgency: int) -> int:
        """How many are at least this urgent, and have no connection."""
        return sum(each.urgency >= urgency and not each.slots for each in self.all)

    def longest_wait(self) -> float:
        """For how long the oldest item that waits for a connection has done so."""
        oldest = next((each for each in self.all if each.turn and not each.turn.done()), None)
        return time.monotonic() - oldest.waiting_since if oldest else 0.0

    def withdraw_unstarted(self) -> None:
        for ticket in self.all:
            ticket.withdraw()


class DownloadTicket(Ticket):
    """One claimed item's standing at its remote."""

    def __init__(self, item: WorkItem, tickets: Tickets) -> None:
        super().__init__(item.id, item.priority, item.announcement.size)
        self.least_speed = LEAST_SPEED / 2 ** min(item.attempts, 20)
        self.urgency = item.urgency
        self.turn: asyncio.Future[None] | None = None
        self.waiting_since = 0.0
        self.slots = 0
        self.has_started = self.is_withdrawn = False
        self._tickets = tickets

    def withdraw(self) -> None:
        """Send the item back to the journal, unless its transfer has begun."""
        if not self.has_started:
            self.is_withdrawn = True
            if self.turn and not self.turn.done():
                self.turn.set_exception(Deferred("it has not started"))

    def on_wait(self, turn: asyncio.Future[None]) -> None:
        self.turn, self.waiting_since = turn, time.monotonic()
        if self.is_withdrawn:
            self.withdraw()

    def on_start(self) -> None:
        self.has_started = True
        self._tickets.transferring += not self.slots
        self.slots += 1
        self._tickets.on_change()

    def on_end(self) -> None:
        self.slots -= 1
        self._tickets.transferring -= not self.slots

    def on_closed(self, error: UnavailableError) -> Exception:
        if not self._tickets.is_one_remote:
            return error
        origin = self._tickets.origin
        origin.breaker.refuse(str(error), time.monotonic(), error.retry_after)
        origin.changed.set()
        return Deferred(str(error))
