"""Unfinished items follow an edit of `directory`."""

import os
import shutil
import time

import msgspec

from pump.announcement import Announcement
from pump.background import in_thread
from pump.config.flow import Flow
from pump.config.mask import Mask
from pump.errors import Interrupted, PermanentError, unless_gone
from pump.flow.download.staged import TempFile, create
from pump.fs.hashing import hash_file
from pump.fs.tree import DirectoryMaker
from pump.item import LAND, FileStat, Step, WorkItem
from pump.journal.items.store import ItemStore
from pump.journal.kv import KeyValueStore
from pump.routing.conversions import packing
from pump.routing.keys import file_key
from pump.routing.masks import LocalPlace, Masks
from pump.routing.queries import Query


class Relocator:
    """Gives a place in the flow's present directories to an item that was accepted for another."""

    def __init__(self, flow: Flow) -> None:
        self._masks = Masks(flow)
        self._roots = {str(root) for root in flow.roots}
        # Paths at a destination, and in what is announced, are counted from the present directories.
        self._moves_landed = bool(flow.send) or any(publish.base_url for publish in flow.publish)
        self.step = Step(LAND, self._check)  # for the `prepare` stage

    async def revise_waiting(self, items: ItemStore, store: KeyValueStore, stored: dict[str, bytes]) -> None:
        """After an edit or an upgrade, let waiting items keep their order with those that are yet to come.

        `stored` is what the store holds.
        """
        roots = msgspec.json.encode(sorted(self._roots))
        if stored.get("roots") != roots:
            await items.revise(self._revise, time.time())
            await store.write({"roots": roots})

    def _revise(self, item: WorkItem) -> str:
        """Give an item the key that its file has now, and return the path at which it will land."""
        path, is_stale = item.landed_path or item.location, self._is_stale(item)
        try:
            placed = self._place(item) if path and (is_stale or not item.file_id) else None
        except PermanentError:
            return path  # its claim reports that
        if placed is None:
            return path
        (place, _), announcement = placed, item.announcement
        former = item.root + place.identity[len(place.root) :]
        for query in ("", Query.of(announcement).text):
            if item.file_id in (None, file_key(item.flow, announcement, former, query)):
                key = file_key(item.flow, announcement, place.identity, query)
                item.key, item.identity = (key, None) if item.key else (None, key)
                break
        return place.path if is_stale and (self._moves_landed or not item.landed) else path

    def _is_stale(self, item: WorkItem) -> bool:
        return item.root not in self._roots and bool(item.root and self._roots)

    def _place(self, item: WorkItem) -> tuple[LocalPlace, Mask] | None:
        """Return where the masks would put an item now and which of them would, if they still take it."""
        choice = self._masks.choose(seen := as_masks_saw(item))
        return (self._masks.place(seen, choice, time.time()), choice.mask) if choice.mask.accept else None

    async def _check(self, item: WorkItem) -> None:
        if self._is_stale(item) and await self._relocate(item):
            raise Interrupted  # the journal learns of its new place, where it then waits for its turn

    async def _relocate(self, item: WorkItem) -> bool:
        """Return whether the item has a new place. If the masks no longer take it, it keeps its old one.

        A file that has landed finishes where it is, unless it is to be sent or announced from there.
        """
        has_file = item.landed and await in_thread(os.path.lexists, item.location)
        if (has_file and not self._moves_landed) or (placed := self._place(item)) is None:
            return False
        (root, location, _), mask = placed
        item.landed_path = item.landed_path and location
        moved = root + item.location[len(item.root) :]
        if item.landed and not has_file and await in_thread(_is_there, moved, item.saved):
            item.root, item.location = root, moved  # the operator has moved the whole directory
            return True
        if has_file and item.is_file:  # it keeps the name that its steps have given it
            item.moved_from, location = item.location, moved
            item.done.discard(LAND)
        else:
            item.done.clear()  # an after_accept hook may have chosen the old path
            item.packing = packing(item.announcement, mask)
        item.old_location = item.old_location and root + item.old_location[len(item.root) :]
        item.root, item.location, item.file, item.saved = root, location, None, None
        return True


def as_masks_saw(item: WorkItem) -> Announcement:
    """The item's announcement, with the whole query of a configured URL, which only the link has."""
    return msgspec.structs.replace(item.announcement, retrieve_path=f"?{item.url.partition('?')[2]}")


def _is_there(path: str, saved: FileStat | None) -> bool:
    with unless_gone():
        return saved is not None and FileStat.of(os.lstat(path)).is_same_file(saved)
    return False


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
