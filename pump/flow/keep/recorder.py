"""Notes in the journal the files that a flow with `keep` has finished with."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import partial

from pump.announcement import Operation
from pump.background import in_thread
from pump.config.endpoint import redact
from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.flow.download.relocation import as_masks_saw
from pump.flow.keep.limits import NO_MASK, Limits, mask_keys
from pump.fs.deletion import plain_file
from pump.item import FileStat, WorkItem
from pump.journal import kept
from pump.journal.database import Database, Transaction
from pump.journal.kept import KeptFile, LocalFile
from pump.routing.masks import Masks

Finished = list[tuple[WorkItem, list[KeptFile]]]


class Recorder:
    """Makes a row for each file that pump has put in place, with what tells it from any that replaces it."""

    def __init__(self, flow: Flow, database: Database) -> None:
        self._database = database
        self._masks = Masks(flow)
        self._keys = {id(mask): key for mask, key in mask_keys(flow)}
        limits = Limits.of(flow)
        self._limited = {key for key in (*self._keys.values(), NO_MASK) if limits.size or limits.period(key)}

    async def note(self, items: Sequence[WorkItem]) -> None:
        """Call this before the items leave the journal, while they hold their paths."""
        if items := [item for item in items if item.landed and item.location]:
            finished = await in_thread(lambda: [(item, self._rows(item)) for item in items])
            await self._database.run(partial(_save, finished), lock=kept.LOCK)

    async def stamp(self, items: Sequence[WorkItem]) -> None:
        """Note how the steps have left the files of items that must wait, since anyone may replace them."""
        for item in items:
            if item.landed and item.location and item.is_file and item.saved is None:
                with contextlib.suppress(OSError):
                    item.saved = await in_thread(plain_file, item.location)

    def _rows(self, item: WorkItem) -> list[KeptFile]:
        if not item.is_file or (mask := self._mask_of(item)) not in self._limited:
            return []
        landed, arrived = item.landed_path or item.location, item.arrived or time.time()
        files = [LocalFile(item.root, path, stamp, redact(item.url), landed) for path, stamp in _left(item)]
        about = item.id, kept.key(landed)
        return [
            KeptFile(kept.key(file.path), item.flow, mask, arrived, file.stamp.size, *about, file)
            for file in files
        ]

    def _mask_of(self, item: WorkItem) -> bytes:
        with contextlib.suppress(PermanentError):  # a pattern has timed out
            return self._keys.get(id(self._masks.choose(as_masks_saw(item)).mask), NO_MASK)
        return NO_MASK


def _left(item: WorkItem) -> Iterator[tuple[str, FileStat]]:
    """The file that the item's steps ended with, and the one that landed if they have left it beside that."""
    with contextlib.suppress(OSError):  # what cannot be looked at is never deleted
        if stamp := item.saved or plain_file(item.location):
            yield item.location, stamp
        if item.file and item.landed_path not in ("", item.location):
            stamp = plain_file(item.landed_path)
            if stamp and stamp.is_same_file(item.file.stamp):
                yield item.landed_path, stamp


def _save(finished: Finished, transaction: Transaction) -> None:
    others = [kept.key(item.landed_path or item.location) for item, _ in finished if not item.arrived]
    known = {row.key: row for row in kept.find(transaction, others)}
    own, removed = [], []
    for item, rows in finished:
        before = known.get(kept.key(item.landed_path or item.location))
        if item.arrived or (before and _found_again(item, before)):
            own += rows
        elif before and item.operation is Operation.REMOVE:
            removed.append(before)
    kept.forget(transaction, removed)
    kept.add(transaction, own)


def _found_again(item: WorkItem, before: KeptFile) -> bool:
    """Whether the file that an item found in place is one that pump had landed, and not the user's."""
    return bool(item.file and before.file and item.file.stamp.is_same_file(before.file.stamp))
