"""A URL that is announced at set times."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

from pump import cron
from pump.announcement import Announcement
from pump.config.endpoint import redact
from pump.config.sources import ScheduleSettings
from pump.routing.origins import Trust
from pump.sources.base import Feed, SourceContext, Store

DONE_UNTIL = "done until"
LONGEST_SLEEP = 10.0  # the clock may be set, or the machine suspended


class ScheduleFeed:
    """The source that announces a URL at set times. A Source, and its own Feed."""

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, settings: ScheduleSettings, store: Store, name: str = "") -> None:
        self.name = name or name_of(settings)
        self._settings = settings
        self._store = store
        self._done_until = self._taken_until = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        if noted := (await self._store.read()).get(DONE_UNTIL):
            self._done_until = float(noted)
        else:  # the schedule begins now
            self._taken_until = time.time() - self._settings.delay
            await self.ack()
        yield self

    async def take(self, limit: int) -> list[Announcement]:
        settings = self._settings
        while not (times := times_due(settings, self._done_until, time.time(), limit)):
            coming = next(cron.times_after(settings.schedule, self._done_until), None)
            left = coming + settings.delay - time.time() if coming else LONGEST_SLEEP
            await asyncio.sleep(min(max(left, 0.01), LONGEST_SLEEP))
        self._taken_until = times[-1].timestamp()
        return [announcement_at(settings, moment) for moment in times]

    async def ack(self) -> None:
        await self._store.write({DONE_UNTIL: repr(self._taken_until).encode()})
        self._done_until = self._taken_until

    async def backlog(self) -> None:
        return None


def open_schedule(settings: ScheduleSettings, context: SourceContext) -> ScheduleFeed:
    name = name_of(settings, context.flow.source)
    return ScheduleFeed(settings, context.store(f"schedule {context.flow.name} {name}"), name)


def name_of(settings: ScheduleSettings, siblings: Sequence[object] = ()) -> str:
    """Name a schedule without its query. Those of a flow's sources that would share a name are numbered."""
    name = f"{redact(settings.url.text)} at {settings.schedule}"
    earlier = itertools.takewhile(lambda source: source is not settings, siblings)
    alike = sum(isinstance(source, ScheduleSettings) and name_of(source) == name for source in earlier)
    return f"{name} ({alike + 1})" if alike else name


def times_due(settings: ScheduleSettings, done_until: float, now: float, limit: int) -> list[datetime]:
    """The oldest scheduled times that are still to be announced."""
    now -= settings.delay
    latest = cron.latest(settings.schedule, now) or now  # it is announced, however long ago it was
    times = cron.times_due(settings.schedule, done_until, now, max(settings.catch_up, now - latest + 1))
    return [datetime.fromtimestamp(time, UTC) for time in itertools.islice(times, limit)]


def announcement_at(settings: ScheduleSettings, moment: datetime) -> Announcement:
    """It is the same whenever it is made, so one that comes twice is a duplicate."""
    url = settings.at(moment.timestamp())
    fixed = urlsplit(settings.url.prefix).path.count("/")
    *directories, path = url.path.split("/", max(fixed, 1))
    return Announcement(
        base_url=url.server + "/".join(directories),
        rel_path=path,
        retrieve_path=f"{quote(path)}?{url.query}" if url.query else None,
        published=moment.timestamp() + settings.delay,
    )
