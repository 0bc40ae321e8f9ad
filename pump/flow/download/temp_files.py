"""The temporary files of a flow's claims: their names, and their removal."""

import contextlib
import functools
import os
from collections.abc import Sequence

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import DirectoryError
from pump.flow.claims import ActiveClaims
from pump.flow.download.disk import Disk
from pump.flow.download.resume import is_resumable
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
    """Names each claim's temporary file, and leaves none behind but one that a retry can go on with."""

    def __init__(self, journal: str, flow: Flow, claims: ActiveClaims, disk: Disk, mounts: Mounts) -> None:
        self._journal = journal
        self._roots = {str(root) for root in flow.roots}
        self.claims = claims
        self._disk = disk
        self.mounts = mounts
        self._kept: dict[WorkItem, str] = {}
        claims.clear_up = functools.partial(self.remove, keep=False)

    def path(self, item: WorkItem) -> str:
        return temp_path(self._journal, item.landed_path or item.location, item.id, item.claim)

    async def abandon(self, item: WorkItem, step: str, error: Exception, *, at_once: bool = False) -> None:
        """Fail a claim that will not land."""
        await self.remove([item], keep=self.claims.will_retry(item, error))
        if step == LAND and item.location:
            error = await self._disk.on_error(os.path.dirname(item.location), error)
        self.claims.fail(item, step, error, at_once=at_once)

    def resumable(self, item: WorkItem) -> str | None:
        """The file of an earlier claim that `remove_earlier` has kept."""
        return self._kept.get(item)

    async def remove_earlier(self, item: WorkItem, *, keep: bool = True) -> None:
        """Delete what earlier claims have left, but `keep` a file that a download can go on with."""
        if item.cleaned_claim < item.claim - 1 and item.location:
            keep = keep and not (item.superseded or item.landed)
            kept = await in_thread(self._remove, item, item.claim - 1, self._kept.pop(item, None), keep)
            self._kept = {other: path for other, path in self._kept.items() if other in self.claims.active}
            if kept:
                self._kept[item] = kept
        else:
            item.cleaned_claim = item.claim - 1

    async def remove(self, items: Sequence[WorkItem], *, keep: bool = True) -> None:
        """Delete these items' temporary files, but `keep` those that the next claim can go on with.

        What cannot be deleted now is left to that claim.
        """
        earlier = [self._kept.pop(item, None) for item in items]

        def remove_all() -> None:
            for item, path in zip(items, earlier, strict=True):
                with contextlib.suppress(OSError, DirectoryError):
                    self._remove(item, item.claim, path, keep)

        await in_thread(remove_all)

    def _remove(self, item: WorkItem, last_claim: int, earlier: str | None, keep: bool) -> str | None:
        """Delete the files of the claims up to one, and return the one that is kept."""
        location = item.landed_path or item.location
        if item.root in self._roots:  # on a disk that is away, the files would only seem to be gone
            self.mounts.check(os.path.dirname(location))
        if earlier and os.path.dirname(earlier) != os.path.dirname(location):  # the item has a new place
            atomic.remove(earlier)
        kept, cleaned = None, last_claim
        for claim in range(last_claim, item.cleaned_claim, -1) if item.location else ():
            path = temp_path(self._journal, location, item.id, claim)
            if keep and not kept and is_resumable(path):
                kept, cleaned = path, claim - 1
            else:
                atomic.remove(path)
        item.cleaned_claim = cleaned
        return kept
