"""A URL that is announced at set times."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

from cronsim import CronSim

from pump.announcement import Announcement
from pump.config.endpoint import redact
from pump.config.places import ScheduleSource
from pump.routing.origins import Trust
from pump.sources.base import Feed, Notebook

DONE_UNTIL = "done until"
LONGEST_SLEEP = 10.0  # the clock may be set, or the machine suspended


class Scheduled:
    """A Source, and its own Feed."""

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, settings: ScheduleSource, notebook: Notebook, name: str = "") -> None:
        self.name = name or name_of(settings)
        self._settings = settings
        self._notebook = notebook
        self._done_until = self._taken_until = 0.0

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        if noted := (await self._notebook.read()).get(DONE_UNTIL):
            self._done_until = float(noted)
        else:  # the schedule begins now
            self._taken_until = time.time() - self._settings.delay
            await self.ack()
        yield self

    async def take(self, limit: int) -> list[Announcement]:
        settings = self._settings
        while not (times := times_due(settings, self._done_until, time.time(), limit)):
            coming = next(CronSim(settings.schedule, _moment(self._done_until)), None)
            left = coming.timestamp() + settings.delay - time.time() if coming else LONGEST_SLEEP
            await asyncio.sleep(min(max(left, 0.01), LONGEST_SLEEP))
        self._taken_until = times[-1].timestamp()
        return [announcement_at(settings, moment) for moment in times]

    async def ack(self) -> None:
        await self._notebook.write({DONE_UNTIL: repr(self._taken_until).encode()})
        self._done_until = self._taken_until

    async def backlog(self) -> None:
        return None


def name_of(settings: ScheduleSource, siblings: Sequence[object] = ()) -> str:
    """Name a schedule without its query. Those of a flow's sources that would share a name are numbered."""
    name = f"{redact(settings.url.text)} at {settings.schedule}"
    earlier = itertools.takewhile(lambda source: source is not settings, siblings)
    alike = sum(isinstance(source, ScheduleSource) and name_of(source) == name for source in earlier)
    return f"{name} ({alike + 1})" if alike else name


def times_due(settings: ScheduleSource, done_until: float, now: float, limit: int) -> list[datetime]:
    """The oldest scheduled times that are still to be announced."""
    now -= settings.delay
    latest = next(CronSim(settings.schedule, _moment(int(now) + 1), reverse=True), None)
    if latest is None or latest.timestamp() <= done_until:
        return []
    start = max(done_until, min(now - settings.catch_up, latest.timestamp() - 1))
    times = itertools.takewhile(lambda moment: moment <= latest, CronSim(settings.schedule, _moment(start)))
    return list(itertools.islice(times, limit))


def announcement_at(settings: ScheduleSource, moment: datetime) -> Announcement:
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


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
