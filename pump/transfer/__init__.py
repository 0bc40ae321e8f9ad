"""Talks to file servers: one adapter for each URL scheme, behind the interfaces in `base`."""

from pump.transfer.base import Client, Destination, Directories, Entry, Fence, Index, Links, Sink
from pump.transfer.clients import Clients, require
from pump.transfer.throttle import Throttle

__all__ = [
    "Client",
    "Clients",
    "Destination",
    "Directories",
    "Entry",
    "Fence",
    "Index",
    "Links",
    "Sink",
    "Throttle",
    "require",
]
