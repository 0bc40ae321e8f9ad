"""Who may write to which local path."""

from collections.abc import Sequence
from typing import NamedTuple

from pump.item import Item, pack
from pump.journal import routes
from pump.journal.admission import unpack_mark
from pump.journal.database import Transaction, for_all, insert_all
from pump.routing.versions import Answer, Tenure, Version, contest, digest

_THERE = """
    SELECT targets.key, mark, rank, item, holder, targets.claim,
           owner IS NOT NULL AND items.claim = targets.claim, landed
    FROM targets LEFT JOIN items ON items.id = holder WHERE targets.key IN ({})
"""


class Grant(NamedTuple):
    answer: Answer
    # The item and claim that last had the path, if it was cut short. Deleting its temporary file before
    # landing makes sure that a host that was only paused has nothing to rename when it wakes.
    evicts: tuple[int, int] | None = None


class _Occupant(NamedTuple):
    version: Version
    tenure: Tenure
    holder: tuple[int, int]


def key(item: Item) -> bytes:
    return digest(item.target or item.location)


def hold(transaction: Transaction, items: Sequence[Item], keep_until: float) -> list[Grant]:
    """Ask for each item's path. A grant lasts until the item's claim ends."""
    superseded = routes.standing(transaction, items)
    keys = [key(item) for item in items]
    occupants = {
        path: _Occupant(Version(unpack_mark(mark), rank, item), _tenure(holding, landed), (holder, claim))
        for path, mark, rank, item, holder, claim, holding, landed in for_all(transaction, _THERE, keys)
    }
    grants, granted = [], []
    for item, path in zip(items, keys, strict=True):
        asker, there = (item.id, item.claim), occupants.get(path)
        answer, version = Answer.GRANTED, item.version
        if asker not in superseded:
            answer = Answer.LOST
        elif superseded[asker]:
            answer = Answer.SUPERSEDED
        elif there and there.holder != asker:
            answer, version = contest(there.version, there.tenure, version)
        grants.append(Grant(answer, there.holder if there and there.tenure is Tenure.IN_DOUBT else None))
        if answer is Answer.GRANTED:
            occupants[path] = _Occupant(version, Tenure.HOLDING, asker)
            granted.append((path, pack(version.mark), version.rank, version.item, keep_until, *asker))
    insert_all(
        transaction,
        "INSERT INTO targets VALUES {} ON CONFLICT (key) DO UPDATE SET mark = excluded.mark,"
        " rank = excluded.rank, item = excluded.item, keep_until = excluded.keep_until,"
        " holder = excluded.holder, claim = excluded.claim",
        granted,
    )
    return grants


def _tenure(holding: bool | None, landed: int | None) -> Tenure:
    """`landed` is None if the holder has finished."""
    return Tenure.HOLDING if holding else Tenure.IN_DOUBT if landed == 0 else Tenure.LANDED


def give_back(transaction: Transaction, items: Sequence[Item]) -> None:
    """These items end without having landed, so the paths that they were given tell nothing."""
    for item in items:
        transaction.execute("DELETE FROM targets WHERE key = ? AND holder = ?", (key(item), item.id))
