"""How a claim ends. This is the one table of an item's transitions:

| from    | by                      | to                                                     |
|---------|-------------------------|--------------------------------------------------------|
| (none)  | admit                   | waiting                                                |
| waiting | claim                   | claimed                                                |
| waiting | claim, out of its turn  | waiting, until the file before it has ended            |
| claimed | FINISH                  | (none)                                                 |
| claimed | RETRY                   | waiting, until `due`                                   |
| claimed | RELEASE, or owner gone  | waiting, as before                                     |
| claimed | DEAD                    | dead, or waiting if only this URL was at fault         |
| dead    | duplicate, `retry now`  | waiting                                                |
| any     | a newer version lands   | marked superseded: its next or present claim finishes it |
| any     | `retry drop`            | (none)                                                 |
"""

import time
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from pump.errors import printable
from pump.item import LOCAL, WorkItem, pack
from pump.journal.database import Transaction, for_all
from pump.journal.items import path_locks, routes, turns


class ClaimEnd(Enum):
    """The ways in which a claim can end."""

    FINISH = auto()
    RETRY = auto()
    RELEASE = auto()
    DEAD = auto()
    LOST = auto()  # only as a result: the claim had ended already


class ClaimResult(NamedTuple):
    """How one claim has ended, and when its item is due again."""

    item: WorkItem
    end: ClaimEnd
    step: str = ""
    error: str = ""
    due: float | None = None  # RETRY
    link_at_fault: bool = False  # DEAD: another URL may still work
    at_once: bool = False  # RETRY: its whole origin is away


class Settled(NamedTuple):
    """How each claim really ended, and the origins at which that has made other items due."""

    ends: list[ClaimEnd]
    woken: set[str]


def settle(transaction: Transaction, flow: str, outcomes: Sequence[ClaimResult], now: float) -> Settled:
    """End the claims. A superseded item finishes whatever it hoped for."""
    superseded = routes.valid_claims(transaction, [outcome.item for outcome in outcomes])
    ends, finished, landed, woken = [], [], [], set[str]()
    for outcome in outcomes:
        item = outcome.item
        if (item.id, item.claim) not in superseded:
            ends.append(ClaimEnd.LOST)
            continue
        if outcome.end is ClaimEnd.FINISH or superseded[item.id, item.claim]:
            ends.append(ClaimEnd.FINISH)
            finished.append(item)
        else:
            ends.append(_put_back(transaction, flow, outcome, now))
            waited_for = ends[-1] is not ClaimEnd.DEAD and not _holds_up_others(transaction, outcome, now)
            woken |= turns.update(transaction, item, now, waited_for=waited_for)
        if item.landed:
            landed.append(item)
    woken |= remove(transaction, finished, now)
    _supersede(transaction, flow, landed, now)
    return Settled(ends, woken)


def _holds_up_others(transaction: Transaction, outcome: ClaimResult, now: float) -> bool:
    """Whether a file keeps failing to come. While its origin is away, only other origins' files pass."""
    item = outcome.item
    if item.landed or outcome.due is None or not turns.is_overdue(transaction, item, now):
        return False
    return not outcome.at_once or turns.keeps_other_origins_waiting(transaction, item)


def advance(transaction: Transaction, flow: str, item: WorkItem, now: float) -> tuple[bool, set[str]]:
    """Save an item's progress and keep the claim.

    Return whether it may go on, and the origins at which other items are now due. It may not if the claim has
    ended, or if a hook has given it a path at which it must wait its turn.
    """
    if (item.id, item.claim) not in routes.valid_claims(transaction, [item]):
        return False, set()
    transaction.execute(
        "UPDATE items SET record = ?, landed = ? WHERE id = ?", (pack(item), int(item.landed), item.id)
    )
    woken = turns.update(transaction, item, now)
    if item.landed:
        routes.replace(transaction, [routes.local(item.id, flow, now, urgency=item.urgency)])
        _supersede(transaction, flow, [item], now)
    return item.landed or not turns.defer(transaction, [item.id], now), woken


def remove(transaction: Transaction, items: Sequence[WorkItem], now: float | None = None) -> set[str]:
    """Delete items, and return the origins at which that has made others due."""
    numbers = [item.id for item in items]
    for_all(transaction, "DELETE FROM items WHERE id IN ({})", numbers)
    routes.remove(transaction, numbers)
    path_locks.unlock(transaction, [item for item in items if item.location and not item.landed_path])
    return turns.wake_after(transaction, items, now or time.time())


def _put_back(transaction: Transaction, flow: str, outcome: ClaimResult, now: float) -> ClaimEnd:
    item, end = outcome.item, outcome.end
    _reroute(transaction, flow, outcome, now)
    if end is ClaimEnd.DEAD and outcome.link_at_fault:
        others = transaction.execute("SELECT 1 FROM routes WHERE item = ? AND due IS NOT NULL", (item.id,))
        end = ClaimEnd.RETRY if others else ClaimEnd.DEAD
    if end is ClaimEnd.DEAD:
        transaction.execute("UPDATE routes SET due = NULL WHERE item = ?", (item.id,))
    if item.landed_path and not item.landed:
        _forget_jobs(transaction, item)
    transaction.execute(
        "UPDATE items SET owner = NULL, record = ?, landed = ?, dead = ? WHERE id = ?",
        (pack(item), int(item.landed), int(end is ClaimEnd.DEAD), item.id),
    )
    if end is not ClaimEnd.RELEASE:
        transaction.execute(
            "UPDATE items SET attempts = ?, failing_since = ?, step = ?, error = ? WHERE id = ?",
            (item.attempts, item.failing_since, outcome.step, printable(outcome.error), item.id),
        )
    return end


def _forget_jobs(transaction: Transaction, item: WorkItem) -> None:
    """The item's file is to be fetched again, so the tasks that it has not passed start afresh."""
    jobs = transaction.execute("SELECT id, task FROM jobs WHERE item = ?", (item.id,))
    stale = [job for job, task in jobs if f"task {task}" not in item.done]
    for_all(transaction, "DELETE FROM jobs WHERE id IN ({})", stale)


def _reroute(transaction: Transaction, flow: str, outcome: ClaimResult, now: float) -> None:
    item, failed = outcome.item, outcome.end is not ClaimEnd.RELEASE
    due = outcome.due if failed else now
    if item.landed:
        routes.replace(transaction, [routes.local(item.id, flow, due, retried=failed, urgency=item.urgency)])
    elif item.landed_path and item.link.origin:  # it landed once, but its file has gone
        transaction.execute("DELETE FROM routes WHERE item = ? AND origin = ?", (item.id, LOCAL))
        routes.add(
            transaction, [routes.row(item.id, flow, item.link, due, retried=failed, urgency=item.urgency)]
        )
    if failed and not item.landed:
        sql = "UPDATE routes SET retried = 1, due = ? WHERE item = ? AND link = ?"
        transaction.execute(sql, (due, item.id, routes.key(item.link)))


def _supersede(transaction: Transaction, flow: str, landed: Sequence[WorkItem], now: float) -> None:
    """Older versions go to the local queue, whose claimant clears up after them and tells of their end."""
    newest = {item.key: item.id for item in sorted(landed, key=lambda item: item.id) if item.key}
    rows = for_all(
        transaction, "SELECT id, key FROM items WHERE superseded = 0 AND key IN ({})", list(newest)
    )
    older = [number for number, key in rows if number < newest[key]]
    for_all(transaction, "UPDATE items SET superseded = 1, dead = 0 WHERE id IN ({})", older)
    routes.replace(transaction, [routes.local(number, flow, now) for number in older])
