"""Pages of jobs and sets for an operator, with trouble first and a count of all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from pump.config.sets import FileSet
from pump.config.triggers import Key, describe
from pump.item import ADMIT, WorkItem
from pump.journal.database import Transaction
from pump.journal.decoding import decode
from pump.journal.workflow import sets
from pump.routing.versions import digest

ITEMS_SEARCHED = 2000  # of the dead, and of the waiting
_TROUBLE_FIRST = "CASE state WHEN 'expired' THEN 0 WHEN 'open' THEN 1 ELSE 2 END, opened DESC"


class SetRow(msgspec.Struct, frozen=True):
    """One key of a set, without its members."""

    name: str
    key: Key
    state: sets.SetState
    opened: float
    changed: float  # of a complete one: when it became so
    deadline: float | None
    have: int
    required: int


class SetRows(msgspec.Struct, frozen=True):
    """Some keys of sets, and how many there are in each state."""

    rows: list[SetRow] = []
    counts: dict[str, int] = {}


def list_sets(
    transaction: Transaction,
    specs: Mapping[str, FileSet],
    limit: int,
    offset: int = 0,
    *,
    state: sets.SetState | None = None,
) -> SetRows:
    """The expired, then the open, then the complete, each with the newest first."""
    if not specs:
        return SetRows()
    names = f"name IN ({','.join('?' * len(specs))})"
    counts = transaction.execute(f"SELECT state, count(*) FROM sets WHERE {names} GROUP BY state", [*specs])
    where = f"{names} AND state LIKE ? ORDER BY {_TROUBLE_FIRST} LIMIT ? OFFSET ?"
    rows = _set_rows(transaction, specs, where, [*specs, state or "%", limit, offset])
    return SetRows([row for row, _ in rows], dict(counts))


def find_set(transaction: Transaction, spec: FileSet, key: Key) -> tuple[SetRow, set[str]] | None:
    """One key of a set, and the members that it has."""
    rows = _set_rows(transaction, {spec.name: spec}, "id = ?", [digest(spec.name, describe(key))], True)
    return next(iter(rows), None)


def _set_rows(
    transaction: Transaction,
    specs: Mapping[str, FileSet],
    where: str,
    parameters: Sequence[object],
    with_members: bool = False,
) -> list[tuple[SetRow, set[str]]]:
    found = []
    sql = f"SELECT id, name, key, state, opened, changed, deadline FROM sets WHERE {where}"
    for number, name, record, state, opened, changed, deadline in transaction.execute(sql, parameters):
        required, members = specs[name].required, set[str]()
        if with_members or state != "complete":
            members = {
                m for (m,) in transaction.execute("SELECT name FROM members WHERE set_id = ?", [number])
            }
        have = len(required) if state == "complete" else len(members.intersection(required))
        key = key if isinstance(key := decode(Key, record), dict) else {}
        found.append((SetRow(name, key, state, opened, changed, deadline, have, len(required)), members))
    return found


class MemberItems(NamedTuple):
    """The unfinished item of each member that has one, and whether all of the flow's items were searched."""

    ids: dict[str, int]
    complete: bool


def member_items(transaction: Transaction, spec: FileSet, key: Key, flow: str) -> MemberItems:
    ids, complete = {}, True
    sql = (
        f"SELECT id, record FROM items WHERE flow = ? AND dead = ? AND step <> '{ADMIT}' ORDER BY id LIMIT ?"
    )
    for dead in (1, 0):
        rows = transaction.execute(sql, (flow, dead, ITEMS_SEARCHED))
        complete &= len(rows) < ITEMS_SEARCHED
        for number, record in rows:
            item = decode(WorkItem, record)
            if isinstance(item, WorkItem) and (found := sets.identify(spec, item)) and found[0] == key:
                ids[found[1]] = number
    return MemberItems(ids, complete)
