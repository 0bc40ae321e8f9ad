"""The WNM files that each output has announced."""

import time

from pump.journal.database import Database, Transaction
from pump.routing.versions import digest

SHORTEST_MEMORY = 7 * 86_400  # WIS2's caches keep a file for a day or more

_NOTE = """
    INSERT INTO published (key, first_time, keep_until) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET keep_until = excluded.keep_until
"""
# More go than come, so the table needs no pruning of its own.
_FORGET_SOME = """
    DELETE FROM published
    WHERE key IN (SELECT key FROM published WHERE keep_until < ? ORDER BY keep_until LIMIT 10)
"""


class Published:
    """The WIS2 files that a flow has published.

    Remembers each `data_id` for a week after it last went out, or for `remember` if that is longer.
    """

    def __init__(self, database: Database, remember: float) -> None:
        self._database = database
        self._remember = max(remember, SHORTEST_MEMORY)

    async def note(self, output: str, data_id: str, published: float) -> bool:
        """Record a file before it is announced. Return whether it first went out with another time."""
        key, now = digest(output, data_id), time.time()

        def work(transaction: Transaction) -> bool:
            transaction.execute(_NOTE, (key, published, now + self._remember))
            transaction.execute(_FORGET_SOME, (now,))
            [(first_time,)] = transaction.execute("SELECT first_time FROM published WHERE key = ?", (key,))
            return bool(first_time != published)

        return await self._database.run(work, lock="published")
