"""From a [[flow.send]] to its output: a file server, or a destination that another package adds."""

from typing import Protocol

from pump import registry
from pump.config.flow import Flow
from pump.config.outputs import Send
from pump.config.remote import Remotes
from pump.flow.context import Context
from pump.flow.steps.output import Output
from pump.flow.steps.send import UploadOutput
from pump.fs.mounts import Mounts
from pump.hooks.item import Item, view_of
from pump.item import FileUse, WorkItem


class Destination(Protocol):
    """Somewhere to put files that is no file server, such as a database."""

    async def deliver(self, item: Item) -> None:
        """Store the item's file, or obey its removal. The same item may come again, which must do no harm.

        Raise UnavailableError if the destination as a whole is away, and PermanentError if no retry can help.
        """

    async def probe(self) -> None:
        """Connect without changing anything, or raise UnavailableError."""

    async def close(self) -> None: ...


def added_destination(settings: Send, remotes: Remotes) -> Destination | None:
    """Make the destination of these settings. Return None if they name a file server."""
    make = registry.DESTINATIONS.get(settings.url.scheme).open
    return make(settings, remotes.find(settings.url)) if make else None


def open_destination(settings: Send, flow: Flow, context: Context, mounts: Mounts) -> Output:
    if destination := added_destination(settings, context.remotes):
        return _DestinationOutput(f"send {settings.url}", destination)
    return UploadOutput(settings, flow, context, mounts)


class _DestinationOutput:
    """Shows a destination only the public part of each item."""

    file_use = FileUse.READS

    def __init__(self, name: str, destination: Destination) -> None:
        self.name = name
        self.probe = destination.probe
        self.close = destination.close
        self._destination = destination

    async def deliver(self, item: WorkItem) -> None:
        await self._destination.deliver(view_of(item))
