"""The times of a cron schedule, for scheduled sources, tasks and sets alike. Times are seconds since 1970."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

_EVERY_HOUR = ("*", "*/1", "0-23")


def validate(expression: str) -> str:
    """Return the expression, or raise ValueError."""
    try:
        CronSim(expression, datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise ValueError(f'"{expression}" is not a cron schedule such as "15 5 * * *": {error}') from None
    return expression


def times_after(expression: str, time: float, zone: tzinfo = UTC) -> Iterator[float]:
    """Yield the scheduled times that are later than this one, in order.

    A time of day comes once a day: in the first of two repeated hours, and at the end of a skipped one.
    A schedule for every hour goes by elapsed time instead, so that it never pauses.
    """
    start = datetime.fromtimestamp(time, zone)
    if expression.split()[-4] not in _EVERY_HOUR:
        start = start.replace(tzinfo=None)
    for moment in CronSim(expression, start):
        if (seconds := moment.timestamp() if moment.tzinfo else _first_showing(moment, zone)) > time:
            yield (time := seconds)


def times_due(
    expression: str, since: float, now: float, catch_up: float, zone: tzinfo = UTC
) -> Iterator[float]:
    """Yield the times after `since` that have come, but none from more than `catch_up` ago."""
    return itertools.takewhile(
        lambda time: time <= now, times_after(expression, max(since, now - catch_up), zone)
    )


def latest(expression: str, now: float) -> float | None:
    """Return the last time of a schedule in UTC that has come."""
    moment = next(CronSim(expression, datetime.fromtimestamp(int(now) + 1, UTC), reverse=True), None)
    return moment.timestamp() if moment else None


def _first_showing(clock: datetime, zone: tzinfo) -> float:
    """Return when the zone's clocks first show this time or a later one."""
    moment = clock.replace(tzinfo=zone, fold=0)
    while moment.astimezone(UTC).astimezone(zone) != moment:  # it was skipped
        moment = moment.replace(second=0) + timedelta(minutes=1)
    return moment.timestamp()
