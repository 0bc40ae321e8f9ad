"""Asking a server whether it has a file, for as little as possible."""

import contextlib
from typing import NamedTuple

from pump.config.endpoint import Endpoint
from pump.routing.origins import UrlPolicy
from pump.transfer.base import Ranges
from pump.transfer.clients import Clients
from pump.transfer.ranges import ChangedError, NoRangesError
from pump.transfer.throttle import within


class Sighting(NamedTuple):
    """What a server has told of a file that it has. Two are equal if the file seems unchanged."""

    mtime: float | None = None
    mark: object = None  # its size or version


class _Answered(Exception):
    """The server has begun to send the file."""


class _FirstAnswer:
    """A sink that ends the download as soon as it begins."""

    offset = 0
    version = None
    sighting = Sighting()

    async def start(self, *, version: str | None, mtime: float | None, **others: object) -> None:
        self.sighting = Sighting(mtime, version)
        raise _Answered

    async def write(self, chunk: bytes) -> None:
        raise _Answered


async def _ignore(chunk: bytes) -> None:
    """Take a byte that is not needed."""


async def look_for(clients: Clients, url: str) -> Sighting:
    """Raise what a download would if the file is not there.

    This asks for the first byte, since a server may refuse HEAD or a stat, or answer them otherwise.
    """
    place = Endpoint.parse(url)
    client = clients.get(place)

    async def ask() -> Sighting:
        if isinstance(client, Ranges):
            try:
                found = await client.fetch_range(url, _ignore, UrlPolicy(), 0, 1)
            except NoRangesError:
                return Sighting()
            except ChangedError:
                pass  # it is empty, perhaps only so far, and a download tells its time
            else:
                return Sighting(found.mtime, found.size)
        sink = _FirstAnswer()
        with contextlib.suppress(_Answered):
            await client.fetch(url, sink, UrlPolicy())
        return sink.sighting

    return await within(clients.throttle(place), ask)
