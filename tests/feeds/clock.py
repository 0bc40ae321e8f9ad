import time
from datetime import UTC, datetime

from pump import Kind

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


class Clock:
    """The time of day, set to so many seconds from noon on 1 March 2026. It goes on running."""

    def __init__(self, monkeypatch):
        real = time.time
        self._real = real
        self.set(-60)
        monkeypatch.setattr("time.time", lambda: real() + self._offset)
        monkeypatch.setattr("pump.sources.schedules.timer.LONGEST_SLEEP", 0.02)

    def set(self, seconds):
        self._offset = NOON + seconds - self._real()

    async def reach_noon(self, site, delay=0, sources=1):
        await site.until(Kind.CONNECTED, sources)
        self.set(delay)
