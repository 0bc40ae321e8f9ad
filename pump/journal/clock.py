"""Moving the journal's due times when the clock steps back, so that nothing waits out the step.

The journal records the latest time that any of its pumps has seen. A pump whose clock is behind that record,
and sees that nobody advances it, moves the times back by the difference. So it makes no difference whether
the step came while pump was down. On a shared journal, nothing is moved as long as one pump is still on the
old time: that one takes what is due. Schedules' cursors are never moved, so no time fires twice.
"""

import asyncio
import logging
import time
from functools import partial
from typing import NamedTuple

from pump.config.quantities import format_duration
from pump.journal.database import Database, Transaction
from pump.routing.versions import CLOCK_TOLERANCE

INTERVAL = 1.0
RECORD_INTERVAL = 3.0
TOLERANCE = 2.0
# How many checks in a row must find the clock behind. That lets transactions that read the clock before the
# step commit first, and gives any other pumps time to advance the record.
CHECKS_ALONE, CHECKS_SHARED = 3, 8

_TIMES = {
    "routes": ("due",),
    "items": ("failing_since", "turn"),
    "jobs": ("due",),
    "notices": ("due", "keep_until"),
}

logger = logging.getLogger("pump")


class _Check(NamedTuple):
    """What one comparison of the clock with the record has found."""

    reading: float  # the record
    seen_at: float  # when this pump first saw that record, on the monotonic clock
    behind: int = 0  # how many checks in a row have found the clock behind it
    moved: float = 0.0  # by how many seconds this check has moved the times


class Clock:
    """Compares this host's clock with the journal's record."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last = _Check(-1.0, 0.0)

    async def begin(self) -> bool:
        """Check the clock before any work begins. Return whether this is the first pump on the journal."""

        def work(transaction: Transaction) -> bool:
            if first := not transaction.execute("SELECT 1 FROM clock"):
                transaction.execute("INSERT INTO clock (reading) VALUES (?)", (time.time(),))
            return first

        first = await self._database.run(work, lock="clock")
        await self._compare(checks_alone=1)
        return first

    async def follow(self) -> None:
        """Check the clock until cancelled."""
        while True:
            await asyncio.sleep(INTERVAL)
            await self._compare(checks_alone=CHECKS_ALONE)

    async def _compare(self, checks_alone: int) -> None:
        self._last = await self._database.run(partial(_check, self._last, checks_alone), lock="clock")
        if self._last.moved:
            step = format_duration(self._last.moved)
            logger.warning("the clock has gone back by %s, and so have the times at which work is due", step)


def _check(last: _Check, checks_alone: int, transaction: Transaction) -> _Check:
    """Advance the record, or move the times if the clock has been behind it for long enough."""
    [(reading, pumps)] = transaction.execute("SELECT reading, (SELECT count(*) FROM leases) FROM clock")
    now, monotonic = time.time(), time.monotonic()
    if reading != last.reading:
        last = _Check(reading, monotonic)
    age = monotonic - last.seen_at
    step = reading + age - now
    if step <= TOLERANCE:
        if now - reading < RECORD_INTERVAL:
            return _Check(reading, last.seen_at)
        step = 0.0
    elif last.behind + 1 < (CHECKS_SHARED if pumps > 1 else checks_alone):
        return _Check(reading, last.seen_at, last.behind + 1)
    else:
        _move_back(transaction, step, now - age - RECORD_INTERVAL, now)
    transaction.execute("UPDATE clock SET reading = ?", (now,))
    return _Check(now, monotonic, moved=step)


def _move_back(transaction: Transaction, step: float, since: float, now: float) -> None:
    """Subtract the step from each time, except those from `since` to `now`, which the new clock has given."""
    for table, columns in _TIMES.items():
        for column in columns:
            sql = f"UPDATE {table} SET {column} = {column} - ? WHERE {column} NOT BETWEEN ? AND ?"
            transaction.execute(sql, (step, since, now))
    for cause, effect in (("opened", "deadline"), ("changed", "fetch_due")):
        sql = f"UPDATE sets SET {cause} = {cause} - ?, {effect} = {effect} - ?"
        transaction.execute(f"{sql} WHERE {cause} NOT BETWEEN ? AND ?", (step, step, since, now))
    for table in ("versions", "targets"):  # a time that is now in the future must block no later version
        transaction.execute(f"UPDATE {table} SET rank = NULL WHERE rank > ?", (now + CLOCK_TOLERANCE,))
