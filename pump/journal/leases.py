"""How pumps that share PostgreSQL tell that one of them is gone. The database's clock is the only one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pump.background import at_most, running
from pump.errors import UnavailableError
from pump.journal.database import Database, Transaction
from pump.journal.outputs import sends
from pump.routing.versions import digest

LEASE = 20.0
RENEWAL = 2.0
RELEASE_TIMEOUT = 1.0

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_ORPHANED = "owner IS NOT NULL AND owner NOT IN (SELECT owner FROM leases)"


class Lease:
    """One pump's lease on a shared journal, which it must renew in order to keep its claims."""

    def __init__(self, database: Database, place: str) -> None:
        self._database = database
        self._place = place
        self._locks: dict[bytes, asyncio.Timeout] = {}

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """The caller has locked its state directory, so a former pump of this place is surely gone."""
        await self._database.run(self._vacate, lock="leases")
        await self._database.run(self._renew, lock="leases")
        try:
            async with running(self._keep_renewing(), "lease"):
                yield
        finally:
            async with at_most(RELEASE_TIMEOUT):
                await self._database.run(self._vacate, lock="leases")

    @asynccontextmanager
    async def leader_lock(self, lock_name: str) -> AsyncIterator[None]:
        """The block is cut short with an UnavailableError before another pump can be given the duty."""
        key, loop = digest(lock_name), asyncio.get_running_loop()

        def take(transaction: Transaction) -> bool:
            transaction.execute(
                "INSERT INTO duties VALUES (?, ?) ON CONFLICT DO NOTHING", (key, self._database.owner)
            )
            return key in self._renew(transaction)

        def give_up(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM duties WHERE key = ? AND owner = ?", (key, self._database.owner))

        while True:
            asked = loop.time()
            if await self._database.run(take, lock="leases"):
                break
            await asyncio.sleep(RENEWAL)
        scope = asyncio.timeout_at(asked + LEASE - RENEWAL)
        try:
            async with scope as self._locks[key]:
                yield
        except TimeoutError:
            if scope.expired():
                raise UnavailableError(
                    "its lease on the journal ran out, so another pump may take over"
                ) from None
            raise
        finally:
            del self._locks[key]
            async with at_most(RELEASE_TIMEOUT):
                await self._database.run(give_up, lock="leases")

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL)
            asked = asyncio.get_running_loop().time()
            for key in await self._database.run(self._renew, lock="leases") & self._locks.keys():
                if not self._locks[key].expired():
                    self._locks[key].reschedule(asked + LEASE - RENEWAL)

    def _renew(self, transaction: Transaction) -> set[bytes]:
        """Return this pump's duties."""
        owner = self._database.owner
        transaction.execute(
            f"INSERT INTO leases VALUES (?, ?, {_NOW} + ?)"
            " ON CONFLICT (owner) DO UPDATE SET expires = excluded.expires",
            (owner, self._place, LEASE),
        )
        transaction.execute(f"DELETE FROM leases WHERE expires < {_NOW}")
        _free_orphans(transaction)
        return {key for (key,) in transaction.execute("SELECT key FROM duties WHERE owner = ?", (owner,))}

    def _vacate(self, transaction: Transaction) -> None:
        transaction.execute("DELETE FROM leases WHERE place = ?", (self._place,))
        sends.end_all(transaction, self._place)
        _free_orphans(transaction)


def _free_orphans(transaction: Transaction) -> None:
    for table in ("items", "jobs"):  # a row that is locked now is freed next time
        orphans = f"SELECT id FROM {table} WHERE {_ORPHANED}{transaction.skip_locked.format(table)}"
        transaction.execute(f"UPDATE {table} SET owner = NULL WHERE id IN ({orphans})")
    transaction.execute(f"DELETE FROM duties WHERE {_ORPHANED}")
