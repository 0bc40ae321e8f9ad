"""The journal's one key-value store: small named values in namespaces, for whatever must outlast a run.

The functions work within a transaction. `KeyValueStore` is one namespace, with a transaction for each call.
"""

from collections.abc import Callable, Mapping

from pump.journal.database import Database, Transaction, for_all, insert_all
from pump.routing.versions import digest


def get(transaction: Transaction, namespace: str, name: str) -> bytes | None:
    rows = transaction.execute(
        "SELECT value FROM notes WHERE book = ? AND key = ?", (namespace, digest(name))
    )
    return rows[0][0] if rows else None


def get_all(transaction: Transaction, namespace: str) -> dict[str, bytes]:
    rows = transaction.execute("SELECT name, value FROM notes WHERE book = ?", (namespace,))
    return {name.decode(): value for name, value in rows}


def put(
    transaction: Transaction,
    namespace: str,
    changes: Mapping[str, bytes | None],
    keep_until: float | None = None,
) -> None:
    """Set these values; None erases one. With `keep_until`, they are pruned after that time."""
    erased = [digest(name) for name, value in changes.items() if value is None]
    for_all(transaction, "DELETE FROM notes WHERE book = ? AND key IN ({})", erased, namespace)
    insert_all(
        transaction,
        "INSERT INTO notes (book, key, name, value, keep_until) VALUES {} ON CONFLICT (book, key)"
        " DO UPDATE SET value = excluded.value, keep_until = excluded.keep_until",
        [
            (namespace, digest(name), name.encode(), value, keep_until)
            for name, value in changes.items()
            if value is not None
        ],
    )


def prune(transaction: Transaction, now: float) -> None:
    transaction.execute("DELETE FROM notes WHERE keep_until < ?", (now,))


async def namespaces_starting_with(database: Database, prefix: str) -> list[str]:
    """Find the namespaces that hold any value, also those whose owners have left the settings."""
    sql = "SELECT DISTINCT book FROM notes WHERE substr(book, 1, ?) = ? ORDER BY book"
    return [name for (name,) in await database.run(lambda t: t.execute(sql, (len(prefix), prefix)))]


class KeyValueStore:
    """One namespace of the key-value store."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def read(self) -> dict[str, bytes]:
        return await self._database.run(lambda transaction: get_all(transaction, self._namespace))

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """Commit the changes together; None erases an entry."""
        await self._database.run(lambda t: put(t, self._namespace, changes), lock=f"notes {self._namespace}")

    async def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """Replace a value with what `change` makes of it, in one transaction. Return the value before."""

        def work(transaction: Transaction) -> bytes | None:
            before = get(transaction, self._namespace, name)
            if (after := change(before)) != before:
                put(transaction, self._namespace, {name: after})
            return before

        return await self._database.run(work, lock=f"notes {self._namespace}")
