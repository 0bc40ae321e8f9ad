"""What a flow needs of a place that it publishes or sends to."""

from typing import Protocol

from pump.item import FileUse, WorkItem


class Output(Protocol):
    """The output of one [[flow.send]] or [[flow.publish]], ready to be made a step."""

    name: str  # of its step, so it must stay the same when other outputs are added or moved
    file_use: FileUse

    async def deliver(self, item: WorkItem) -> None:
        """Send or announce one item. Raise UnavailableError if the whole server is away."""

    async def probe(self) -> None:
        """Connect, or raise UnavailableError."""

    async def close(self) -> None: ...
