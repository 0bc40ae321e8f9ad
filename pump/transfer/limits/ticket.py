"""What a remote's controller is told about the file that a task is working on."""

import asyncio
from contextvars import ContextVar

from pump.errors import Interrupted, UnavailableError

LARGE = 8 * 2**20


class Deferred(Interrupted, UnavailableError):
    """A request met the server's limit, or had to give way. It is no failure, and may be made again now."""


class Ticket:
    """One file's standing at a remote. It holds for the requests of the task that sets `TICKET`."""

    least_speed = 0.0  # bytes a second. With none, the transfer is never cut short

    def __init__(self, key: int = 0, priority: int = 0, size: int | None = None) -> None:
        self.key = key  # the same at each try of one file; 0 if the request is for no file
        self.priority = priority
        self.size = size
        self.is_large = size is not None and size >= LARGE

    def on_wait(self, turn: asyncio.Future[None]) -> None:
        """A request has to wait for a slot. An exception that is set on `turn` ends that."""

    def on_start(self) -> None:
        """A request has its slot."""

    def on_end(self) -> None:
        """A request has given up its slot."""

    def on_closed(self, error: UnavailableError) -> Exception:
        """The remote may not be asked for a while. Return what the request is to raise."""
        return error


TICKET = ContextVar("ticket", default=Ticket())  # noqa: B039 (the default is never changed)
