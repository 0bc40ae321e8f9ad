"""The `discard` step."""

import os

from pump.background import in_thread
from pump.fs import atomic, tree
from pump.fs.mounts import Mounts
from pump.item import FileUse, Step, WorkItem

DISCARD = "discard"


def whereabouts(item: WorkItem) -> str:
    """Say where a delivered file has gone, if it is not at its local path."""
    if DISCARD not in item.done:
        return ""
    sent = sorted(step.removeprefix("send ") for step in item.done if step.startswith("send "))
    return f"sent to {' and '.join(sent)}, and discarded" if sent else "discarded"


def discard_step(mounts: Mounts) -> Step:
    """Make the step that deletes the local copy. Progress is saved first, since that may be the only copy."""
    return Step(DISCARD, lambda item: in_thread(_delete, mounts, item), checkpoint=True, file=FileUse.NONE)


def _delete(mounts: Mounts, item: WorkItem) -> None:
    directory = os.path.dirname(item.location)
    mounts.check(directory)
    if tree.confine(item.root, directory):
        atomic.remove(item.location)
