"""Send files to `sqlar://NAME/`, as rows of a database's table `files`."""

import asyncio
import time

from pump import Item, Operation, PermanentError
from pump.extension import DestinationType, Send, Size
from pump_sqlite import FILES, DatabaseRemote, database_of, query


class ArchiveSend(Send):
    """A [[flow.send]] with a key of its own."""

    largest: Size = 100 * 2**20


class Archive:
    """Stores each file as one row, which a repeat replaces."""

    def __init__(self, settings: ArchiveSend, remote: DatabaseRemote) -> None:
        self._settings, self._remote = settings, remote

    async def _run(self, sql: str, *parameters: object) -> None:
        await query(database_of(self._settings.url, self._remote), FILES, sql, *parameters)

    async def deliver(self, item: Item) -> None:
        if item.operation is Operation.REMOVE:
            await self._run("DELETE FROM files WHERE name = ?", item.local_path)
        elif item.is_file:
            if (item.size or 0) > self._settings.largest:
                raise PermanentError("the file is larger than `largest`")
            data = await asyncio.to_thread(item.path.read_bytes)
            await self._run("REPLACE INTO files VALUES (?, ?, ?)", item.local_path, time.time(), data)

    async def probe(self) -> None:
        await self._run("SELECT 1")

    async def close(self) -> None:
        """Nothing stays open between calls."""


SQLAR = DestinationType(open=Archive, settings=ArchiveSend, remote=DatabaseRemote)
