"""Stage 6: run the steps after landing (hooks, tasks and outputs) on up to `batch` items at a time."""

import asyncio
import os
import time
from collections.abc import Sequence

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import (
    DirectoryError,
    Interrupted,
    PermanentError,
    Reject,
    TransientError,
    explain,
    unless_gone,
)
from pump.events import Events, Kind
from pump.flow.claims import ActiveClaims
from pump.fs.mounts import Mounts
from pump.item import LAND, FileStat, FileUse, Step, StepGroup, WorkItem
from pump.journal.items.store import ItemStore

OWN_DOING = 2  # this many losses of its file show that an item's own steps take it away

Failure = tuple[str, Exception]  # a step's name, and what it raised


class Steps:
    """Runs the groups of steps on each item in order, and sends an item back if its file is lost."""

    def __init__(
        self,
        flow: Flow,
        groups: Sequence[StepGroup],
        items: ItemStore,
        claims: ActiveClaims,
        events: Events,
        mounts: Mounts,
        landed: asyncio.Queue[WorkItem],
    ) -> None:
        self._flow = flow
        self.groups = [group for group in groups if group]
        self._items = items
        self._claims = claims
        self._events = events
        self._mounts = mounts
        self._landed = landed

    async def submit(self, item: WorkItem) -> None:
        if self.groups:
            await self._landed.put(item)
        else:
            self._claims.finish(item)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(self._flow.batch if self.groups else 0):
                workers.create_task(self._work(), name=f"{self._flow.name} steps")

    async def _work(self) -> None:
        while True:
            item = await self._landed.get()
            try:
                failure = await self._check_resumed(item) or await self._pass(item)
            except DirectoryError:
                failure = LAND, Interrupted()
            except OSError as error:  # the local file cannot even be looked at
                failure = LAND, error
            if failure:
                self._claims.fail(item, *failure)
            else:
                self._claims.finish(item)

    async def _pass(self, item: WorkItem) -> Failure | None:
        """Run what is left to do, and return the step that failed, if one did."""
        saved = False
        for group in self.groups:
            steps = [s for s in group if s.name not in item.done and (item.is_file or not s.files_only)]
            if not steps:
                continue
            checkpoint = any(step.checkpoint for step in steps)
            changes = any(step.file is FileUse.CHANGES for step in steps)
            if changes:
                await self._note_file(item)
            if checkpoint and not saved and not await self._save(item):
                return "", Interrupted()
            if len(steps) == 1:
                failures = [await self._attempt(steps[0], item)]
            else:
                failures = await asyncio.gather(*(self._attempt(step, item) for step in steps))
            if failed := [failure for failure in failures if failure]:
                # A step that can still succeed must get its retries, even beside one that cannot.
                failure = min(failed, key=lambda failure: isinstance(failure[1], PermanentError))
                return await self._check_failed(item, failure, half_done_if_changed=checkpoint or changes)
            saved = checkpoint and group is not self.groups[-1] and await self._save(item)
        return None

    async def _attempt(self, step: Step, item: WorkItem) -> Failure | None:
        try:
            passed_by = await step.run(item)
        except Exception as error:
            return step.name, error
        item.done.add(step.name)
        if step.file is FileUse.CHANGES:
            item.saved = None
        kind = Kind.PASSED_BY if passed_by else Kind.STEP_DONE
        self._events.emit(item.event(kind, passed_by or "", step=step.name))
        return None

    async def _note_file(self, item: WorkItem) -> None:
        """Note how the steps have left the file. They may take it away if those that are left allow it."""
        if item.saved is None and (users := self._file_users(item)):
            item.saved = await in_thread(self._stamp, item.location)
            item.consumed = item.saved is None and all(step.runs_without_file for step in users)

    async def _save(self, item: WorkItem) -> bool:
        await self._note_file(item)
        return await self._items.advance(item, time.time())

    def _file_users(self, item: WorkItem) -> list[Step]:
        """The steps that are still to run and use the item's file, if pump can fetch that again."""
        if not (item.location and item.is_file):
            return []
        steps = (step for group in self.groups for step in group)
        return [step for step in steps if step.name not in item.done and step.file is not FileUse.NONE]

    async def _check_resumed(self, item: WorkItem) -> Failure | None:
        """An item that landed under an earlier claim goes on only with the file as it was saved."""
        if not (item.resumed and self._file_users(item)):
            return None
        found = await in_thread(self._stamp, item.location)
        if item.consumed if found is None else item.saved is None or found.is_same_file(item.saved):
            return None
        if await self._items.has_detached_job(item):  # the change is its work, and it will be found again
            return None
        self._start_again(item)
        # The first change is most likely that of a step that a kill cut short. Later ones count as failures,
        # so that two items that end at one path do not fetch their files in turn for ever.
        if found and item.replaced:
            return LAND, TransientError(f"{item.location} has been changed again, and is fetched again")
        item.replaced = item.replaced or found is not None
        return LAND, Interrupted()

    async def _check_failed(self, item: WorkItem, failure: Failure, *, half_done_if_changed: bool) -> Failure:
        """A step that has failed with its file gone, or that has half changed it, gets a new copy.

        If it goes twice, that is the steps' own doing, and another download would not help.
        """
        step, error = failure
        if isinstance(error, Interrupted | Reject) or not self._file_users(item):
            return failure
        found = await in_thread(self._stamp, item.location)
        if found and not (half_done_if_changed and item.saved and not found.is_same_file(item.saved)):
            item.saved = found
            return failure
        item.losses += 1
        item.consumed = not found and (item.consumed or item.losses >= OWN_DOING)
        if item.consumed:
            return failure
        self._start_again(item)
        fate = "has changed" if found else "has gone"
        return step, TransientError(f"{explain(error)}; the local file {fate}, and is fetched again")

    def _start_again(self, item: WorkItem) -> None:
        """Go back to the download. Hooks and tasks run again, unless they had left the file as it landed."""
        untouched = item.file and item.saved and item.saved.is_same_file(item.file.stamp)
        if not (untouched and item.location == item.landed_path):
            item.done -= {
                step.name for group in self.groups for step in group if step.file is FileUse.CHANGES
            }
        item.done.discard(LAND)
        item.location, item.file, item.saved, item.consumed = item.landed_path, None, None, False

    def _stamp(self, path: str) -> FileStat | None:
        with unless_gone():
            return FileStat.of(os.lstat(path))
        self._mounts.check(os.path.dirname(path))  # a file on a disk that is away has not gone
        return None
