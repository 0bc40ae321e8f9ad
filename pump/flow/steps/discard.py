"""The `discard` step."""

import os

from pump.background import in_thread
from pump.fs import atomic, tree
from pump.fs.mounts import Mounts
from pump.item import FileUse, Step, WorkItem


def discard_step(mounts: Mounts) -> Step:
    """Make the step that deletes the local copy. Progress is saved first, since that may be the only copy."""
    return Step("discard", lambda item: in_thread(_delete, mounts, item), checkpoint=True, file=FileUse.NONE)


def _delete(mounts: Mounts, item: WorkItem) -> None:
    directory = os.path.dirname(item.location)
    mounts.check(directory)
    if tree.confine(item.root, directory):
        atomic.remove(item.location)
