"""Putting files in place, in groups. The order is what makes a power cut harmless:

write under a temporary name, sync, ask the journal for the path, rename, sync the directory.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence

from pump.background import Thread, ready, wait_for
from pump.config.flow import Flow
from pump.errors import DirectoryError, Interrupted, PermanentError, Reject, TransientError
from pump.events import Kind
from pump.flow import tree
from pump.flow.context import Context
from pump.flow.disk import Disk
from pump.flow.endings import Endings
from pump.flow.parcel import Parcel, Small
from pump.flow.tree import Tree
from pump.item import LAND, ORDER, Item
from pump.journal.items import Items
from pump.journal.targets import Grant
from pump.mounts import Mounts
from pump.routing.versions import Answer

WRITERS = 2  # so that the disk has work while one waits for it, or for the interpreter's lock
GROUP = 64  # each holds a file open
ASK_AGAIN = 0.25  # a path's holder may be another flow or pump, which gives no sign when it is done
GRANT_LASTS = 10.0  # less than a lease on a shared journal

_TOO_LATE = (
    "a different file, which was published later, has had its turn at {}: "
    "give each file a path of its own, with `mirror` or `filename`"
)

Failures = dict[Parcel, Exception]


class Landing:
    def __init__(
        self,
        flow: Flow,
        context: Context,
        items: Items,
        *,
        onward: Callable[[Item], Awaitable[None]],
        endings: Endings,
        disk: Disk,
        mounts: Mounts,
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._onward = onward
        self._endings = endings
        self._disk = disk
        self._mounts = mounts
        self.directories = Tree(mounts)
        self._arrived: asyncio.Queue[Parcel] = asyncio.Queue(flow.batch)
        self._prepared: asyncio.Queue[Parcel] = asyncio.Queue(flow.batch)
        self._waiting: list[Parcel] = []  # for paths that others hold
        self._writers = [Thread(f"pump {flow.name} writer") for _ in range(WRITERS)]
        self._renamer = Thread(f"pump {flow.name} renamer")

    async def submit(self, parcel: Parcel) -> None:
        await self._arrived.put(parcel)

    async def abandon(self, item: Item, step: str, error: Exception, *, at_once: bool = False) -> None:
        """End a claim that will not land, and leave nothing of it on disk."""
        await self._sweep([item])
        if step == LAND and item.location:
            error = await self._disk.on_error(os.path.dirname(item.location), error)
        self._endings.fail(item, step, error, at_once=at_once)

    def close(self) -> None:
        for thread in (*self._writers, self._renamer):
            thread.close()

    async def sweep(self, items: Sequence[Item]) -> None:
        """Delete the temporary files of items that were cut short, once the threads have done with them."""
        for writer in self._writers:
            await writer.call(lambda: None)
        await self._sweep(items)

    async def _sweep(self, items: Sequence[Item]) -> None:
        def sweep() -> None:
            for item in items:
                with contextlib.suppress(OSError, DirectoryError):  # the next claimant tries again
                    tree.sweep(self._context.journal.id, item, self._mounts)
                    item.swept = item.claim

        await self._renamer.call(sweep)

    async def write(self) -> None:
        async with asyncio.TaskGroup() as group:
            for writer in self._writers:
                group.create_task(self._write(writer), name=f"{self._flow.name} writer")

    async def _write(self, writer: Thread) -> None:
        while True:
            group = [await self._arrived.get(), *ready(self._arrived, GROUP - 1)]
            failures = await writer.call(self._prepare, group)
            for parcel in group:
                if parcel in failures:
                    await self.abandon(parcel.item, LAND, failures[parcel])
                else:
                    await self._prepared.put(parcel)
            self._endings.settled.set()  # in case the next stage is waiting for that

    def _prepare(self, group: list[Parcel]) -> Failures:
        failures: Failures = {}
        opened: dict[Parcel, int] = {}
        made: set[tuple[str, str]] = set()
        for parcel in group:
            try:
                if isinstance(parcel, Small) and (place := (parcel.item.root, parcel.directory)) not in made:
                    self.directories.make(*place)
                    made.add(place)
                if (descriptor := parcel.prepare(self.directories)) is not None:
                    opened[parcel] = descriptor
            except Exception as error:
                failures[parcel] = error
        for parcel, descriptor in opened.items():
            try:
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)  # on a network mount, this can fail too
            except OSError as error:
                failures[parcel] = error
        return failures

    async def land(self) -> None:
        while True:
            group = await self._next_group()
            asked_at = time.monotonic()
            self._endings.settled.clear()
            grants = await self._items.hold([parcel.item for parcel in group], time.time())
            granted = [
                (p, grant) for p, grant in zip(group, grants, strict=True) if grant.answer is Answer.GRANTED
            ]
            failures = await self._renamer.call(self._put, granted, asked_at) if granted else {}
            await self._mounts.save()
            landed = []
            for parcel, grant in zip(group, grants, strict=True):
                if grant.answer is not Answer.GRANTED:
                    await self._turn_away(parcel, grant.answer)
                elif parcel in failures:
                    await self.abandon(parcel.item, LAND, failures[parcel])
                else:
                    landed.append(self._mark_landed(parcel))
            for item in landed:
                await self._onward(item)

    async def _next_group(self) -> list[Parcel]:
        if not self._waiting:
            return [await self._prepared.get(), *ready(self._prepared, GROUP - 1)]
        room = self._flow.batch - len(self._waiting)  # those that wait count, or they would pile up
        if not (room and self._prepared.qsize()):
            await wait_for(self._endings.settled, ASK_AGAIN)
        group, self._waiting = self._waiting + ready(self._prepared, room), []
        return sorted(group, key=lambda parcel: parcel.item.id)

    def _put(self, granted: list[tuple[Parcel, Grant]], asked_at: float) -> Failures:
        journal = self._context.journal
        failures: Failures = {}
        changed: list[Parcel] = []
        mounted: set[str] = set()
        for parcel, grant in granted:
            try:
                if parcel.directory not in mounted:
                    self._mounts.check(parcel.directory)
                    mounted.add(parcel.directory)
                if journal.shared and time.monotonic() - asked_at > GRANT_LASTS:
                    raise Interrupted  # this host was paused, and another may have the path by now
                if grant.evicts:
                    tree.remove(tree.temporary(journal.id, parcel.temporary, *grant.evicts))
                if parcel.put():
                    changed.append(parcel)
            except Exception as error:
                failures[parcel] = error
        try:
            self.directories.sync({parcel.directory for parcel in changed})
        except OSError as error:
            failures |= dict.fromkeys(changed, error)
        return failures

    def _mark_landed(self, parcel: Parcel) -> Item:
        item = parcel.item
        item.swept = item.claim
        if not item.landed:
            item.target = item.target or item.location
            item.saved = item.file.stamp if item.file else None
            if item.moved_from:  # its steps may have changed it, so it is not the file as it was fetched
                item.moved_from, item.file = "", None
            item.done.add(LAND)
            self._context.events.emit(item.event(Kind.LANDED, size=parcel.transferred))
        return item

    async def _turn_away(self, parcel: Parcel, answer: Answer) -> None:
        item = parcel.item
        if answer is Answer.BUSY:
            self._waiting.append(parcel)
        elif answer is Answer.SUPERSEDED:
            await self._sweep([item])
            self._endings.finish(item, Kind.SUPERSEDED)
        elif answer is Answer.BLOCKED:
            await self.abandon(item, LAND, TransientError("another file for the same path must finish first"))
        elif answer is Answer.TOO_LATE:
            await self.abandon(item, ORDER, PermanentError(_TOO_LATE.format(item.target or item.location)))
        elif answer is Answer.NOT_ITS_FILE:
            await self.abandon(item, ORDER, Reject(f"{item.location} holds a different file, which stays"))
        else:
            await self.abandon(item, LAND, Interrupted())
