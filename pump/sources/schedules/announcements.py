"""What a schedule announces, and when. There is no I/O here, and no clock."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

from pump import cron
from pump.announcement import Announcement
from pump.config.endpoint import Endpoint, redact
from pump.config.flow import Flow
from pump.config.schedule import ScheduleSettings, fill_url
from pump.errors import PumpError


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


def announcement_at(
    settings: ScheduleSettings, moment: datetime, member: int = 0, mirror: int = 0
) -> Announcement:
    """Announce one file of a time at one mirror, with the others to fall back on.

    Its path is the one that it has on the first mirror. So it is the same file whenever and wherever it is
    found, and one that comes twice is a duplicate.
    """
    urls = [fill_url(each, moment.timestamp(), settings.members[member]) for each in settings.mirrors]
    _, path = _split(Endpoint.parse(urls[0]), settings.url.prefix)
    url = Endpoint.parse(urls.pop(mirror))
    base_url, own_path = _split(url, settings.mirrors[mirror].prefix)
    request = quote(own_path) + (url.query and f"?{url.query}")
    return Announcement(
        base_url=base_url,
        rel_path=path,
        retrieve_path=request if url.query or own_path != path else None,
        published=moment.timestamp() + settings.delay,
        mirrors=tuple(urls),
    )


def _split(url: Endpoint, fixed: str) -> tuple[str, str]:
    """Cut a URL before the first directory that varies."""
    *directories, path = url.path.split("/", max(urlsplit(fixed).path.count("/"), 1))
    return url.server + "/".join(directories), path


def backfill(flow: Flow, start: float, end: float) -> Iterator[tuple[float, list[Announcement]]]:
    """Each time of a flow's schedules from `start` up to `end`, in order, with the files of that time.

    They are to be admitted with `Trust.OWN`. Raise PumpError at once if the flow has no schedule.
    """
    sources = [source for source in flow.source if isinstance(source, ScheduleSettings)]
    if not sources:
        raise PumpError(f'flow "{flow.name}" has no source with a schedule, so it has no past times to fetch')
    return heapq.merge(*(_files_between(source, start, end) for source in sources), key=lambda each: each[0])


def _files_between(
    settings: ScheduleSettings, start: float, end: float
) -> Iterator[tuple[float, list[Announcement]]]:
    times = cron.times_after(settings.schedule, math.ceil(start) - 1)
    for time in itertools.takewhile(lambda time: time < end, times):
        moment = datetime.fromtimestamp(time, UTC)
        yield time, [announcement_at(settings, moment, member) for member in range(len(settings.members))]
