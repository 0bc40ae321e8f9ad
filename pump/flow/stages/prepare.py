"""Stage 3: what comes between an item's claim and its download, above all the `after_accept` hooks."""

import time
from collections.abc import Awaitable, Callable, Sequence

from pump.errors import Interrupted
from pump.events import Events, Kind
from pump.flow.claims import ActiveClaims
from pump.flow.download.temp_files import TempFiles
from pump.item import LAND, Step, WorkItem
from pump.journal.items.store import ItemStore


class Prepare:
    """The stage that decides whether a claimed item is to be fetched.

    Runs `checks` at every claim, then each hook that has not run yet, then `last_checks`.
    """

    def __init__(
        self,
        items: ItemStore,
        claims: ActiveClaims,
        temp_files: TempFiles,
        events: Events,
        *,
        checks: Sequence[Step],
        hooks: Sequence[Step],
        last_checks: Sequence[Step],
    ) -> None:
        self._items = items
        self._claims = claims
        self._temp_files = temp_files
        self._events = events
        self._steps = [*checks, *(Step(hook.name, self._once(hook)) for hook in hooks), *last_checks]

    async def run(self, item: WorkItem) -> bool:
        """Return whether the item goes on. If not, its claim has been ended."""
        name, location = LAND, item.location
        try:
            await self._temp_files.remove_earlier(item)
            if item.superseded:
                self._claims.finish(item, Kind.SUPERSEDED)
                return False
            for step in self._steps:
                name = step.name
                await step.run(item)
            name = LAND
            # The journal must know where the temporary file will be, for whoever has to delete it.
            if item.location != location and not await self._items.advance(item, time.time()):
                raise Interrupted
        except Exception as error:
            await self._temp_files.abandon(item, name, error)
            return False
        return True

    def _once(self, hook: Step) -> Callable[[WorkItem], Awaitable[None]]:
        async def run(item: WorkItem) -> None:
            if not (item.landed or hook.name in item.done):
                await hook.run(item)
                item.done.add(hook.name)
                self._events.emit(item.event(Kind.STEP_DONE, step=hook.name))

        return run
