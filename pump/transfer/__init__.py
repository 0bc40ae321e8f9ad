"""Talks to file servers: one adapter for each URL scheme, behind the interfaces in `base`."""

from pump.transfer.base import (
    Client,
    Directories,
    Entry,
    Fence,
    Index,
    Links,
    Ranges,
    RemoteFile,
    Sink,
    Uploads,
)
from pump.transfer.clients import Clients
from pump.transfer.throttle import Throttle

__all__ = [
    "Client",
    "Clients",
    "Directories",
    "Entry",
    "Fence",
    "Index",
    "Links",
    "Ranges",
    "RemoteFile",
    "Sink",
    "Throttle",
    "Uploads",
]
