"""What a lane's worker does with an item: the `after_accept` hooks, then getting its file."""

import contextlib
import os
import stat
import time
from collections.abc import Sequence

from pump.announcement import Checksum
from pump.background import Batcher, in_thread
from pump.config.flow import Flow
from pump.errors import CutError, Interrupted, ServerError, TransientError, UnavailableError
from pump.events import Kind
from pump.flow import operations, order, tree
from pump.flow.context import Context
from pump.flow.download import Downloader
from pump.flow.endings import Endings
from pump.flow.landing import Landing
from pump.flow.origin import Origin
from pump.flow.parcel import Parcel, Present
from pump.flow.reading import examine
from pump.flow.relocation import Relocator, copy_moved
from pump.flow.steps import Steps
from pump.item import LAND, ORDER, File, Item, Step
from pump.journal.items import Items
from pump.mounts import Mounts


class Fetch:
    def __init__(
        self,
        flow: Flow,
        context: Context,
        items: Items,
        *,
        after_accept: Sequence[Step],
        landing: Landing,
        steps: Steps,
        endings: Endings,
        mounts: Mounts,
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._after_accept = after_accept
        self._landing = landing
        self._steps = steps
        self._endings = endings
        self._mounts = mounts
        self._relocator = Relocator(flow)
        # On a thread, since the mount may hang, and for many files at once, since the trip costs the most.
        self.exists = Batcher[str, bool](lambda paths: in_thread(_exist, paths), flow.batch)
        self._mirrors = flow.operations != {"create"}
        self._downloader = Downloader(
            flow, context.clients, landing.directories, read_next=bool(steps.stages)
        )

    async def work(self, item: Item, origin: Origin) -> None:
        step = LAND
        try:
            await self._sweep_after_crash(item)
            if item.superseded:
                return self._endings.finish(item, Kind.SUPERSEDED)
            if self._relocator.is_stale(item) and await self._relocator.relocate(item):
                raise Interrupted  # the journal learns of its new place, where it then waits for its turn
            if self._mirrors or item.watched:
                step = ORDER
                await order.wait_for_turn(item, self._flow, self._items)
            if item.watched and not item.landed:
                step = LAND
                await order.refuse_changed(item)
            location = item.location
            for hook in () if item.landed else self._after_accept:
                step = hook.name
                await self._call(hook, item)
            step = LAND
            # The journal must know where the temporary file will be, for whoever has to delete it.
            if item.location != location and not await self._items.advance(item, time.time()):
                raise Interrupted
            parcel = await self._parcel(item, origin) if item.location else None
            if item.watched and self._flow.send and not item.landed:
                step = ORDER
                await order.shut_out_older(item, self._flow, self._items)
        except Exception as error:
            for_the_origin = isinstance(error, UnavailableError | ServerError | CutError) and step == LAND
            return await self._landing.abandon(
                item, step, error, at_once=for_the_origin and bool(origin.health.trouble)
            )
        if parcel:
            return await self._landing.submit(parcel)
        item.done.add(LAND)
        return await self._steps.submit(item)

    async def _sweep_after_crash(self, item: Item) -> None:
        if item.swept < item.claim - 1 and item.location:
            mounts = None if self._relocator.is_stale(item) else self._mounts
            await in_thread(tree.sweep, self._context.journal.id, item, mounts)
        item.swept = item.claim - 1

    async def _call(self, hook: Step, item: Item) -> None:
        if hook.name in item.done:
            return
        location = item.location
        try:
            await hook.run(item)
        except BaseException:
            item.location = location  # or the retry would change a changed path
            raise
        item.done.add(hook.name)
        self._context.events.emit(item.event(Kind.STEP_DONE, step=hook.name))

    async def _parcel(self, item: Item, origin: Origin) -> Parcel:
        temporary = tree.temporary(
            self._context.journal.id, item.target or item.location, item.id, item.claim
        )
        if item.landed:
            return Parcel(item, temporary)
        if "link" in self._flow.operations:
            await order.refuse_links(item)
        if not item.is_file:
            return operations.parcel_for(item, temporary, self._flow)
        if item.moved_from and (
            copy := await in_thread(copy_moved, item, temporary, self._landing.directories)
        ):
            return copy
        if found := await self._in_place(item, temporary) or await self._renamed(item, temporary):
            return found
        try:
            return await self._downloader.download(item, origin, temporary)
        except TransientError:
            if found := await self._renamed(item, temporary, on_trust=True):  # the origin may not serve it
                return found
            raise

    async def _in_place(self, item: Item, temporary: str) -> Parcel | None:
        checksum = item.announcement.checksum
        if checksum and await self.exists.submit(item.location):
            with contextlib.suppress(OSError, TransientError):  # then it is simply fetched
                if file := await in_thread(_examine_if_alike, item, checksum):
                    return Present(item, temporary, file)
        return None

    async def _renamed(self, item: Item, temporary: str, *, on_trust: bool = False) -> Parcel | None:
        if item.old_location:
            with contextlib.suppress(OSError, TransientError):
                directories = self._landing.directories
                return await in_thread(
                    operations.take_renamed, item, temporary, directories, on_trust=on_trust
                )
        return None


def _exist(paths: list[str]) -> list[bool]:
    return [os.access(path, os.F_OK) for path in paths]


def _examine_if_alike(item: Item, checksum: Checksum) -> File | None:
    """The file at the item's path, if it has this checksum."""
    tree.confine(item.root, os.path.dirname(item.location))
    status = os.lstat(item.location)
    if not stat.S_ISREG(status.st_mode) or item.announcement.size not in (None, status.st_size):
        return None
    file = examine(item.location, checksum.method, sync=True)
    return file if file.checksum == checksum else None
