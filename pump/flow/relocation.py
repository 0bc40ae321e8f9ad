"""Unfinished items follow an edit of `directory`."""

import os
import shutil
import time

import msgspec

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import unless_gone
from pump.flow.parcel import Written, create
from pump.flow.reading import examine
from pump.flow.tree import Tree
from pump.item import LAND, Item
from pump.routing.masks import Masks


class Relocator:
    """Gives a place in the flow's present directories to an item that was accepted for another."""

    def __init__(self, flow: Flow) -> None:
        self._masks = Masks(flow)
        self._roots = {str(root) for root in flow.roots}
        self._serves_its_copy = any(publish.base_url for publish in flow.publish)

    def is_stale(self, item: Item) -> bool:
        return bool(item.root and self._roots) and item.root not in self._roots

    async def relocate(self, item: Item) -> bool:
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
        item.target = item.target and location
        if has_file and item.is_file:  # it keeps the name that its steps have given it
            item.moved_from, location = item.location, root + item.location[len(item.root) :]
            item.done.discard(LAND)
        else:
            item.done.clear()  # an after_accept hook may have chosen the old path
        item.old_location = item.old_location and root + item.old_location[len(item.root) :]
        item.root, item.location, item.file, item.saved = root, location, None, None
        return True


def copy_moved(item: Item, temporary: str, directories: Tree) -> Written | None:
    """Copy a file from where it had landed, since its origin may no longer have it. This blocks."""
    with unless_gone(), open(item.moved_from, "rb") as source:
        for path in (temporary, item.location):
            directories.make(item.root, os.path.dirname(path))
        with open(create(temporary, item), "wb") as copy:
            shutil.copyfileobj(source, copy)
        status = os.fstat(source.fileno())
        os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns))
        return Written(item, temporary, examine(temporary, "sha512", sync=True).checksum, 0)
    item.moved_from, item.location = "", item.target
    item.done.clear()  # what its steps made of it has gone with it
    return None
