"""Counting the members of sets, fetching those that never came, and giving up on them."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from urllib.parse import quote

from pump.announcement import Announcement
from pump.background import in_thread
from pump.config.sets import FileSet
from pump.config.tasks import ENDED
from pump.config.triggers import Key, describe
from pump.config.workflow import stages_of
from pump.errors import printable
from pump.events import Event, Events, Kind
from pump.item import WorkItem
from pump.journal import cursors
from pump.journal.database import Transaction
from pump.journal.workflow import processed_files, sets
from pump.journal.workflow.outcomes import Outcome
from pump.journal.workflow.sets import SetInstance
from pump.workflow import files
from pump.workflow.graph import TaskGraph

# Gives a flow announcements that count only where it knows no version, and that any later one replaces.
FetchMissing = Callable[[str, Sequence[Announcement]], Awaitable[list[Event]]]

MOST_NAMES = 1000  # of missing members, in an event or an argument
FETCH_TIMEOUT = 30.0  # no other pump fetches for the same set meanwhile
_AT_ONCE = 500


class SetTracker:
    """The sets of one version of the settings."""

    def __init__(self, chain: TaskGraph, events: Events, fetch: FetchMissing, started: float) -> None:
        self._chain = chain
        self._events = events
        self._fetch = fetch
        self._started = started
        self._specs = chain.settings.sets
        self._flows = {name: chain.settings.find_flow(spec.flow) for name, spec in self._specs.items()}
        self._known_since: dict[str, float] = {}

    def of_flow(self, flow: str) -> list[FileSet]:
        return [spec for name, spec in self._specs.items() if self._flows[name].name == flow]

    async def count(self, item: WorkItem) -> bool:
        """Count an item into its sets, and return whether that completed one."""
        completed = False
        for spec in self.of_flow(item.flow):
            if found := sets.identify(spec, item):
                completed |= await self._commit(partial(self._add, spec, found[0], [found[1]]))
        return completed

    async def _commit(self, work: Callable[[Transaction], list[Event]]) -> bool:
        """Run the work and file the notices of its events, in one transaction. Return whether it had any."""

        def with_notices(transaction: Transaction) -> list[Event]:
            events = work(transaction)
            for event in events:
                self._chain.notices.add(transaction, event)
            return events

        events = await self._chain.commit(with_notices)
        for event in events:
            self._events.emit(event)
        return bool(events)

    def _add(self, spec: FileSet, key: Key, members: Sequence[str], transaction: Transaction) -> list[Event]:
        now = time.time()
        instance = sets.ensure(transaction, spec, key, now, now)
        count = instance.counted + len(sets.add_members(transaction, instance, members) & spec.required_set)
        if instance.state == "complete":
            return []
        if not instance.counted:
            self._chain.expect(transaction, spec.name, key)
        if count >= len(spec.required) or not members:  # other settings may have counted other members
            count = len(spec.required) - len(sets.missing(transaction, spec, instance))
        if count < len(spec.required):
            heard = (
                {"changed": now, "fetch_due": now + spec.quiet} if members and not instance.backfill else {}
            )
            sets.update(transaction, instance, counted=count, **heard)
            return []
        complete(transaction, self._chain, instance, count)
        return [self._event(Kind.SET_COMPLETE, instance, f"all {len(spec.required):,} members are there")]

    def _event(self, kind: Kind, instance: SetInstance, detail: str) -> Event:
        return Event(
            kind,
            self._flows[instance.name].name,
            printable(describe(instance.key)),
            detail,
            step=instance.name,
        )

    async def begin(self) -> None:
        """The settings may ask for fewer members than they did."""
        for name, spec in self._specs.items():
            first_seen = partial(cursors.first_seen, cursor=f"set {name}", now=time.time())
            self._known_since[name] = await self._chain.commit(first_seen)
            await self._commit(partial(self._recount, spec))

    def _recount(self, spec: FileSet, transaction: Transaction) -> list[Event]:
        instances = sets.incomplete(transaction, spec.name)
        instances = [instance for instance in instances if not instance.damage]
        return [event for instance in instances for event in self._add(spec, instance.key, [], transaction)]

    async def tick(self, now: float, *, drained: bool = False) -> bool:
        """Return whether a set has ended."""
        if not self._specs:
            return False
        due = await self._chain.database.run(lambda t: sets.due(t, now))
        ended = False
        for instance in (instance for instance in due if instance.name in self._specs):
            # After a start, what looks like silence may be a backlog that the broker has kept.
            listened = drained or not 0 <= now - self._started < self._specs[instance.name].quiet
            if (listened or instance.backfill) and await self._chain.commit(
                partial(_begin_fetch, instance, now)
            ):
                ended |= await self._fetch_missing(instance)
                await self._chain.commit(partial(_end_fetch, instance, now))
            ended |= await self._commit(partial(self._expire, instance, now))
        return ended

    def _expire(self, instance: SetInstance, now: float, transaction: Transaction) -> list[Event]:
        found = sets.find(transaction, instance)
        if not found or found.deadline is None or found.deadline > now:
            return []
        spec = self._specs[instance.name]
        lacking = sets.missing(transaction, spec, instance)
        names = " ".join(lacking[:MOST_NAMES]) + (" ..." if len(lacking) > MOST_NAMES else "")
        sets.update(transaction, instance, state="expired", changed=now, deadline=None)
        detail = f"{len(lacking):,} of {len(spec.required):,} members are missing: {names}"
        if instance.damage:
            detail += f"; no task follows, since {instance.damage}"
        else:
            for name in ("expired", ENDED):
                self._chain.announce(transaction, Outcome(spec.name, name, instance.key, {"missing": names}))
        return [self._event(Kind.SET_EXPIRED, instance, detail)]

    async def _fetch_missing(self, instance: SetInstance) -> bool:
        """Count what is here already, and fetch what has no item. Return whether that completed the set."""
        spec, flow = self._specs[instance.name], self._flows[instance.name]
        if instance.damage:
            detail = f"a key of this set is unknown, so nothing is fetched for it: {instance.damage}"
            self._events.emit(self._event(Kind.ALARM, instance, detail))
            return False
        # In this order, a member that moves on meanwhile is seen at its next place.
        here = await self._on_disk(spec, instance)
        coming = set()
        async for items in sets.unfinished(self._chain.database, flow.name):
            found = (sets.identify(spec, item) for item, _ in items)
            coming |= {member for key, member in filter(None, found) if key == instance.key}
        if here - coming and await self._commit(
            partial(self._add, spec, instance.key, sorted(here - coming))
        ):
            return True
        lacking = await self._chain.database.run(
            lambda transaction: sets.missing(transaction, spec, instance)
        )
        wanted = [member for member in lacking if member not in coming] if spec.fetch_missing else []
        verdicts: list[Event] = []
        for start in range(0, len(wanted), _AT_ONCE):
            some = [_announcement(spec, instance.key, member) for member in wanted[start : start + _AT_ONCE]]
            verdicts += await self._fetch(flow.name, some)
        if wanted and len(verdicts) == len(wanted):  # else a reload has removed the flow
            self._events.emit(
                self._event(
                    Kind.SET_FETCHING, instance, _summary(wanted, verdicts) + self._unmatched(spec, verdicts)
                )
            )
        return False

    def _unmatched(self, spec: FileSet, verdicts: Sequence[Event]) -> str:
        roots = [f"{root}/" for root in self._flows[spec.name].roots]
        paths = [verdict.path for verdict in verdicts if verdict.path and verdict.kind is Kind.ACCEPTED]
        unmatched = [
            path for path in paths if not any(spec.identify(path.removeprefix(root)) for root in roots)
        ]
        if not unmatched:
            return ""
        reason = "match does not find them where they land"
        return f"; {len(unmatched):,} will not count, since {reason}: {unmatched[0]}"

    async def _on_disk(self, spec: FileSet, instance: SetInstance) -> set[str]:
        """The members that the flow and its tasks were done with before there was a set to count them."""
        known_since = self._known_since[spec.name]
        if not instance.backfill and instance.opened > known_since + spec.deadline:
            return set()
        members = set()
        for root in map(str, self._flows[spec.name].roots):
            try:
                found = await in_thread(files.scan, self._chain.settings, root, spec.identify)
            except OSError:  # then they are fetched
                continue
            old = [
                path
                for path, stamp in found.items()
                if instance.backfill or stamp.ctime_ns < known_since * 1e9
            ]
            for path in await self._chain.database.run(partial(self._worked_on, spec, root, old)):
                if (member := spec.identify(path[len(root) + 1 :])) and member[0] == instance.key:
                    members.add(member[1])
        return members

    def _worked_on(self, spec: FileSet, root: str, paths: list[str], transaction: Transaction) -> list[str]:
        names = (name for stage in stages_of(self._flows[spec.name]) for name in stage)
        for task in filter(None, map(self._chain.active.get, names)):
            for each in self._chain.fan_outs[task.name]:
                done = processed_files.find(transaction, task.name, each, paths)
                paths = [
                    p
                    for p in paths
                    if p in done or (task.match and not task.match.search_or_skip(p[len(root) + 1 :]))
                ]
        return paths


def complete(
    transaction: Transaction, chain: TaskGraph, instance: SetInstance, count: int, root: int = 0
) -> None:
    """End a set as complete with this many of its members, and start what follows it."""
    changes = {"state": "complete", "changed": time.time(), "deadline": None, "fetch_due": None}
    sets.update(transaction, instance, counted=count, **changes)
    chain.announce(transaction, Outcome(instance.name, "complete", instance.key), root)
    chain.announce(transaction, Outcome(instance.name, ENDED, instance.key), root)


def backfill(transaction: Transaction, spec: FileSet, key: Key, now: float) -> bool:
    """Have a set look for its members at once. Return False if it is complete already."""
    instance = sets.ensure(transaction, spec, key, now, now)
    if instance.state != "complete":
        sets.update(transaction, instance, changed=now, fetch_due=now, backfill=1)
    return instance.state != "complete"


def _begin_fetch(instance: SetInstance, now: float, transaction: Transaction) -> bool:
    found = sets.find(transaction, instance)
    if due := found and found.fetch_due is not None and found.fetch_due <= now:
        sets.update(transaction, instance, fetch_due=now + FETCH_TIMEOUT)
    return bool(due)


def _end_fetch(instance: SetInstance, now: float, transaction: Transaction) -> None:
    """The items are retried by themselves. Only another member, or a backfill, brings another turn."""
    if (found := sets.find(transaction, instance)) and found.fetch_due == now + FETCH_TIMEOUT:
        sets.update(transaction, instance, fetch_due=None, backfill=0)


def _announcement(spec: FileSet, key: Key, member: str) -> Announcement:
    assert spec.fetch_missing
    fields = {name: quote(value) for name, value in (key | spec.roster[member]).items()}
    return Announcement.from_url(spec.fetch_missing.fill(fields))


def _summary(members: Sequence[str], verdicts: Sequence[Event]) -> str:
    taken = [member for member, v in zip(members, verdicts, strict=True) if v.kind is Kind.ACCEPTED]
    others = Counter(f"{v.kind} ({v.detail})" for v in verdicts if v.kind is not Kind.ACCEPTED)
    names = " ".join(taken[:10]) + (" ..." if len(taken) > 10 else "")
    parts = [f"{len(taken):,} that had no item: {names}"] if taken else []
    return "; ".join(parts + [f"{count:,} cannot be fetched: {why}" for why, count in others.items()])
