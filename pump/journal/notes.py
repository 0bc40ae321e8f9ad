"""Small named values that outlast a run."""

from collections.abc import Mapping

from pump.journal.database import Database, Transaction, for_all, insert_all
from pump.routing.versions import digest


class Notes:
    """One book of notes."""

    def __init__(self, database: Database, book: str) -> None:
        self._database = database
        self._book = book

    async def read(self) -> dict[str, bytes]:
        sql = "SELECT name, value FROM notes WHERE book = ?"
        return await self._database.run(
            lambda t: {name.decode(): value for name, value in t.execute(sql, (self._book,))}
        )

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """Commit the changes together; None erases an entry."""

        def work(transaction: Transaction) -> None:
            erased = [digest(name) for name, value in changes.items() if value is None]
            for_all(transaction, "DELETE FROM notes WHERE book = ? AND key IN ({})", erased, self._book)
            insert_all(
                transaction,
                "INSERT INTO notes VALUES {} ON CONFLICT (book, key) DO UPDATE SET value = excluded.value",
                [
                    (self._book, digest(name), name.encode(), value)
                    for name, value in changes.items()
                    if value is not None
                ],
            )

        await self._database.run(work, lock=f"notes {self._book}")
