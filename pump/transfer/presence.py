"""Asking a server whether it has a file, for as little as possible."""

import contextlib

from pump.config.endpoint import Endpoint
from pump.routing.origins import UrlPolicy
from pump.transfer.base import Ranges
from pump.transfer.clients import Clients
from pump.transfer.ranges import ChangedError, NoRangesError
from pump.transfer.throttle import within


class _Answered(Exception):
    """The server has begun to send the file."""


class _FirstAnswer:
    """A sink that ends the download as soon as it begins."""

    offset = 0
    version = None

    async def start(self, **details: object) -> None:
        raise _Answered

    async def write(self, chunk: bytes) -> None:
        raise _Answered


async def _ignore(chunk: bytes) -> None:
    """Take a byte that is not needed."""


async def require_file(clients: Clients, url: str) -> None:
    """Return if the file is there, and raise what its download would if not.

    This asks for the first byte, since a server may refuse HEAD or a stat, or answer them otherwise.
    """
    place = Endpoint.parse(url)
    client = clients.get(place)

    async def ask() -> None:
        with contextlib.suppress(_Answered, NoRangesError, ChangedError):  # the last, if the file is empty
            if isinstance(client, Ranges):
                await client.fetch_range(url, _ignore, UrlPolicy(), 0, 1)
            else:
                await client.fetch(url, _FirstAnswer(), UrlPolicy())

    await within(clients.throttle(place), ask)
