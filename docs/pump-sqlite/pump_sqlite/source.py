"""A source that announces each new row of a database's table `urls`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from pump import Announcement
from pump.extension import Duration, LocalPath, SourceContext, SourceSettings, SourceType, Trust
from pump_sqlite import query

URLS = "CREATE TABLE IF NOT EXISTS urls (id INTEGER PRIMARY KEY AUTOINCREMENT, base_url TEXT, path TEXT);"


class TableSettings(SourceSettings):
    """A [[flow.source]] with the key `table`."""

    kind = "table"

    table: LocalPath
    every: Duration = 1


class TableSource:
    """Both the source and its feed. The last row that pump has acknowledged is kept in pump's journal."""

    exclusive = True
    short_queue = False
    trust = Trust.PRIVATE

    def __init__(self, settings: TableSettings, context: SourceContext) -> None:
        self.name = str(settings.table)
        self._settings = settings
        self._store = context.store(f"table {context.flow.name} {self.name}")
        self._taken = 0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        self._taken = int((await self._store.read()).get("acked", b"0"))
        yield self

    async def _after(self, columns: str, limit: int) -> list[Any]:
        sql = f"SELECT {columns} FROM urls WHERE id > ? ORDER BY id LIMIT ?"
        return await query(self._settings.table, URLS, sql, self._taken, limit)

    async def take(self, limit: int) -> list[Announcement]:
        while not (rows := await self._after("id, base_url, path", limit)):
            await asyncio.sleep(self._settings.every)
        self._taken = rows[-1][0]
        return [Announcement(base_url=base_url, rel_path=path) for _, base_url, path in rows]

    async def ack(self) -> None:
        await self._store.write({"acked": b"%d" % self._taken})

    async def backlog(self) -> int:
        return int((await self._after("count(*)", 1))[0][0])


TABLE = SourceType(settings=TableSettings, open=TableSource)
