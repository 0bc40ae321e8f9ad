"""Handing items to another flow, and jobs to another task."""

from functools import partial

from pump.item import ADMIT, Item, pack
from pump.journal import jobs
from pump.journal.database import Database, Transaction, for_all
from pump.journal.decoding import decode

_AT_ONCE = 500


async def move_items(database: Database, old: str, new: str) -> int:
    """Give all of a flow's waiting and dead items to another, and return how many. No pump may run `old`."""
    count = 0
    while moved := await database.run(partial(_move_items, old, new), lock=f"flow {old}"):
        count += moved
    return count


def _move_items(old: str, new: str, transaction: Transaction) -> int:
    sql = f"SELECT id, step, record FROM items WHERE flow = ? LIMIT {_AT_ONCE}" + transaction.for_update
    rows = transaction.execute(sql, (old,))
    for number, step, record in rows:
        if step != ADMIT and isinstance(item := decode(Item, record), Item):
            item.flow = new
            transaction.execute("UPDATE items SET record = ? WHERE id = ?", (pack(item), number))
    numbers = [number for number, _, _ in rows]
    # A crash may have left claims, which only a start of their own flow would end.
    for_all(transaction, "UPDATE items SET flow = ?, owner = NULL WHERE id IN ({})", numbers, new)
    for table in ("routes", "jobs"):
        for_all(transaction, f"UPDATE {table} SET flow = ? WHERE item IN ({{}})", numbers, new)
    return len(rows)


async def move_jobs(database: Database, old: str, new: str) -> int:
    """Give a task's waiting and dead jobs to another, and return how many.

    A job that an item has stays behind: the item goes through the tasks that its flow has now.
    """
    count = 0
    while moved := await database.run(partial(_move_jobs, old, new), lock=jobs.LOCK):
        count += moved
    return count


def _move_jobs(old: str, new: str, transaction: Transaction) -> int:
    where = f"state IN ('open', 'dead') AND task = ? AND item = 0 AND owner IS NULL LIMIT {_AT_ONCE}"
    found = jobs.select(transaction, where, old)
    for job in found:
        sql = "UPDATE jobs SET task = ?, identity = ? WHERE id = ?"
        transaction.execute(sql, (new, job.order.identity(new), job.id))
    return len(found)


def open_jobs(transaction: Transaction) -> dict[str, int]:
    """By task: how many jobs that have no item are waiting or running."""
    sql = "SELECT task, count(*) FROM jobs WHERE state = 'open' AND item = 0 GROUP BY task"
    return dict(transaction.execute(sql))
