"""What a flow needs of a place that it publishes or sends to."""

from typing import Protocol

from pump.item import Item


class Outlet(Protocol):
    @property
    def name(self) -> str:
        """The name of its step. It stays the same when other outlets are added or moved."""

    async def deliver(self, item: Item) -> None:
        """Raise UnavailableError if the whole server is away."""

    async def probe(self) -> None:
        """Connect, or raise UnavailableError."""

    async def close(self) -> None: ...
