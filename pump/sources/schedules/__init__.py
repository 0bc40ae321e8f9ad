"""Files that are expected at set times."""

from pump.config.schedule import ScheduleSettings
from pump.sources.base import Source, SourceContext
from pump.sources.schedules.announcements import backfill, name_of
from pump.sources.schedules.expected import ExpectedFeed
from pump.sources.schedules.timer import ScheduleFeed

__all__ = ["backfill", "open_schedule"]


def open_schedule(settings: ScheduleSettings, context: SourceContext) -> Source:
    """A lone URL is simply announced and retried. Several are asked for first, one at a time."""
    name = name_of(settings, context.flow.source)
    store = context.store(f"schedule {context.flow.name} {name}")
    if settings.for_each or settings.url.others:
        return ExpectedFeed(settings, context, store, name)
    return ScheduleFeed(settings, store, name)
