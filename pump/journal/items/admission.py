"""The transaction that comes before an ack."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from pump.announcement.wnm import is_update
from pump.config.endpoint import redact
from pump.errors import printable
from pump.events import Kind
from pump.item import ADMIT, Refusal, WorkItem, pack
from pump.journal.database import Row, Transaction, for_all, insert_all
from pump.journal.ids import new_ids
from pump.journal.items import datasets, routes, turns
from pump.journal.items.copies import Copies
from pump.routing.versions import Fingerprint, Version, judge

_REMEMBERED = """
    SELECT key, mark, rank, item FROM versions
    WHERE (keep_until >= ? OR EXISTS (SELECT 1 FROM items WHERE id = item)) AND key IN ({})
"""

_decode_mark = msgspec.msgpack.Decoder(Fingerprint).decode


def unpack_fingerprint(packed: bytes) -> Fingerprint | None:
    """None if it is damaged. Its file then counts as unknown, and is fetched again."""
    try:
        return _decode_mark(packed)
    except msgspec.DecodeError:
        return None


class Candidate(NamedTuple):
    """An item that a mask has accepted, and when it may first be tried."""

    item: WorkItem
    due: float


class RefusedArrival(NamedTuple):
    """An arrival for the dead list."""

    refusal: Refusal
    subject: str
    reason: str


class Verdict(NamedTuple):
    """The journal's decision on one candidate.

    ACCEPTED and the new item's id, or DUPLICATE or STALE and the id of the item that makes it so.
    """

    kind: Kind
    item: int


def admit(
    transaction: Transaction, flow: str, candidates: Sequence[Candidate], now: float, keep_until: float
) -> list[Verdict]:
    datasets.assign_keys(transaction, flow, [item for item, _ in candidates], now, keep_until)
    keys = [item.key for item, _ in candidates if item.key]
    rows = for_all(transaction, _REMEMBERED, keys, now)
    known = {
        key: Version(mark, rank, item)
        for key, packed, rank, item in rows
        if (mark := unpack_fingerprint(packed))
    }
    copies = Copies(transaction, flow, [item for item, _ in candidates], now, keep_until)
    verdicts, accepted, duplicates = [], [], []
    for number, (item, due) in zip(new_ids(transaction, len(candidates)), candidates, strict=True):
        kind, version = Kind.ACCEPTED, Version(item.fingerprint, item.rank, number)
        if item.key:
            if item.announcement.data_id and item.location:
                version = _keep_home(item, known.get(item.key), version)
            item.is_update = item.key in known and not known[item.key].mark.kind
            kind, version = judge(known.get(item.key), version, now)
            if kind is Kind.ACCEPTED and (original := copies.original(item, number, due)):
                # It leaves no version, so that it is judged afresh if the original is not delivered.
                kind, version = Kind.DUPLICATE, version._replace(item=original)
            else:
                known[item.key] = version
        verdicts.append(Verdict(kind, version.item))
        if kind is Kind.ACCEPTED:
            accepted.append((number, item, due))
        elif kind is Kind.DUPLICATE:
            duplicates.append((version.item, item, due))
    insert_all(
        transaction,
        "INSERT INTO items (id, flow, key, record, subject, path, turn, file) VALUES {}",
        [
            (number, flow, item.key, pack(item), redact(item.url), *turns.columns(item, now))
            for number, item, _ in accepted
        ],
    )
    routes.add(transaction, _routes(flow, accepted))
    insert_all(
        transaction,
        "INSERT INTO versions (key, mark, rank, item, keep_until) VALUES {}"
        " ON CONFLICT (key) DO UPDATE SET"
        " mark = excluded.mark, rank = excluded.rank, item = excluded.item, keep_until = excluded.keep_until",
        [(key, pack(mark), rank, item, keep_until) for key, (mark, rank, item) in known.items()],
    )
    copies.save()
    _help_unfinished(transaction, flow, duplicates, now)
    return verdicts


def _routes(flow: str, items: list[tuple[int, WorkItem, float]]) -> list[Row]:
    return [routes.row(number, flow, item.link, due, urgency=item.urgency) for number, item, due in items]


def _keep_home(item: WorkItem, known: Version | None, new: Version) -> Version:
    """WIS2's caches differ in their paths, so a deletion, or another cache's update, goes to the file."""
    announcement, home = item.announcement, known.mark.home if known else None
    elsewhere = home and home[0] != announcement.base_url and is_update(announcement)
    if home and home[1].startswith(f"{item.root}/") and (elsewhere or not item.is_file):
        item.location = home[1]
    else:
        home = announcement.base_url, item.location
    return new._replace(mark=msgspec.structs.replace(new.mark, home=home))


def _help_unfinished(
    transaction: Transaction, flow: str, duplicates: list[tuple[int, WorkItem, float]], now: float
) -> None:
    """A duplicate brings its URL to an item that has not landed, and new life to a dead one."""
    sql = "SELECT id, landed, dead FROM items WHERE superseded = 0 AND id IN ({})"
    unfinished = for_all(transaction, sql, [number for number, _, _ in duplicates])
    unlanded = {number for number, landed, _ in unfinished if not landed}
    fallbacks = [(n, item, due) for n, item, due in duplicates if n in unlanded and item.link.origin]
    routes.add(transaction, _routes(flow, fallbacks))
    revive(transaction, [number for number, _, dead in unfinished if dead], now)


def revive(transaction: Transaction, items: Sequence[int], now: float) -> None:
    """Try these items now, and give them their full time again."""
    for_all(transaction, "UPDATE items SET dead = 0, failing_since = NULL WHERE id IN ({})", items)
    for_all(transaction, "UPDATE routes SET due = ? WHERE item IN ({})", items, now)


def refuse(transaction: Transaction, flow: str, refused: Sequence[RefusedArrival], now: float) -> range:
    numbers = new_ids(transaction, len(refused))
    insert_all(
        transaction,
        "INSERT INTO items (id, flow, record, subject, dead, attempts, failing_since, step, error) VALUES {}",
        [
            (number, flow, pack(refusal), printable(subject), 1, 1, now, ADMIT, printable(reason))
            for number, (refusal, subject, reason) in zip(numbers, refused, strict=True)
        ],
    )
    return numbers
