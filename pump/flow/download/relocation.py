"""Unfinished items follow an edit of `directory`."""

import os
import shutil
import time

import msgspec

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import Interrupted, unless_gone
from pump.flow.download.staged import TempFile, create
from pump.fs.hashing import hash_file
from pump.fs.tree import DirectoryMaker
from pump.item import LAND, Step, WorkItem
from pump.routing.masks import Masks


class Relocator:
    """Gives a place in the flow's present directories to an item that was accepted for another."""

    def __init__(self, flow: Flow) -> None:
        self._masks = Masks(flow)
        self._roots = {str(root) for root in flow.roots}
        self._serves_its_copy = any(publish.base_url for publish in flow.publish)
        self.step = Step(LAND, self._check)  # for the `prepare` stage

    async def _check(self, item: WorkItem) -> None:
        if item.root not in self._roots and item.root and self._roots and await self._relocate(item):
            raise Interrupted  # the journal learns of its new place, where it then waits for its turn

    async def _relocate(self, item: WorkItem) -> bool:
        """Return whether the item has a new place. If the masks no longer take it, it keeps its old one.

        A file that has landed finishes where it is, unless it is to be announced from the new directory.
        """
        has_file = item.landed and await in_thread(os.path.lexists, item.location)
        # Only the link has the whole query of a configured URL.
        seen = msgspec.structs.replace(item.announcement, retrieve_path=f"?{item.url.partition('?')[2]}")
        choice = self._masks.choose(seen)
        if (has_file and not self._serves_its_copy) or not choice.mask.accept:
            return False
        root, location, _ = self._masks.place(seen, choice, time.time())
        item.landed_path = item.landed_path and location
        if has_file and item.is_file:  # it keeps the name that its steps have given it
            item.moved_from, location = item.location, root + item.location[len(item.root) :]
            item.done.discard(LAND)
        else:
            item.done.clear()  # an after_accept hook may have chosen the old path
        item.old_location = item.old_location and root + item.old_location[len(item.root) :]
        item.root, item.location, item.file, item.saved = root, location, None, None
        return True


def copy_moved(item: WorkItem, temporary: str, directories: DirectoryMaker) -> TempFile | None:
    """Copy a file from where it had landed, since its origin may no longer have it. This blocks."""
    with unless_gone(), open(item.moved_from, "rb") as source:
        for path in (temporary, item.location):
            directories.make(item.root, os.path.dirname(path))
        with open(create(temporary, item), "wb") as copy:
            shutil.copyfileobj(source, copy)
        status = os.fstat(source.fileno())
        os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns))
        return TempFile(item, temporary, hash_file(temporary, "sha512", sync=True).checksum, 0)
    item.moved_from, item.location = "", item.landed_path
    item.done.clear()  # what its steps made of it has gone with it
    return None
