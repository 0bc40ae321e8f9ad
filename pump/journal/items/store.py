"""The journal as one flow sees it. Each method is a whole transaction."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from pump.config.flow import Flow
from pump.events import Event, Listener
from pump.item import ADMIT, ORDER, TURN, Refusal, WorkItem
from pump.journal.database import Database, Transaction, Work, for_all
from pump.journal.items import admission, claims, path_locks, revision, routes
from pump.journal.items.admission import Candidate, RefusedArrival, Verdict
from pump.journal.items.claims import ClaimEnd, ClaimResult
from pump.journal.items.path_locks import PathLock
from pump.journal.workflow import detached

_PRUNE_AT_ONCE = 2000
_MOST_PARAMETERS = 30_000
# On a server, a transaction for one file costs more than all the rest of its journey.
_PACE = 0.05
_WORTH_A_COMMIT = 32
_LONGEST_RETENTION = 400 * 86_400


class Claimed(NamedTuple):
    """The items that one claim has brought."""

    fresh: list[WorkItem]
    retried: list[WorkItem]


class ItemStore:
    """One flow's unfinished items, and the versions that it remembers."""

    def __init__(self, database: Database, flow: Flow, *, paced: bool) -> None:
        self._database = database
        self._flow = flow.name
        self._remember = flow.remember
        # A removal comes when the origin's retention ends, and must not take another file at the same path.
        tells_owners = "remove" in flow.operations and flow.shares_paths
        self._remember_paths = max(flow.remember, _LONGEST_RETENTION) if tells_owners else flow.remember
        self._lock = f"flow {flow.name}"
        self._worth_a_commit = min(_WORTH_A_COMMIT, flow.batch // 2) if paced else 0
        self._next_commit: dict[str, float] = {}
        self._ordered = bool(flow.send) or not flow.discard  # whether the last file at a path stays anywhere
        self._has_keep = flow.has_keep
        self.on_due: Callable[[str], None] = lambda origin: None  # an item there has got its turn
        self.on_dead: Listener = lambda event: None  # a record could not be read

    async def _pace(self, stage: str, size: int) -> None:
        """Space a stage's small transactions, so that a steady feed shares them. A lone file never waits."""
        if size < self._worth_a_commit:
            if (wait := self._next_commit.get(stage, 0) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._next_commit[stage] = time.monotonic() + _PACE

    async def admit(
        self, candidates: Sequence[Candidate], refused: Sequence[RefusedArrival], now: float
    ) -> tuple[list[Verdict], range]:
        """Return a verdict on each candidate, and the ids under which the refused are in the dead list."""

        def work(transaction: Transaction) -> tuple[list[Verdict], range]:
            verdicts = admission.admit(transaction, self._flow, candidates, now, now + self._remember)
            return verdicts, admission.refuse(transaction, self._flow, refused, now)

        return await self._database.run(work, lock=self._lock)

    async def claim(
        self, origin: str, now: float, *, limit: int, retries: int, first: int = 0, skip: int = 0
    ) -> Claimed:
        """Take up to `limit` items that are due, fresh ones before retried ones.

        At most `retries` are retried ones, and `first` of those go before any fresh.
        The oldest `skip` fresh ones are passed over, unless that would leave none.
        """

        def work(transaction: Transaction) -> tuple[Claimed, list[Event]]:
            deaths: list[Event] = []

            def take(limit: int, *, retried: bool, skip: int = 0) -> list[WorkItem]:
                place = self._database.owner, self._flow, origin
                items, dead = routes.claim(
                    transaction, *place, retried=retried, due_by=now, limit=limit, skip=skip
                )
                deaths.extend(dead)
                return items

            retried = take(min(first, retries), retried=True)
            fresh = take(limit - len(retried), retried=False, skip=skip)
            retried += take(min(limit - len(fresh), retries) - len(retried), retried=True)
            return Claimed(fresh, retried), deaths

        claimed, deaths = await self._database.run(work)
        for event in deaths:
            self.on_dead(event)
        return claimed

    async def lock_paths(self, items: Sequence[WorkItem], now: float) -> list[PathLock]:
        """Ask for the items' paths."""
        await self._pace("hold", len(items))
        return await self._database.run(
            lambda t: path_locks.lock(
                t, items, now, now + self._remember_paths, ordered=self._ordered, has_keep=self._has_keep
            ),
            lock="targets",
        )

    async def has_detached_job(self, item: WorkItem) -> bool:
        return await self._database.run(lambda transaction: detached.works_on(transaction, item.id))

    async def advance(self, item: WorkItem, now: float) -> bool:
        """Save an item's progress and keep the claim. Return False if the item may not go on."""
        goes_on, woken = await self._database.run(
            lambda t: claims.advance(t, self._flow, item, now), lock=self._lock
        )
        for origin in woken:
            self.on_due(origin)
        return goes_on

    async def revise(self, revise: revision.Revise, now: float) -> None:
        """Pass every waiting or dead item through `revise`, some in each transaction."""
        after: int | None = 0
        while after is not None:
            work = partial(revision.revise_some, flow=self._flow, revise=revise, after=after, now=now)
            after = await self._database.run(work, lock=self._lock)

    async def is_claimed(self, item: WorkItem) -> bool:
        """Whether this claim on the item still stands. A host that was frozen may have lost it."""
        return (item.id, item.claim) in await self._database.run(lambda t: routes.valid_claims(t, [item]))

    async def settle(self, outcomes: Sequence[ClaimResult], now: float) -> list[ClaimEnd]:
        """End claims, and return how each really ended."""
        await self._pace("settle", len(outcomes))
        ends, woken = await self._database.run(
            lambda t: claims.settle(t, self._flow, outcomes, now), lock=self._lock
        )
        for origin in woken:
            self.on_due(origin)
        return ends

    async def release_all(self) -> None:
        """End all of this process's claims, as a crash would."""
        sql = "UPDATE items SET owner = NULL WHERE owner = ? AND flow = ?"
        await self._database.run(
            lambda t: t.execute(sql, (self._database.owner, self._flow)), lock=self._lock
        )

    async def retry_now(self, origin: str, now: float) -> None:
        """Make everything that waits for another try at this origin due."""
        sql = "UPDATE routes SET due = ? WHERE flow = ? AND origin = ? AND retried = 1 AND due > ?"
        await self._database.run(lambda t: t.execute(sql, (now, self._flow, origin, now)), lock=self._lock)

    async def next_due(self) -> dict[str, float]:
        """When the first waiting item is due at each origin that has one."""
        return await self._database.run(lambda transaction: routes.next_due(transaction, self._flow))

    async def count(self) -> int:
        """How many items are unfinished."""
        sql = "SELECT count(*) FROM items WHERE flow = ? AND dead = 0"
        [(count,)] = await self._database.run(lambda t: t.execute(sql, (self._flow,)))
        return int(count)

    async def count_left(self, among: Sequence[int]) -> int:
        """How many of these items are unfinished or dead."""
        sql = "SELECT count(*) FROM items WHERE id IN ({})"
        return sum(count for (count,) in await self._database.run(lambda t: for_all(t, sql, among)))

    async def any_untried(self, *, among: Sequence[int] | None, down: Sequence[str]) -> bool:
        """Whether any item, or one of these, has neither finished nor failed, and its origin is up."""
        down = down[:_MOST_PARAMETERS]  # the items of any others are waited for
        sql = f"""
            SELECT 1 FROM items JOIN routes ON item = id
            WHERE items.flow = ? AND dead = 0 AND attempts = 0 AND step <> '{TURN}'
            AND (owner IS NOT NULL OR origin NOT IN ({",".join(["'-'", *"?" * len(down)])}))
        """
        if among is None:
            return bool(await self._database.run(lambda t: t.execute(f"{sql} LIMIT 1", (self._flow, *down))))
        sql += "AND id IN ({}) LIMIT 1"
        return bool(await self._database.run(lambda t: for_all(t, sql, among, self._flow, *down)))

    async def any_ahead(self, item: WorkItem, at: Sequence[str], below: Sequence[str]) -> bool:
        """Whether an earlier item at one of these URLs, or below one of those, is yet to end a try."""
        places = ["subject = ?"] * len(at) + [f"substr(subject, 1, {len(url)}) = ?" for url in below]
        sql = f"""
            SELECT 1 FROM items WHERE flow = ? AND dead = 0 AND id < ?
            AND (attempts = 0 OR step = '{ORDER}' OR owner IS NOT NULL) AND ({" OR ".join(places)}) LIMIT 1
        """
        return bool(await self._database.run(lambda t: t.execute(sql, (self._flow, item.id, *at, *below))))

    async def revived_refusals(self) -> dict[int, Refusal]:
        """Refused arrivals that an operator wants judged again. They stay until they are `dismiss`ed."""
        sql = f"SELECT id, record FROM items WHERE flow = ? AND dead = 0 AND step = '{ADMIT}' LIMIT 500"

        def work(transaction: Transaction) -> dict[int, Refusal]:
            refusals = {}
            for number, record in transaction.execute(sql, (self._flow,)):
                try:
                    refusals[number] = msgspec.msgpack.decode(record, type=Refusal)
                except (msgspec.DecodeError, UnicodeError) as error:
                    routes.mark_unreadable(transaction, number, ADMIT, error, time.time())
            return refusals

        return await self._database.run(work)

    async def dismiss(self, refusals: Sequence[int]) -> None:
        sql = "DELETE FROM items WHERE id IN ({})"
        await self._database.run(lambda transaction: for_all(transaction, sql, refusals), lock=self._lock)


async def prune(database: Database, now: float) -> None:
    """Drop the versions and targets of finished items whose time is up, a slice at a time."""
    for table, user in (("versions", "item"), ("targets", "holder")):
        start: bytes | None = b""
        while start is not None:
            began = time.monotonic()
            start = await database.run(_slice_pruner(table, user, start, now), lock="targets")
            if start:
                await asyncio.sleep(20 * (time.monotonic() - began))  # the flows hardly feel it


def _slice_pruner(table: str, user: str, start: bytes, now: float) -> Work[bytes | None]:
    """Walking the table spares each file's commit an index on `keep_until`."""

    def work(transaction: Transaction) -> bytes | None:
        ahead = f"SELECT key FROM {table} WHERE key >= ? ORDER BY key LIMIT 1 OFFSET {_PRUNE_AT_ONCE}"
        end = next((key for (key,) in transaction.execute(ahead, (start,))), None)
        transaction.execute(
            f"DELETE FROM {table} WHERE key >= ? AND key < ? AND keep_until < ?"
            f" AND NOT EXISTS (SELECT 1 FROM items WHERE id = {table}.{user})",
            (start, end or b"\xff" * 17, now),
        )
        return end

    return work
