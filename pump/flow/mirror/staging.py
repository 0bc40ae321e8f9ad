"""The `fetch` stage's work on removals, renames, links and directories."""

import contextlib
from collections.abc import Awaitable, Callable

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import TransientError
from pump.flow.download.staged import StagedChange
from pump.flow.mirror import changes, ordering
from pump.flow.origins.requests import Origin
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem

StageFile = Callable[[WorkItem, Origin, str], Awaitable[StagedChange]]


class Mirror:
    """Stages the changes that mirror a tree. `stage_file` gets a plain file, where one is needed."""

    def __init__(self, flow: Flow, directories: DirectoryMaker, stage_file: StageFile) -> None:
        self._flow = flow
        self._has_links = "link" in flow.operations
        self._directories = directories
        self._stage_file = stage_file

    def concerns(self, item: WorkItem) -> bool:
        return self._has_links or not item.is_file or bool(item.old_location)

    async def stage(self, item: WorkItem, origin: Origin, temporary: str) -> StagedChange:
        if self._has_links:
            await ordering.refuse_links(item)
        if not item.is_file:
            return changes.change_for(item, temporary, self._flow)
        if renamed := await self._take_renamed(item, temporary):
            return renamed
        try:
            return await self._stage_file(item, origin, temporary)
        except TransientError:
            # The origin may lack it. Where files share paths, the one at the old name may be another.
            if not self._flow.shares_paths and (
                renamed := await self._take_renamed(item, temporary, on_trust=True)
            ):
                return renamed
            raise

    async def _take_renamed(
        self, item: WorkItem, temporary: str, *, on_trust: bool = False
    ) -> StagedChange | None:
        if item.old_location and not item.conversion:  # the old file may be a plain copy
            with contextlib.suppress(OSError, TransientError):
                return await in_thread(
                    changes.take_renamed, item, temporary, self._directories, on_trust=on_trust
                )
        return None
