"""Handing items to another flow, and jobs to another task."""

import time
from functools import partial

from pump.item import ADMIT, WorkItem, pack
from pump.journal import kept
from pump.journal.database import Database, Transaction, for_all
from pump.journal.decoding import decode
from pump.journal.items import turns
from pump.journal.workflow import jobs

_AT_ONCE = 500


async def move_items(database: Database, old: str, new: str) -> int:
    """Give all of a flow's waiting and dead items to another, and return how many. No pump may run `old`."""
    sql, count = "SELECT id FROM items WHERE flow = ? ORDER BY id", 0
    ids = [number for (number,) in await database.run(lambda transaction: transaction.execute(sql, (old,)))]
    for start in range(0, len(ids), _AT_ONCE):  # oldest first, so that files with one path keep their order
        count += await database.run(
            partial(_move_items, old, new, ids[start : start + _AT_ONCE]), lock=f"flow {new}"
        )
    await database.run(lambda transaction: kept.hand_over(transaction, old, new), lock=kept.LOCK)
    spares = "UPDATE spares SET flow = ? WHERE flow = ?"
    await database.run(lambda transaction: transaction.execute(spares, (new, old)), lock=f"flow {new}")
    return count


def _move_items(old: str, new: str, ids: list[int], transaction: Transaction) -> int:
    sql = "SELECT id, step, record, path FROM items WHERE flow = ? AND id IN ({})" + transaction.for_update
    rows = for_all(transaction, sql, ids, old)
    for number, step, record, path in rows:
        if step != ADMIT and isinstance(item := decode(WorkItem, record), WorkItem):
            item.id, item.flow = number, new
            transaction.execute("UPDATE items SET record = ? WHERE id = ?", (pack(item), number))
            turns.update(transaction, item, time.time(), waited_for=path is not None)
    numbers = [number for number, *_ in rows]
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
