"""Stage 5: put files in place, in groups. The order is what makes a power cut harmless:

write under a temporary name, sync, lock the path in the journal, rename, sync the directory.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pump.background import Thread, ready, wait_for
from pump.config.flow import Flow
from pump.errors import Interrupted, PermanentError, Reject, TransientError
from pump.events import Kind
from pump.flow.claims import ActiveClaims
from pump.flow.context import Context
from pump.flow.download.staged import BufferedFile, StagedChange
from pump.flow.download.temp_files import TempFiles, temp_path
from pump.fs import atomic
from pump.fs.tree import DirectoryMaker
from pump.item import LAND, ORDER, WorkItem
from pump.journal.items.path_locks import PathLock
from pump.journal.items.store import ItemStore
from pump.routing.versions import LockResult

WRITERS = 2  # so that the disk has work while one waits for it, or for the interpreter's lock
GROUP = 64  # each holds a file open
GATHER_STEP = 0.005
GATHER_STEPS = 8
LOCK_RETRY_INTERVAL = 0.25  # a path's holder may be another flow or pump, which gives no sign when it is done
LOCK_TIMEOUT = 10.0  # less than a lease on a shared journal

Failures = dict[StagedChange, Exception]


class Landing:
    """The stage that gives files their final names.

    Two loops: `write` puts staged files on disk, and `rename` gives them their final names.
    """

    def __init__(
        self,
        flow: Flow,
        context: Context,
        items: ItemStore,
        claims: ActiveClaims,
        temp_files: TempFiles,
        directories: DirectoryMaker,
        *,
        fetched: asyncio.Queue[StagedChange],
        written: asyncio.Queue[StagedChange],
        onward: Callable[[WorkItem], Awaitable[None]],
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._claims = claims
        self._temp_files = temp_files
        self._directories = directories
        self._fetched = fetched
        self._written = written
        self._onward = onward
        self._waiting: list[StagedChange] = []  # for paths that others have locked
        self._gathering = asyncio.Lock()
        self._writers = [Thread(f"pump {flow.name} writer") for _ in range(WRITERS)]
        self._renamer = Thread(f"pump {flow.name} renamer")

    async def until_idle(self) -> None:
        """Wait for the calls that the threads have been given, which a cancellation does not stop."""
        for thread in (*self._writers, self._renamer):
            await thread.call(lambda: None)

    def close(self) -> None:
        for thread in (*self._writers, self._renamer):
            thread.close()

    async def write(self) -> None:
        async with asyncio.TaskGroup() as group:
            for writer in self._writers:
                group.create_task(self._keep_writing(writer), name=f"{self._flow.name} writer")

    async def _keep_writing(self, writer: Thread) -> None:
        while True:
            group = await self._gather()
            failures = await writer.call(self._write_and_sync, group)
            for change in group:
                if change in failures:
                    await self._temp_files.abandon(change.item, LAND, failures[change])
                else:
                    await self._written.put(change)
            self._claims.settled.set()  # in case `rename` is waiting for that

    async def _gather(self) -> list[StagedChange]:
        """Take the next files to write, and wait a moment for more while they keep coming.

        Each group costs two commits of the journal and a sync of each directory, however small it is.
        """
        async with self._gathering:
            group, most = [await self._fetched.get()], min(GROUP, self._flow.batch)
            group += ready(self._fetched, most - 1)
            for _ in range(GATHER_STEPS):
                if len(group) >= min(most, len(self._claims.active)):
                    break
                await asyncio.sleep(GATHER_STEP)
                if self._fetched.empty():
                    break
                group += ready(self._fetched, most - len(group))
            return group

    def _write_and_sync(self, group: list[StagedChange]) -> Failures:
        """Write every file before syncing any, so that the disk works on them all at once."""
        failures: Failures = {}
        opened: dict[StagedChange, int] = {}
        made: set[tuple[str, str]] = set()
        for change in group:
            try:
                if (
                    isinstance(change, BufferedFile)
                    and (place := (change.item.root, change.directory)) not in made
                ):
                    self._directories.make(*place)
                    made.add(place)
                if (descriptor := change.prepare(self._directories)) is not None:
                    opened[change] = descriptor
            except Exception as error:
                failures[change] = error
        for change, descriptor in opened.items():
            try:
                atomic.sync_and_close(descriptor)
            except OSError as error:
                failures[change] = error
        return failures

    async def rename(self) -> None:
        while True:
            group = await self._next_group()
            asked_at = time.monotonic()
            self._claims.settled.clear()
            answers = await self._items.lock_paths([change.item for change in group], time.time())
            locks = dict(zip(group, answers, strict=True))
            granted = {change: lock for change, lock in locks.items() if lock.result is LockResult.GRANTED}
            failures = await self._renamer.call(self._commit, granted, asked_at) if granted else {}
            await self._temp_files.mounts.save()
            landed = []
            for change, lock in locks.items():
                if change not in granted:
                    await self._on_refused_lock(change, lock.result)
                elif change in failures:
                    await self._temp_files.abandon(change.item, LAND, failures[change])
                else:
                    landed.append(self._mark_landed(change))
            for item in landed:
                await self._onward(item)

    async def _next_group(self) -> list[StagedChange]:
        if not self._waiting:
            return [await self._written.get(), *ready(self._written, self._flow.batch - 1)]
        room = self._flow.batch - len(self._waiting)  # those that wait count, or they would pile up
        if not (room and self._written.qsize()):
            await wait_for(self._claims.settled, LOCK_RETRY_INTERVAL)
        group, self._waiting = self._waiting + ready(self._written, room), []
        return sorted(group, key=lambda change: change.item.id)

    def _commit(self, granted: dict[StagedChange, PathLock], asked_at: float) -> Failures:
        """Make the changes, then sync each of their directories once."""
        journal = self._context.journal
        failures: Failures = {}
        changed: list[StagedChange] = []
        mounted: set[str] = set()
        for change, lock in granted.items():
            try:
                if change.directory not in mounted:
                    self._temp_files.mounts.check(change.directory)
                    mounted.add(change.directory)
                if journal.shared and time.monotonic() - asked_at > LOCK_TIMEOUT:
                    raise Interrupted  # this host was frozen, and another may have the path by now
                if lock.evicts:
                    atomic.remove(temp_path(journal.id, change.temporary, *lock.evicts))
                if change.commit():
                    changed.append(change)
                if change.brings_file(again=lock.evicts is not None and lock.evicts[0] == change.item.id):
                    change.item.arrived = time.time()
            except Exception as error:
                failures[change] = error
        try:
            self._directories.sync({change.directory for change in changed})
        except OSError as error:
            failures |= dict.fromkeys(changed, error)
        return failures

    def _mark_landed(self, change: StagedChange) -> WorkItem:
        item = change.item
        item.cleaned_claim = item.claim
        if not item.landed:
            item.landed_path = item.landed_path or item.location
            item.saved = item.file.stamp if item.file else None
            if item.moved_from:  # its steps may have changed it, so it is not the file as it was fetched
                item.moved_from, item.file = "", None
            item.done.add(LAND)
            self._context.events.emit(item.event(Kind.LANDED, size=change.transferred))
        return item

    async def _on_refused_lock(self, change: StagedChange, result: LockResult) -> None:
        item, abandon = change.item, self._temp_files.abandon
        match result:
            case LockResult.BUSY:
                self._waiting.append(change)
            case LockResult.SUPERSEDED:
                await self._temp_files.remove([item])
                self._claims.finish(item, Kind.SUPERSEDED)
            case LockResult.BLOCKED:
                await abandon(item, LAND, TransientError("another file for the same path must finish first"))
            case LockResult.TOO_LATE:
                reason = (
                    f"a different file, which was published later, has had its turn at {item.location}: "
                    "give each file a path of its own, with `mirror` or `filename`"
                )
                await abandon(item, ORDER, PermanentError(reason))
            case LockResult.NOT_ITS_FILE:
                await abandon(item, ORDER, Reject(f"{item.location} holds a different file, which stays"))
            case _:
                await abandon(item, LAND, Interrupted())
