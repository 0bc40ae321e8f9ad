"""Counting the items of a selection, and grouping their errors by cause, in a bounded time."""

import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial

import msgspec

from pump.config.endpoint import hide_secrets
from pump.journal.database import Database, Row, Transaction
from pump.journal.items.admin import ANYTHING, Selection

MOST_IDS = 10_000
_AT_ONCE = 5000
_LAST_ID = 2**63 - 1
_LONGEST_CAUSE = 200
# What differs from file to file: paths and URLs, quoted names, checksums, sizes and times.
_PARTICULAR = re.compile(
    r"""(?<!\S)\S*/\S*[^\s:,;]|"[^"]*"|(?<!\w)'[^']*'|\b(?=[a-f]*\d)[\da-f]{8,}\b"""
    r"|\d[\d,.]*(?= ?(?:bytes|m?s)\b)|\b\d[\d,]{3,}\b|(?<!\S)[\w+=]{8,}\.\.\."
)


class TimeLimit:
    """The time that a search may take, and whether it has had to stop for that."""

    def __init__(self, seconds: float | None = None) -> None:
        self.cut_short = False
        self._end = None if seconds is None else time.monotonic() + seconds

    def stops(self) -> bool:
        """Ask only when there is more to search."""
        over = self._end is not None and time.monotonic() > self._end
        self.cut_short |= over
        return over


class Survey(msgspec.Struct):
    """What a selection holds, as far as it was searched."""

    count: int = 0
    complete: bool = True
    ids: list[int] = []  # the first MOST_IDS
    last_id: int = 0
    causes: list[tuple[str, int]] = []  # the commonest first. Each is a value for `Selection.error`


async def survey(database: Database, selection: Selection, limit: TimeLimit) -> Survey:
    found, errors = Survey(), Counter[str]()
    async for rows, is_last in _slices(database, selection):
        found.count += len(rows)
        found.ids += [number for number, _ in rows[: MOST_IDS - len(found.ids)]]
        found.last_id = rows[-1][0] if rows else found.last_id
        for error, count in Counter(error for _, error in rows if error).items():
            errors[cause_of(error)] += count
        if not is_last and limit.stops():
            found.complete = False
            break
    found.causes = [(hide_secrets(cause), count) for cause, count in errors.most_common()]
    return found


def cause_of(error: str) -> str:
    """The error without what is particular to one file."""
    cause = _PARTICULAR.sub(ANYTHING, error[: 2 * _LONGEST_CAUSE])
    return cause[:_LONGEST_CAUSE] + ANYTHING * (len(cause) > _LONGEST_CAUSE)


async def _slices(database: Database, selection: Selection) -> AsyncIterator[tuple[list[Row], bool]]:
    """Each slice is a read of its own, so that other reads get their turn."""
    start = selection.after
    while start != _LAST_ID:
        rows, start = await database.read(partial(_slice, selection=selection, start=start))
        yield rows, start == _LAST_ID


def _slice(transaction: Transaction, selection: Selection, start: int) -> tuple[list[Row], int]:
    indexed = Selection(flow=selection.flow, state=selection.state, ids=selection.ids, after=start)
    where, parameters = indexed.where()
    sql = f"SELECT id FROM items WHERE {where} ORDER BY id LIMIT 1 OFFSET {_AT_ONCE}"
    end = next((number for (number,) in transaction.execute(sql, parameters)), _LAST_ID)
    where, parameters = msgspec.structs.replace(selection, after=start).where()
    sql = f"SELECT id, error FROM items WHERE {where} AND id <= ? ORDER BY id"
    return transaction.execute(sql, (*parameters, end)), end
