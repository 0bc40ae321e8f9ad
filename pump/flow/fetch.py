"""What a lane's worker does with an item: the `after_accept` hooks, then getting its file."""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Awaitable, Callable, Sequence

from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.errors import CutError, Interrupted, ServerError, TransientError, UnavailableError
from pump.events import Kind
from pump.flow import operations, tree
from pump.flow.context import Context
from pump.flow.download import Download
from pump.flow.endings import Endings
from pump.flow.landing import Landing
from pump.flow.origin import Origin, Request
from pump.flow.parcel import Parcel, Present, Written
from pump.flow.reading import examine
from pump.item import LAND, Item, Step
from pump.journal.items import Items
from pump.routing.origins import Guard


class Fetch:
    def __init__(
        self,
        flow: Flow,
        context: Context,
        items: Items,
        *,
        after_accept: Sequence[Step],
        landing: Landing,
        onward: Callable[[Item], Awaitable[None]],
        endings: Endings,
    ) -> None:
        self._flow = flow
        self._context = context
        self._items = items
        self._after_accept = after_accept
        self._landing = landing
        self._onward = onward
        self._endings = endings
        self._digest = "sha512" if flow.publish else None

    async def work(self, item: Item, origin: Origin) -> None:
        step = LAND
        try:
            if item.swept < item.claim - 1 and item.location:  # an earlier claim ended in a crash
                await asyncio.to_thread(tree.sweep, self._context.journal.id, item)
            item.swept = item.claim - 1
            if item.superseded:
                return self._endings.finish(item, Kind.SUPERSEDED)
            location = item.location
            for hook in () if item.landed else self._after_accept:
                step = hook.name
                await self._call(hook, item)
            step = LAND
            # The journal must know where the temporary file will be, for whoever has to delete it.
            if item.location != location and not await self._items.advance(item, time.time()):
                raise Interrupted
            parcel = await self._parcel(item, origin) if item.location else None
        except Exception as error:
            for_the_origin = isinstance(error, UnavailableError | ServerError | CutError) and step == LAND
            return await self._landing.abandon(
                item, step, error, at_once=for_the_origin and bool(origin.health.trouble)
            )
        if parcel:
            return await self._landing.submit(parcel)
        item.done.add(LAND)
        return await self._onward(item)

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
        if not item.is_file:
            return operations.parcel_for(item, temporary)
        if item.announcement.checksum and (found := await self._find_on_disk(item, temporary)):
            return found
        download = Download(item, temporary, self._landing.directories, self._flow.verify, self._digest)
        try:
            if item.announcement.content is None:
                await self._transfer(item, origin, download)
            else:
                await download.add(item.announcement.content)
            return await download.finish()
        finally:
            await download.close()

    async def _transfer(self, item: Item, origin: Origin, download: Download) -> None:
        clients, endpoint = self._context.clients, Endpoint.parse(item.url)
        guard = Guard(item.link.trust, self._flow.origins)
        download.throttle = clients.throttle(endpoint)
        furthest = 0
        while True:
            try:
                async with download.throttle, Request(origin, item.url) as download.request:
                    return await clients.get(endpoint).fetch(
                        item.url, download, guard, size=item.announcement.size
                    )
            except CutError:
                if download.offset <= furthest:  # it goes on for as long as each try gets further
                    raise
                furthest = download.offset

    async def _find_on_disk(self, item: Item, temporary: str) -> Parcel | None:
        """The right bytes may be in place already, or under the name that the file had before."""
        with contextlib.suppress(OSError, TransientError):  # then it is simply fetched
            if _may_be(item, item.location) and (
                found := await asyncio.to_thread(_in_place, item, temporary)
            ):
                return found
            if item.old_location and _may_be(item, item.old_location):
                return await asyncio.to_thread(self._from_old_name, item, temporary)
        return None

    def _from_old_name(self, item: Item, temporary: str) -> Written | None:
        assert item.announcement.checksum
        tree.confine(item.root, os.path.dirname(item.old_location))
        self._landing.directories.make(item.root, os.path.dirname(temporary))
        os.link(item.old_location, temporary)
        file = None
        try:
            file = examine(temporary, item.announcement.checksum.method, sync=True)
        finally:
            if not (is_right := file is not None and file.checksum == item.announcement.checksum):
                os.unlink(temporary)
        return Written(item, temporary, item.announcement.checksum, 0) if is_right else None


def _may_be(item: Item, path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and item.announcement.size in (None, status.st_size)


def _in_place(item: Item, temporary: str) -> Present | None:
    assert item.announcement.checksum
    tree.confine(item.root, os.path.dirname(item.location))
    file = examine(item.location, item.announcement.checksum.method, sync=True)
    return Present(item, temporary, file) if file.checksum == item.announcement.checksum else None
