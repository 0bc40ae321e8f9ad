"""A lone URL that is announced at set times."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping

from pump import cron
from pump.announcement import Announcement
from pump.config.schedule import ScheduleSettings
from pump.routing.origins import Trust
from pump.sources.base import Feed, Store
from pump.sources.schedules.announcements import announcement_at, times_due

DONE_UNTIL = "done until"
LONGEST_SLEEP = 10.0  # the clock may be set, or the machine suspended


async def begin(settings: ScheduleSettings, store: Store, notes: Mapping[str, bytes]) -> float:
    """Return how far a schedule has come. A new one begins now."""
    if noted := notes.get(DONE_UNTIL):
        return float(noted)
    done_until = time.time() - settings.delay
    await store.write({DONE_UNTIL: repr(done_until).encode()})
    return done_until


def time_to_next(settings: ScheduleSettings, done_until: float) -> float:
    """How long to sleep before looking for a scheduled time again."""
    coming = next(cron.times_after(settings.schedule, done_until), None)
    left = coming + settings.delay - time.time() if coming else LONGEST_SLEEP
    return min(max(left, 0.01), LONGEST_SLEEP)


class ScheduleFeed:
    """The source that announces a URL at set times. A Source, and its own Feed."""

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, settings: ScheduleSettings, store: Store, name: str) -> None:
        self.name = name
        self._settings = settings
        self._store = store
        self._done_until = self._taken_until = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        self._done_until = await begin(self._settings, self._store, await self._store.read())
        yield self

    async def take(self, limit: int) -> list[Announcement]:
        settings = self._settings
        while not (times := times_due(settings, self._done_until, time.time(), limit)):
            await asyncio.sleep(time_to_next(settings, self._done_until))
        self._taken_until = times[-1].timestamp()
        return [announcement_at(settings, moment) for moment in times]

    async def ack(self) -> None:
        await self._store.write({DONE_UNTIL: repr(self._taken_until).encode()})
        self._done_until = self._taken_until

    async def backlog(self) -> None:
        return None
