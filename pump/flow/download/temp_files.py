"""The temporary files of a flow's claims: their names, and their removal."""

import contextlib
import os
from collections.abc import Sequence

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import DirectoryError
from pump.flow.claims import ActiveClaims
from pump.flow.download.disk import Disk
from pump.fs import atomic
from pump.fs.mounts import Mounts
from pump.item import LAND, WorkItem
from pump.routing.masks import TEMPORARY_PREFIX


def temp_path(journal: str, location: str, item: int, claim: int) -> str:
    """The hidden name under which one claim writes an item's file, beside its final name."""
    return f"{location.rpartition('/')[0]}/{TEMPORARY_PREFIX}{journal}-{item}-{claim}.part"


def remove_temp_files(journal: str, item: WorkItem) -> None:
    """Delete what the item's claims, this one included, have left. No whole directory is ever searched."""
    for claim in range(item.cleaned_claim + 1, item.claim + 1) if item.location else ():
        atomic.remove(temp_path(journal, item.landed_path or item.location, item.id, claim))


class TempFiles:
    """Names each claim's temporary file, and sees to it that a claim that does not land leaves none."""

    def __init__(self, journal: str, flow: Flow, claims: ActiveClaims, disk: Disk, mounts: Mounts) -> None:
        self._journal = journal
        self._roots = {str(root) for root in flow.roots}
        self.claims = claims
        self._disk = disk
        self.mounts = mounts

    def path(self, item: WorkItem) -> str:
        return temp_path(self._journal, item.landed_path or item.location, item.id, item.claim)

    async def abandon(self, item: WorkItem, step: str, error: Exception, *, at_once: bool = False) -> None:
        """Fail a claim that will not land."""
        await self.remove([item])
        if step == LAND and item.location:
            error = await self._disk.on_error(os.path.dirname(item.location), error)
        self.claims.fail(item, step, error, at_once=at_once)

    async def remove_earlier(self, item: WorkItem) -> None:
        """Delete what earlier claims have left, if one of them ended in a crash."""
        if item.cleaned_claim < item.claim - 1 and item.location:
            await in_thread(self._remove, item)
        item.cleaned_claim = item.claim - 1

    async def remove(self, items: Sequence[WorkItem]) -> None:
        """Delete these items' temporary files. What cannot be deleted now is left to the next claim."""

        def remove_all() -> None:
            for item in items:
                with contextlib.suppress(OSError, DirectoryError):
                    self._remove(item)
                    item.cleaned_claim = item.claim

        await in_thread(remove_all)

    def _remove(self, item: WorkItem) -> None:
        if item.root in self._roots:  # on a disk that is away, the files would only seem to be gone
            self.mounts.check(os.path.dirname(item.landed_path or item.location))
        remove_temp_files(self._journal, item)
