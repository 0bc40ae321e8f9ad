"""Who may write to which local path."""

from collections.abc import Sequence
from typing import NamedTuple

from pump.announcement import Operation
from pump.item import Item, pack
from pump.journal import routes
from pump.journal.admission import unpack_mark
from pump.journal.database import Transaction, for_all, insert_all
from pump.routing.versions import Answer, Tenure, Version, contest, digest

_THERE = """
    SELECT targets.key, mark, rank, item, holder, targets.claim, targets.flow, targets.file,
           owner IS NOT NULL AND items.claim = targets.claim, landed, dead + superseded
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
    flow: str | None
    file: bytes | None


def key(item: Item) -> bytes:
    return digest(item.target or item.location)


def hold(
    transaction: Transaction, items: Sequence[Item], now: float, keep_until: float, *, ordered: bool
) -> list[Grant]:
    """Ask for each item's path. A grant lasts until the item's claim ends."""
    superseded = routes.standing(transaction, items)
    keys = [key(item) for item in items]
    occupants = {
        path: _Occupant(Version(mark, rank, item), _tenure(*state), (holder, claim), flow, file)
        for path, packed, rank, item, holder, claim, flow, file, *state in for_all(transaction, _THERE, keys)
        if (mark := unpack_mark(packed))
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
            answer, version = _contest(there, item, now, ordered)
        grants.append(Grant(answer, there.holder if there and there.tenure is Tenure.IN_DOUBT else None))
        if answer is Answer.GRANTED:
            occupants[path] = _Occupant(version, Tenure.HOLDING, asker, item.flow, item.file_id)
            granted.append(
                (path, pack(version.mark), *version[1:], keep_until, *asker, item.flow, item.file_id)
            )
    insert_all(
        transaction,
        "INSERT INTO targets (key, mark, rank, item, keep_until, holder, claim, flow, file) VALUES {}"
        " ON CONFLICT (key) DO UPDATE SET mark = excluded.mark,"
        " rank = excluded.rank, item = excluded.item, keep_until = excluded.keep_until,"
        " holder = excluded.holder, claim = excluded.claim, flow = excluded.flow, file = excluded.file",
        granted,
    )
    return grants


def _contest(there: _Occupant, item: Item, now: float, ordered: bool) -> tuple[Answer, Version]:
    same_file = None in (there.file, item.file_id) or there.file == item.file_id
    tenure, same_flow = there.tenure, there.flow == item.flow
    if tenure is Tenure.UNFINISHED and not same_flow:  # one flow's trouble holds up no other
        tenure = Tenure.LANDED
    removes = item.operation in (Operation.REMOVE, Operation.RMDIR)
    if (
        removes
        and same_flow
        and not same_file
        and not there.version.mark.kind
        and tenure is not Tenure.HOLDING
    ):
        return Answer.NOT_ITS_FILE, there.version
    return contest(
        there.version.as_of(now), tenure, item.version.as_of(now), same_file=same_file, ordered=ordered
    )


def _tenure(holding: bool | None, landed: int | None, ended: int | None) -> Tenure:
    """All three are None if the holder has finished."""
    if holding:
        return Tenure.HOLDING
    return Tenure.IN_DOUBT if landed == 0 else Tenure.UNFINISHED if ended == 0 else Tenure.LANDED


def give_back(transaction: Transaction, items: Sequence[Item]) -> None:
    """These items end without having landed, so the paths that they were given tell nothing."""
    for item in items:
        transaction.execute("DELETE FROM targets WHERE key = ? AND holder = ?", (key(item), item.id))
