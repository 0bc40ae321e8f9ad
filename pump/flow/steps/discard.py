"""The `discard` step."""

import asyncio
import contextlib
import os

from pump.background import CLEANUP_TIMEOUT, at_most, in_thread
from pump.errors import PumpError
from pump.fs import atomic, tree
from pump.fs.deletion import remove_empty_directories
from pump.fs.mounts import Mounts
from pump.item import FileUse, Step, WorkItem

DISCARD = "discard"
IDLE = 5.0

Place = tuple[str, str]  # a root, and a directory in it


def whereabouts(item: WorkItem) -> str:
    """Say where a delivered file has gone, if it is not at its local path."""
    if DISCARD not in item.done:
        return ""
    sent = sorted(step.removeprefix("send ") for step in item.done if step.startswith("send "))
    return f"sent to {' and '.join(sent)}, and discarded" if sent else "discarded"


class Discard:
    """Deletes each item's local copy, and later the directories that this has emptied.

    A directory stays while files keep passing through it, or the next would find it gone as it is written.
    """

    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._recent: set[Place] = set()  # where files were deleted in this interval
        self._earlier: set[Place] = set()  # and in the one before
        # Progress is saved first, since that may be the only copy.
        self.step = Step(DISCARD, self._discard, checkpoint=True, file=FileUse.NONE)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(IDLE)
            idle, self._earlier, self._recent = self._earlier - self._recent, self._recent, set()
            if idle:
                await in_thread(self._remove_empty, idle)

    async def close(self) -> None:
        async with at_most(CLEANUP_TIMEOUT):
            await in_thread(self._remove_empty, self._earlier | self._recent)

    async def _discard(self, item: WorkItem) -> None:
        directory = os.path.dirname(item.location)
        self._recent.add((item.root, directory))
        await in_thread(self._delete, item, directory)

    def _delete(self, item: WorkItem, directory: str) -> None:
        if self._is_there(item.root, directory):
            atomic.remove(item.location)

    def _remove_empty(self, places: set[Place]) -> None:
        for root, directory in sorted(places, reverse=True):
            with contextlib.suppress(OSError, PumpError):
                if self._is_there(root, directory):
                    remove_empty_directories(root, directory)

    def _is_there(self, root: str, directory: str) -> bool:
        self._mounts.check(directory)
        return tree.confine(root, directory)
