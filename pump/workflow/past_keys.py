"""The keys that a task or set has on past days, for a backfill. Nothing here does I/O."""

import itertools
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo

from pump import cron
from pump.config.dates import HOUR_FIELDS
from pump.config.sets import FileSet
from pump.config.settings import Settings
from pump.config.tasks import Task
from pump.config.triggers import Key, combinations, describe, expand
from pump.errors import SettingsError
from pump.workflow.steering import Target


def span(first: date, last: date, zone: tzinfo) -> tuple[float, float]:
    """From the start of the first day to the end of the last."""
    start, end = (datetime.combine(day, time(), zone) for day in (first, last + timedelta(days=1)))
    return start.timestamp(), end.timestamp()


def past_keys(settings: Settings, name: str, first: date, last: date, given: Key) -> list[Key]:
    """In order of time. `given` has the other fields, each with values such as "00,12" or "00..18/6"."""
    spec, fields = settings.find_step(name), settings.keys(settings.flow)[name]
    try:
        chosen = combinations({field: expand(values.split(",")) for field, values in given.items()})
    except ValueError as error:
        raise SettingsError(str(error)) from None
    keys = {}
    for timed in _timed_keys(settings, spec, [field for field in fields if field not in given], first, last):
        if not timed:
            raise SettingsError(f'no key field of "{name}" comes from a date, so it has no past days')
        for values in chosen:
            (target := Target(settings, name, timed | values)).require_whole_key()
            if target.each:
                raise SettingsError(f"{describe(target.each)} is not part of the key: use `pump task rerun`")
            if isinstance(spec, FileSet) or spec.admits(target.key):
                keys[describe(target.key)] = target.key
    return list(keys.values())


def _timed_keys(
    settings: Settings, spec: Task | FileSet, fields: list[str], first: date, last: date
) -> Iterator[Key]:
    """By its own schedule, or the one before it that gives most of the key. Else one for each day."""
    keys = settings.keys(settings.flow)
    scheduled = [
        each for each in (spec, *map(settings.find_step, settings.upstream(spec.name))) if each.schedule
    ]
    if clock := max(scheduled, key=lambda each: len(set(fields) & set(keys[each.name])), default=None):
        start, end = span(first, last, clock.timezone)
        times = cron.times_after(clock.schedule or "", start - 1, clock.timezone)
        known = [field for field in fields if field in keys[clock.name] and field in clock.time_formats]
        yield from (clock.key_at(t, known) for t in itertools.takewhile(lambda t: t < end, times))
        return
    known = [field for field in fields if field in spec.time_formats and field not in HOUR_FIELDS]
    for day in (first + timedelta(days=number) for number in range((last - first).days + 1)):
        yield spec.key_at(span(day, day, spec.timezone)[0], known)
