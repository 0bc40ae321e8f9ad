"""Which local path each path at a destination belongs to."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from pump.journal.database import Database, Transaction, for_all
from pump.routing.versions import digest

_LOCK = "remote paths"


class Owner(NamedTuple):
    """A local path, and the time until which it keeps its place at a destination even if its file is gone."""

    path: str
    keep_until: float


class RemotePaths:
    """The table of owners. Each method is a whole transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def owner(self, address: str) -> Owner | None:
        return await self._database.run(lambda transaction: _owner(transaction, digest(address)))

    async def take(self, address: str, new: Owner, replacing: Owner | None) -> Owner | None:
        """Record an owner, unless there is another one than `replacing`. Return that other one."""
        key = digest(address)

        def work(transaction: Transaction) -> Owner | None:
            found = _owner(transaction, key)
            if found and found.path != new.path and found != replacing:
                return found
            transaction.execute(
                "INSERT INTO remote_paths (address, path, keep_until) VALUES (?, ?, ?)"
                " ON CONFLICT (address) DO UPDATE SET path = excluded.path, keep_until = excluded.keep_until",
                (key, os.fsencode(new.path), new.keep_until),
            )
            return None

        return await self._database.run(work, lock=_LOCK)

    async def release(self, address: str, path: str) -> None:
        sql = "DELETE FROM remote_paths WHERE address = ? AND path = ?"
        await self._database.run(lambda t: t.execute(sql, (digest(address), os.fsencode(path))), lock=_LOCK)

    async def expired(self, now: float, limit: int) -> dict[bytes, str]:
        """The local paths whose time is up, by their keys."""
        sql = "SELECT address, path FROM remote_paths WHERE keep_until < ? ORDER BY keep_until LIMIT ?"
        rows = await self._database.run(lambda transaction: transaction.execute(sql, (now, limit)))
        return {key: os.fsdecode(path) for key, path in rows}

    async def prune(
        self, gone: Sequence[bytes], kept: Sequence[bytes], now: float, keep_until: float
    ) -> None:
        """Drop some expired owners and renew others. One that has sent its file again meanwhile stays."""

        def work(transaction: Transaction) -> None:
            where = "WHERE keep_until < ? AND address IN ({})"
            for_all(transaction, f"DELETE FROM remote_paths {where}", gone, now)
            for_all(transaction, f"UPDATE remote_paths SET keep_until = ? {where}", kept, keep_until, now)

        await self._database.run(work, lock=_LOCK)


def _owner(transaction: Transaction, key: bytes) -> Owner | None:
    rows = transaction.execute("SELECT path, keep_until FROM remote_paths WHERE address = ?", (key,))
    return next((Owner(os.fsdecode(path), keep_until) for path, keep_until in rows), None)
