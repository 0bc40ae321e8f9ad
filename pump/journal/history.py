"""Past events, in pages. A row for each event would cost more than the rest of a file's journey."""

import itertools
import secrets
from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial
from typing import NamedTuple

from pump.journal.database import Database, Transaction, insert_all

_BYTES_AT_ONCE = 64 * 1024
_ROWS_AT_ONCE = 500
_CLOCK_TOLERANCE = 2 * 10**9
_END_OF_TIME = 2**63 - 1


class HistoryPage(NamedTuple):
    """One row of the history: a packed group of events."""

    partition: str
    written: int
    low: int
    high: int
    size: int
    events: bytes


class HistoryPages:
    """The table of the history.

    Nothing here waits for a journal that is in trouble, or keeps its thread for long.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, pages: Sequence[HistoryPage]) -> None:
        """It does no harm to add a page again."""
        await self._database.try_run(partial(_add, pages=pages))

    async def newest_first(
        self, partition: str, items: Collection[int] = ()
    ) -> AsyncIterator[list[HistoryPage]]:
        """A partition's pages, some at a time. With `items`, only those that may tell of one of them."""
        before = _END_OF_TIME
        while pages := await self._database.read(
            partial(_older, partition=partition, before=before, items=items)
        ):
            yield pages
            before = pages[-1].written

    async def trim(self, partition: str, *, oldest: int, size: int) -> None:
        """Drop the oldest pages, until the rest are young and few enough."""
        sql = "SELECT coalesce(sum(size), 0) FROM history WHERE shelf = ?"
        [(total,)] = await self._database.read(lambda transaction: transaction.execute(sql, (partition,)))
        excess = int(total) - size
        while freed := await self._database.try_run(
            partial(_drop, partition=partition, oldest=oldest, excess=excess)
        ):
            excess -= freed


def _add(transaction: Transaction, pages: Sequence[HistoryPage]) -> None:
    """Add pages as the newest of their partitions, even if the clock has stepped back since the last."""
    for page in pages:
        [(newest,)] = transaction.execute(
            "SELECT max(written) FROM history WHERE shelf = ?", (page.partition,)
        )
        written = page.written
        if newest and newest > written + _CLOCK_TOLERANCE:
            added = "SELECT 1 FROM history WHERE shelf = ? AND written >= ? AND size = ? AND events = ?"
            if transaction.execute(added, (page.partition, written, page.size, page.events)):
                continue
            written = newest + 1 + secrets.randbelow(10**6)  # another pump may be doing the same
        sql = "INSERT INTO history (shelf, written, low, high, size, events) VALUES {} ON CONFLICT DO NOTHING"
        insert_all(transaction, sql, [page._replace(written=written)])


def _older(
    transaction: Transaction, partition: str, before: int, items: Collection[int]
) -> list[HistoryPage]:
    about = " OR ".join(f"{item:d} BETWEEN low AND high" for item in items) or "1 = 1"
    rest = f"FROM history WHERE shelf = ? AND written < ? AND ({about}) ORDER BY written DESC LIMIT ?"
    sizes = [
        size for (size,) in transaction.execute(f"SELECT size {rest}", (partition, before, _ROWS_AT_ONCE))
    ]
    count = 1 + sum(total < _BYTES_AT_ONCE for total in itertools.accumulate(sizes))
    return [HistoryPage(*row) for row in transaction.execute(f"SELECT * {rest}", (partition, before, count))]


def _drop(transaction: Transaction, partition: str, oldest: int, excess: int) -> int:
    sql = f"SELECT written, size FROM history WHERE shelf = ? ORDER BY written LIMIT {_ROWS_AT_ONCE}"
    freed = last = 0
    for written, size in transaction.execute(sql, (partition,)):
        if (written >= oldest and freed >= excess) or freed > 32 * _BYTES_AT_ONCE:
            break
        freed, last = freed + size, written
    if freed:
        transaction.execute("DELETE FROM history WHERE shelf = ? AND written <= ?", (partition, last))
    return freed
