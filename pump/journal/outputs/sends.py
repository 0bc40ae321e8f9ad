"""The fencing of changes to destinations, among pumps that share a journal.

A pump may freeze at any moment, lose its claim, and wake after another has sent a newer version. So each
change is recorded first, with a token that names its temporary file. The pump that takes over deletes that
file, which makes the late rename fail. A removal has no such file, so the pump that takes over also leaves
its item in the record. If the late change may have taken effect, that item is queued again.
"""

import secrets
import time

from pump.config.endpoint import redact
from pump.errors import Interrupted
from pump.item import WorkItem, pack, unpack
from pump.journal.database import Database, Transaction, for_all
from pump.journal.items import routes
from pump.routing.versions import digest

LONGEST_FREEZE = 30 * 86_400  # after this, the record of a pump that never came back is dropped

_ABANDONED = """
    SELECT token FROM sends WHERE address = ? AND token != ? AND (place IS NULL OR NOT EXISTS (
        SELECT 1 FROM items WHERE id = sends.item AND items.claim = sends.claim AND owner IS NOT NULL
    ))
"""


class SendFence:
    """One try at changing one path of a destination. It is the `Fence` that the transfer gets."""

    def __init__(self, database: Database, item: WorkItem, address: str) -> None:
        self.token = secrets.token_hex(8)
        self.cleared: list[str] = []  # the tokens whose temporary files have been deleted
        self._database = database
        self._item = item
        self._address = digest(address)
        self._lock = f"flow {item.flow}"

    async def begin(self) -> list[str]:
        """Return the tokens of this path's abandoned changes. Raise Interrupted if the claim has ended."""
        item, record, now = self._item, pack(self._item), time.time()

        def work(transaction: Transaction) -> list[str] | None:
            if not self._is_claimed(transaction):
                return None
            transaction.execute(
                "INSERT INTO sends (token, address, item, claim, began, place)"
                " VALUES (?, ?, ?, ?, ?, coalesce((SELECT place FROM leases WHERE owner = ?), ''))"
                " ON CONFLICT (token) DO NOTHING",
                (self.token, self._address, item.id, item.claim, now, self._database.owner),
            )
            tokens = [token for (token,) in transaction.execute(_ABANDONED, (self._address, self.token))]
            if tokens:
                for_all(transaction, "UPDATE sends SET successor = ? WHERE token IN ({})", tokens, record)
                transaction.execute("DELETE FROM sends WHERE began < ?", (now - LONGEST_FREEZE,))
            return tokens

        if (abandoned := await self._database.run(work, lock=self._lock)) is None:
            raise Interrupted
        return abandoned

    async def check(self) -> None:
        """Raise Interrupted if the claim has ended."""

        def work(transaction: Transaction) -> bool:
            if claimed := self._is_claimed(transaction):
                transaction.execute("UPDATE sends SET checked = 1 WHERE token = ?", (self.token,))
            return claimed

        if not await self._database.run(work, lock=self._lock):
            raise Interrupted

    async def end(self, *, failed: bool) -> None:
        """Repair what this try may have undone. One that failed stays on record until its file is cleared."""

        def work(transaction: Transaction) -> None:
            _end(transaction, "token", self.token)
            done = self.cleared if failed else [*self.cleared, self.token]
            for_all(transaction, "DELETE FROM sends WHERE place IS NULL AND token IN ({})", done)

        await self._database.run(work, lock=self._lock)

    def _is_claimed(self, transaction: Transaction) -> bool:
        return (self._item.id, self._item.claim) in routes.valid_claims(transaction, [self._item])


def end_all(transaction: Transaction, place: str) -> None:
    """End the changes of a pump that has stopped. It may have woken, made one, and died before the repair."""
    _end(transaction, "place", place)


def _end(transaction: Transaction, column: str, value: str) -> None:
    sql = f"SELECT item, checked, successor FROM sends WHERE {column} = ?{transaction.for_update}"
    for number, checked, successor in transaction.execute(sql, (value,)):
        if checked and successor and (item := unpack(successor)).id != number:
            _queue_again(transaction, item)
    transaction.execute(f"UPDATE sends SET place = NULL, checked = 0 WHERE {column} = ?", (value,))


def _queue_again(transaction: Transaction, item: WorkItem) -> None:
    """Put an item back as it was before its send, finished or not. Its number keeps its place in the order.

    A downloaded item must ask for its path again, so it gives way to a newer one. A watched one has no path.
    """
    subject = redact(item.url)
    later = "SELECT 1 FROM items WHERE flow = ? AND dead = 0 AND id > ? AND subject = ? LIMIT 1"
    if item.source_path and transaction.execute(later, (item.flow, item.id, subject)):
        return
    transaction.execute(
        "INSERT INTO items (id, flow, key, record, subject, claim, landed) VALUES (?, ?, ?, ?, ?, ?, 1)"
        " ON CONFLICT (id) DO UPDATE SET record = excluded.record, landed = 1, owner = NULL, dead = 0",
        (item.id, item.flow, item.key, pack(item), subject, item.claim),
    )
    routes.replace(transaction, [routes.local(item.id, item.flow, time.time())])
