"""Sets and their members. This is the one table of a set's transitions:

| from          | by                                          | to       |
|---------------|---------------------------------------------|----------|
| (none)        | its first member, its schedule, a backfill  | open     |
| open          | its deadline                                | expired  |
| open, expired | its last required member, or a skip         | complete |
| open, expired | a cancel                                    | (none)   |
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from operator import methodcaller
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from pump.config.triggers import Key, agree, describe
from pump.item import ADMIT, WorkItem
from pump.journal.database import Database, Row, Transaction, for_all, insert_all
from pump.journal.decoding import Undecodable, decode
from pump.routing.versions import digest

if TYPE_CHECKING:
    from pump.config.sets import FileSet
    from pump.config.settings import Settings

SetState = Literal["open", "expired", "complete"]
MemberState = Literal["done", "under way", "failed", "missing", "optional"]

_ITEMS_AT_ONCE = 2000


class SetInstance(NamedTuple):
    """One key of a set."""

    id: bytes
    name: str
    key: Key
    state: SetState
    opened: float
    changed: float
    deadline: float | None
    fetch_due: float | None
    backfill: int
    counted: int  # of its required members
    damage: str = ""  # why its key cannot be read, if so; the key is then empty


class SetView(msgspec.Struct, frozen=True, kw_only=True):
    """One key of a set, as an operator sees it. The key's values come from a feed."""

    name: str
    flow: str
    key: Key
    state: SetState
    opened: float
    changed: float
    deadline: float | None
    have: int  # of the required members
    required: int
    missing: list[str]  # the required members that are not done
    axes: dict[str, tuple[str, ...]]  # a member's name is one value of each, joined by "/"
    members: dict[str, MemberState]  # in the order of the axes; the last varies fastest
    error: str = ""  # why its key cannot be read, if so


def _select(transaction: Transaction, where: str, *parameters: object) -> list[SetInstance]:
    rows = transaction.execute(
        f"SELECT {', '.join(SetInstance._fields[:-1])} FROM sets WHERE {where}", parameters
    )
    return [_cycle(row) for row in rows]


def _cycle(row: Row) -> SetInstance:
    number, name, record, *rest = row
    if isinstance(key := decode(Key, record), Undecodable):
        return SetInstance(number, name, {}, *rest)._replace(damage=str(key))
    return SetInstance(number, name, key, *rest)


def find(transaction: Transaction, instance: SetInstance) -> SetInstance | None:
    """Read an instance again, as it is now."""
    return next(iter(_select(transaction, "id = ?", instance.id)), None)


def incomplete(transaction: Transaction, name: str) -> list[SetInstance]:
    return _select(transaction, "name = ? AND state <> 'complete'", name)


def agreeing(transaction: Transaction, name: str, key: Key) -> list[SetInstance]:
    """The set's instances whose keys agree with this one, the oldest first."""
    found = _select(transaction, "name = ? ORDER BY opened", name)
    return [instance for instance in found if not instance.damage and agree(key, instance.key)]


def due(transaction: Transaction, now: float) -> list[SetInstance]:
    """The instances whose deadline, or time to fetch their missing members, has come."""
    return _select(transaction, "deadline <= ? OR fetch_due <= ?", now, now)


def ensure(transaction: Transaction, spec: FileSet, key: Key, since: float, now: float) -> SetInstance:
    """The set of this key, which is opened if it is new, and mended if its stored key is damaged."""
    number = digest(spec.name, describe(key))
    transaction.execute(
        "INSERT INTO sets (id, name, key, state, opened, changed, deadline, fetch_due)"
        " VALUES (?, ?, ?, 'open', ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING",
        (number, spec.name, msgspec.msgpack.encode(key), since, now, since + spec.deadline, now + spec.quiet),
    )
    [instance] = _select(transaction, "id = ?", number)
    if instance.damage:
        update(transaction, instance, key=msgspec.msgpack.encode(key))
    return instance._replace(key=key, damage="") if instance.damage else instance


def update(transaction: Transaction, instance: SetInstance, **changes: object) -> None:
    columns = ", ".join(f"{column} = ?" for column in changes)
    transaction.execute(f"UPDATE sets SET {columns} WHERE id = ?", (*changes.values(), instance.id))


def add_members(transaction: Transaction, instance: SetInstance, members: Sequence[str]) -> set[str]:
    """Return those that are new."""
    sql = "SELECT name FROM members WHERE set_id = ? AND name IN ({})"
    new = set(members) - {name for (name,) in for_all(transaction, sql, members, instance.id)}
    insert_all(transaction, "INSERT INTO members VALUES {}", [(instance.id, member) for member in new])
    return new


