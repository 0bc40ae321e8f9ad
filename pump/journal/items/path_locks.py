"""Who may write to which local path."""

from collections.abc import Sequence
from typing import NamedTuple

from pump.announcement import Operation
from pump.item import WorkItem, pack
from pump.journal import kept
from pump.journal.database import Transaction, for_all, insert_all
from pump.journal.items import routes
from pump.journal.items.admission import unpack_fingerprint
from pump.routing.versions import HolderState, LockResult, Version, contest, digest

_THERE = """
    SELECT targets.key, mark, rank, item, holder, targets.claim, targets.flow, targets.file,
           owner IS NOT NULL AND items.claim = targets.claim, landed, dead + superseded
    FROM targets LEFT JOIN items ON items.id = holder WHERE targets.key IN ({})
"""


class PathLock(NamedTuple):
    """The answer to an item that asks for its path."""

    result: LockResult
    # The item and claim that last had the path, if it was cut short. Deleting its temporary file before
    # landing makes sure that a host that was only paused has nothing to rename when it wakes.
    evicts: tuple[int, int] | None = None


class _Occupant(NamedTuple):
    """The item that was last given a path."""

    version: Version
    holder_state: HolderState
    holder: tuple[int, int]
    flow: str | None
    file: bytes | None


def key(item: WorkItem) -> bytes:
    return digest(item.landed_path or item.location)


def lock(
    transaction: Transaction,
    items: Sequence[WorkItem],
    now: float,
    keep_until: float,
    *,
    ordered: bool,
    has_keep: bool,
) -> list[PathLock]:
    """Ask for each item's path. A grant lasts until the item's claim ends."""
    superseded = routes.valid_claims(transaction, items)
    keys = [key(item) for item in items]
    occupants = {
        path: _Occupant(Version(mark, rank, item), _holder_state(*state), (holder, claim), flow, file)
        for path, packed, rank, item, holder, claim, flow, file, *state in for_all(transaction, _THERE, keys)
        if (mark := unpack_fingerprint(packed))
    }
    being_deleted = kept.being_deleted(transaction, now) if has_keep else ()
    grants, granted = [], []
    for item, path in zip(items, keys, strict=True):
        asker, there = (item.id, item.claim), occupants.get(path)
        answer, version = LockResult.GRANTED, item.version
        if asker not in superseded:
            answer = LockResult.LOST
        elif superseded[asker]:
            answer = LockResult.SUPERSEDED
        elif path in being_deleted:
            answer = LockResult.BUSY
        elif there and there.holder != asker:
            answer, version = _contest(there, item, now, ordered)
        grants.append(
            PathLock(answer, there.holder if there and there.holder_state is HolderState.IN_DOUBT else None)
        )
        if answer is LockResult.GRANTED:
            occupants[path] = _Occupant(version, HolderState.HOLDING, asker, item.flow, item.file_id)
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


def _contest(there: _Occupant, item: WorkItem, now: float, ordered: bool) -> tuple[LockResult, Version]:
    same_file = None in (there.file, item.file_id) or there.file == item.file_id
    holder_state, same_flow = there.holder_state, there.flow == item.flow
    if holder_state is HolderState.UNFINISHED and not same_flow:  # one flow's failure holds up no other
        holder_state = HolderState.LANDED
    removes = item.operation in (Operation.REMOVE, Operation.RMDIR)
    if (
        removes
        and same_flow
        and not same_file
        and not there.version.mark.kind
        and holder_state is not HolderState.HOLDING
    ):
        return LockResult.NOT_ITS_FILE, there.version
    return contest(
        there.version.as_of(now), holder_state, item.version.as_of(now), same_file=same_file, ordered=ordered
    )


def _holder_state(holding: bool | None, landed: int | None, ended: int | None) -> HolderState:
    """All three are None if the holder has finished."""
    if holding:
        return HolderState.HOLDING
    return (
        HolderState.IN_DOUBT if landed == 0 else HolderState.UNFINISHED if ended == 0 else HolderState.LANDED
    )


def unlock(transaction: Transaction, items: Sequence[WorkItem]) -> None:
    """These items end without having landed, so the paths that they were given tell nothing."""
    for item in items:
        transaction.execute("DELETE FROM targets WHERE key = ? AND holder = ?", (key(item), item.id))
