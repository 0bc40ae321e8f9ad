"""One pass over the files that a flow keeps: delete those that are too old, then those beyond its size."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial

import msgspec

from pump.background import in_thread
from pump.config.quantities import format_duration
from pump.config.settings import Settings
from pump.errors import DirectoryError, PermanentError, explain
from pump.events import Event, Kind
from pump.flow.keep.ages import AGES
from pump.flow.keep.limits import Limits
from pump.flow.keep.watchers import unseen
from pump.fs import atomic, tree
from pump.fs.deletion import plain_file, remove_empty_directories
from pump.fs.mounts import Mounts
from pump.journal import kept, needs
from pump.journal.database import Database, Transaction
from pump.journal.kept import KeptFile, LocalFile, Position

PAGE = 10_000  # files, for which the unfinished items and jobs are read once
GROUP = 200  # files, which are locked together
LOCK_TIME = 30.0  # nothing lands on their paths for this long, if the pump dies meanwhile
DELETE_TIME = 10.0  # less than that, so that a host that was frozen deletes nothing when it wakes

_GONE = "it has gone"


class Fate(StrEnum):
    """What a pass does with a file that is due."""

    DELETED = "deleted"
    NEEDED = "needed"  # it is looked at again in the next pass
    FAILED = "failed"  # that too
    POSTPONED = "postponed"  # that too: an item or another pump is at its path
    FORGOTTEN = "forgotten"  # it has gone, or is no longer the file that pump left


class Decision(msgspec.Struct, frozen=True):
    """The fate of one file."""

    flow: str
    path: str
    size: int
    arrived: float
    fate: Fate
    reason: str
    item: int
    url: str

    def event(self) -> Event:
        return Event(Kind.DELETED, self.flow, self.url, self.reason, self.item, self.path, size=self.size)


class Sweep:
    """One pass over the files that `keep` may delete.

    It reads only the rows that are due. Several pumps may make one at the same time.
    """

    def __init__(
        self,
        limits: Limits,
        settings: Settings,
        database: Database,
        mounts: Mounts,
        report: Callable[[Decision], None],
        *,
        dry_run: bool = False,
    ) -> None:
        self._limits = limits
        self._settings = settings
        self._database = database
        self._mounts = mounts
        self._report = report
        self._dry_run = dry_run
        self._passed: set[bytes] = set()  # the rows that this pass has dealt with, and that are still there
        # The bytes among them that count as gone: no newer file must pay for one that could not be deleted.
        self._written_off = 0

    async def run(self) -> None:
        limits = self._limits
        for mask in await self._database.run(partial(kept.sizes, flow=limits.flow)):
            if keep := limits.period(mask):
                before = AGES.cutoff(keep)
                due = partial(kept.arrived_before, flow=limits.flow, mask=mask, before=before, limit=PAGE)
                await self._sweep(due, f"older than keep = {format_duration(keep)}")
        if limits.size:
            await self._sweep(self._too_many, "the oldest beyond keep_size")

    def _too_many(self, transaction: Transaction, after: Position) -> list[KeptFile]:
        name, found = self._limits.flow, list[KeptFile]()
        excess = sum(kept.sizes(transaction, name).values()) - self._written_off - (self._limits.size or 0)
        while excess > 0 and len(found) < PAGE and (rows := kept.oldest(transaction, name, after, GROUP)):
            after = rows[-1].position
            for row in rows:
                if excess > 0 and row.key not in self._passed:
                    found.append(row)
                    excess -= row.size
        return found

    async def _sweep(self, due: Callable[..., list[KeptFile]], reason: str) -> None:
        after = kept.START
        while page := await self._database.run(partial(due, after=after), lock=kept.LOCK):
            after = page[-1].position
            files = [row.file for row in page if row.file]
            # In this order, since a file passes from a watch to an item.
            users = await unseen(self._database, self._settings.flow, files)
            users |= await needs.needed(
                self._database, self._settings, [(f.path, f.landed_path) for f in files]
            )
            free = []
            for row in page:
                if row.file and (user := users.get(row.file.path)):
                    self._decide(row, Fate.NEEDED, f"{user} needs it")
                else:
                    free.append(row)
            for start in range(0, len(free), GROUP):
                await self._delete(free[start : start + GROUP], reason)

    async def _delete(self, rows: list[KeptFile], reason: str) -> None:
        deadline, now, locked = time.monotonic() + DELETE_TIME, time.time(), rows
        if not self._dry_run:
            lock = partial(kept.lock, files=rows, now=now, until=now + LOCK_TIME)
            locked = await self._database.run(lock, lock=kept.LOCK)
        fates = await in_thread(self._delete_files, locked, reason, deadline)
        for row in rows:
            self._decide(row, *fates.get(row.key, (Fate.POSTPONED, "it is in use")))
        if not self._dry_run:
            ended = [row for row in locked if row.key not in self._passed]

            def finish(transaction: Transaction) -> None:
                kept.unlock(transaction, [row for row in locked if row.key in self._passed])
                kept.forget(transaction, ended)

            await self._database.run(finish, lock=kept.LOCK)

    def _decide(self, row: KeptFile, fate: Fate, reason: str) -> None:
        if self._dry_run or fate not in (Fate.DELETED, Fate.FORGOTTEN):
            self._passed.add(row.key)
            self._written_off += 0 if fate is Fate.NEEDED else row.size
        if file := row.file:
            self._report(
                Decision(row.flow, file.path, row.size, row.arrived, fate, reason, row.item, file.url)
            )

    def _delete_files(
        self, rows: Sequence[KeptFile], reason: str, deadline: float
    ) -> dict[bytes, tuple[Fate, str]]:
        """This blocks."""
        fates, directories = {}, set()
        for row in rows:
            if row.file is None:
                fates[row.key] = Fate.FORGOTTEN, ""
                continue
            try:
                fate, cause = self._delete_file(row.file, deadline)
            except (OSError, DirectoryError) as error:
                fate, cause = Fate.FAILED, explain(error)
            if cause == _GONE and row.locked_until:  # by a pass that was cut short
                fate, cause = Fate.DELETED, ""
            fates[row.key] = fate, cause or reason
            if fate is Fate.DELETED and not self._dry_run:
                directories.add((row.file.root, os.path.dirname(row.file.path)))
        for root, directory in sorted(directories, reverse=True):
            with contextlib.suppress(OSError):  # else a power cut could bring back a file that has no row
                atomic.sync(directory)
            remove_empty_directories(root, directory)
        return fates

    def _delete_file(self, file: LocalFile, deadline: float) -> tuple[Fate, str]:
        if not self._limits.cover(file.path):
            return Fate.FORGOTTEN, "it is not in the flow's present directories"
        directory = os.path.dirname(file.path)
        self._mounts.check(directory)
        try:
            found = plain_file(file.path) if tree.confine(file.root, directory) else None
        except PermanentError as error:  # a link leads out of the root
            return Fate.FORGOTTEN, str(error)
        if found is None and not os.path.isdir(file.root):
            return Fate.FAILED, f"{file.root} is not there"
        if found is None and not os.path.lexists(file.path):
            return Fate.FORGOTTEN, _GONE
        if found is None or not found.is_same_file(file.stamp):
            return Fate.FORGOTTEN, "it has been changed or replaced"
        if not self._dry_run:
            if time.monotonic() > deadline:
                return Fate.POSTPONED, "the disk is slow"
            os.unlink(file.path)
        return Fate.DELETED, ""
