"""Fetch and list `sqlar://NAME/PATH`: the rows of a database's table `files`."""

import hashlib
from collections.abc import AsyncIterator
from typing import Any

from pump.extension import Clients, Endpoint, Entry, Sink, Throttle, TransferType, TransientError, UrlPolicy
from pump_sqlite import FILES, DatabaseRemote, database_of, query


class ArchiveClient:
    """Reads one database."""

    def __init__(self, server: Endpoint, remote: DatabaseRemote, clients: Clients) -> None:
        self._server, self._remote = server, remote

    async def _query(self, sql: str, *parameters: object) -> list[Any]:
        return await query(database_of(self._server, self._remote), FILES, sql, *parameters)

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        place = Endpoint.parse(url)
        policy.check(place)
        policy.check_address(place.host, "127.0.0.1")  # the database is on this machine
        rows = await self._query("SELECT mtime, data FROM files WHERE name = ?", place.path[1:])
        if not rows:
            raise TransientError(f"there is no {place.path}")
        [(mtime, data)] = rows
        await sink.start(offset=0, version=hashlib.sha256(data).hexdigest(), mtime=mtime)
        await sink.write(data)

    async def list(
        self, url: str, *, recursive: bool, throttle: Throttle | None = None
    ) -> AsyncIterator[Entry]:
        prefix = f"{Endpoint.parse(url).path.strip('/')}/".lstrip("/")
        for name, size, mtime in await self._query("SELECT name, length(data), mtime FROM files"):
            if name.startswith(prefix) and (recursive or "/" not in name[len(prefix) :]):
                yield Entry(name[len(prefix) :], size, mtime)

    async def probe(self) -> None:
        await self._query("SELECT 1")

    async def close(self) -> None:
        """Nothing stays open between calls."""


SQLAR = TransferType(open=ArchiveClient, remote=DatabaseRemote)
