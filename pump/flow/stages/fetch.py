"""Stage 4: get an item's file, verified, and hand it to `land`."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Awaitable, Callable

from pump.announcement import Checksum
from pump.background import Batcher, in_thread
from pump.config.flow import Flow
from pump.errors import CutError, ServerError, TransientError, UnavailableError
from pump.flow.context import Context
from pump.flow.download.conversions import Conversions
from pump.flow.download.downloader import Downloader
from pump.flow.download.relocation import copy_moved
from pump.flow.download.staged import ExistingFile, StagedChange
from pump.flow.download.temp_files import TempFiles
from pump.flow.mirror.staging import Mirror
from pump.flow.origins.requests import Origin
from pump.fs import tree
from pump.fs.hashing import hash_file
from pump.fs.tree import DirectoryMaker
from pump.item import LAND, HashedFile, WorkItem


class Fetch:
    """Stages each item's file: one that is on the local disk already if that will do, or else a download."""

    def __init__(
        self,
        flow: Flow,
        context: Context,
        temp_files: TempFiles,
        directories: DirectoryMaker,
        fetched: asyncio.Queue[StagedChange],
        *,
        skip_landing: Callable[[WorkItem], Awaitable[None]],
        read_next: bool,
    ) -> None:
        self._temp_files = temp_files
        self._directories = directories
        self._fetched = fetched
        self._skip_landing = skip_landing
        self._downloader = Downloader(flow, context, temp_files, directories, read_next=read_next)
        self._conversions = Conversions(flow, context.clients, directories, self._downloader)
        self._mirror = Mirror(flow, directories, self._stage_file)
        # On a thread, since the mount may hang, and for many files at once, since the trip costs the most.
        self._exists = Batcher[str, bool](lambda paths: in_thread(_exist, paths), flow.batch)
        self.serve = self._exists.serve

    async def run(self, item: WorkItem, origin: Origin) -> None:
        if not item.location:  # the flow does not download
            item.done.add(LAND)
            return await self._skip_landing(item)
        temporary = self._temp_files.path(item)
        stage = self._mirror.stage if self._mirror.concerns(item) else self._stage_file
        try:
            change = StagedChange(item, temporary) if item.landed else await stage(item, origin, temporary)
            if item.cleaned_claim < item.claim - 1:  # the file was had without what an earlier claim left
                await self._temp_files.remove_earlier(item, keep=False)
        except Exception as error:
            origin_is_down = origin.breaker.error and isinstance(
                error, UnavailableError | ServerError | CutError
            )
            return await self._temp_files.abandon(item, LAND, error, at_once=bool(origin_is_down))
        return await self._fetched.put(change)

    async def _stage_file(self, item: WorkItem, origin: Origin, temporary: str) -> StagedChange:
        if item.moved_from and (copy := await in_thread(copy_moved, item, temporary, self._directories)):
            return copy
        checksum = item.announcement.checksum
        if checksum and not item.conversion and await self._exists.submit(item.location):
            with contextlib.suppress(OSError, TransientError):  # then it is simply fetched
                if file := await in_thread(_hash_if_alike, item, checksum):
                    return ExistingFile(item, temporary, file)
        return await self._conversions.download(item, origin, temporary)


def _exist(paths: list[str]) -> list[bool]:
    return [os.access(path, os.F_OK) for path in paths]


def _hash_if_alike(item: WorkItem, checksum: Checksum) -> HashedFile | None:
    """Return the file at the item's path, if it has this checksum."""
    tree.confine(item.root, os.path.dirname(item.location))
    status = os.lstat(item.location)
    if not stat.S_ISREG(status.st_mode) or item.announcement.size not in (None, status.st_size):
        return None
    file = hash_file(item.location, checksum.method, sync=True)
    return file if file.checksum == checksum else None