def remove(transaction: Transaction, instance: SetInstance) -> None:
    transaction.execute("DELETE FROM members WHERE set_id = ?", (instance.id,))
    transaction.execute("DELETE FROM sets WHERE id = ?", (instance.id,))


def members(transaction: Transaction, instance: SetInstance) -> set[str]:
    return {
        name for (name,) in transaction.execute("SELECT name FROM members WHERE set_id = ?", (instance.id,))
    }


def missing(transaction: Transaction, spec: FileSet, instance: SetInstance) -> list[str]:
    have = members(transaction, instance)
    return [member for member in spec.required if member not in have]


def prune(transaction: Transaction, before: float, now: float) -> None:
    old = "changed < ? AND (deadline IS NULL OR deadline < ?)"
    transaction.execute(
        f"DELETE FROM members WHERE set_id IN (SELECT id FROM sets WHERE {old})", (before, now)
    )
    transaction.execute(f"DELETE FROM sets WHERE {old}", (before, now))


def identify(spec: FileSet, item: WorkItem) -> tuple[Key, str] | None:
    """A file is the member that it landed as, whatever a task has renamed it to since."""
    landed_as = item.landed_path[len(item.root) :].lstrip("/")
    return (spec.identify(landed_as) if landed_as else None) or spec.identify(item.local_path)


async def unfinished(database: Database, flow: str | None) -> AsyncIterator[list[tuple[WorkItem, bool]]]:
    """The unfinished files of one flow or of all, and whether each is dead, a slice at a time.

    An item that cannot be decoded is left out: the dead list reports it.
    """
    # The || keeps the flow's index out of use: it is not in order of id, so each slice would sort it all.
    narrowing, parameters = ("AND flow || '' = ?", [flow]) if flow else ("", [])
    sql = f"""
        SELECT id, record, dead FROM items WHERE id > ? {narrowing} AND step <> '{ADMIT}'
        ORDER BY id LIMIT {_ITEMS_AT_ONCE}
    """
    last = 0
    while rows := await database.read(methodcaller("execute", sql, (last, *parameters))):
        last, found = rows[-1][0], []
        for number, record, dead in rows:
            if isinstance(item := decode(WorkItem, record), WorkItem) and item.is_file:
                item.id = number
                found.append((item, bool(dead)))
        yield found


async def overview(
    database: Database, settings: Settings, limit: int, name: str | None = None
) -> list[SetView]:
    """The open sets, then those that ended last."""
    names = [name] if name else list(settings.sets)

    def work(transaction: Transaction) -> list[tuple[SetInstance, set[str]]]:
        where = f"name IN ({','.join('?' * len(names))}) ORDER BY state <> 'open', opened DESC LIMIT ?"
        return [
            (instance, members(transaction, instance))
            for instance in _select(transaction, where, *names, limit)
        ]

    instances = await database.read(work) if names else []
    coming: dict[tuple[str, str], dict[str, MemberState]] = {}
    for spec in (settings.sets[each] for each in {c.name for c, _ in instances if c.state != "complete"}):
        # A glance must stay cheap, so members far back in a long queue show as missing.
        async for items in unfinished(database, settings.find_flow(spec.flow).name):
            for item, dead in items:
                if found := identify(spec, item):
                    states = coming.setdefault((spec.name, describe(found[0])), {})
                    states[found[1]] = "failed" if dead else "under way"
            break
    return [_view(settings, c, have, coming.get((c.name, describe(c.key)), {})) for c, have in instances]


def _view(
    settings: Settings, instance: SetInstance, have: set[str], coming: dict[str, MemberState]
) -> SetView:
    spec = settings.sets[instance.name]
    lacking = [member for member in spec.required if member not in have]
    states: dict[str, MemberState] = dict.fromkeys(spec.roster, "optional")
    states.update(dict.fromkeys(lacking, "missing"))
    states.update(coming)
    states.update(dict.fromkeys(have.intersection(states), "done"))
    return SetView(
        name=instance.name,
        flow=settings.find_flow(spec.flow).name,
        key=instance.key,
        state=instance.state,
        opened=instance.opened,
        changed=instance.changed,
        deadline=instance.deadline,
        have=len(spec.required) - len(lacking),
        required=len(spec.required),
        missing=lacking,
        axes=spec.axes,
        members=states,
        error=instance.damage,
    )
