"""Tasks, sets and workers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from pump.announcement import Announcement
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.events import Event, Events
from pump.item import Stage
from pump.journal import Journal

# Gives a flow announcements that count only where it knows no version, and that any later one replaces.
Fetch = Callable[[str, Sequence[Announcement]], Awaitable[list[Event]]]


def preflight(settings: Settings) -> None:
    """Raise SettingsError if a task's module or an extra is missing. The plugins folder is importable."""


class Workflow:
    def __init__(self, settings: Settings, journal: Journal, events: Events, fetch: Fetch) -> None:
        self._stop = asyncio.Event()

    def stages(self, flow: Flow) -> list[Stage]:
        """What the flow does to each item between its `after_work` hooks and its outputs."""
        return []

    def reconfigure(self, settings: Settings) -> None:
        """Take up reloaded settings. Running jobs go on."""

    async def run(self) -> None:
        """Return once stopped, in a few seconds at most."""
        await self._stop.wait()

    async def idle(self) -> None:
        """Return when no job is running or due."""

    def stop(self) -> None:
        self._stop.set()
