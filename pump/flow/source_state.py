"""What intake knows of one source."""

import contextlib
import time
from dataclasses import dataclass

from pump.errors import PumpError
from pump.flow.snapshot import SourceSnapshot
from pump.routing.origins import Trust
from pump.sources.base import Feed, Source

EMPTY_AFTER = 2.0  # from a source that cannot tell its backlog, this long a silence means that it has none


@dataclass
class SourceState:
    """A source, and its connection."""

    source: Source
    feed: Feed | None = None  # while it is connected
    error: str = ""  # why it is not
    tried: bool = False  # whether the first attempt to connect is over
    standby: bool = False  # another pump reads it
    asking_since: float | None = None  # while intake waits for the source, and not for room
    backlog: int | None = None  # as it was last counted

    async def count_backlog(self) -> None:
        with contextlib.suppress(PumpError):  # intake reports that
            self.backlog = await self.feed.backlog() if self.feed else None

    async def is_empty(self) -> bool:
        """Whether the source is connected and has nothing more to give."""
        try:
            backlog = await self.feed.backlog() if self.feed else None
        except PumpError:
            return False
        if self.asking_since is None:
            return False
        return time.monotonic() - self.asking_since > EMPTY_AFTER if backlog is None else not backlog

    def snapshot(self) -> SourceSnapshot:
        return SourceSnapshot(
            name=self.source.name,
            connected=self.feed is not None,
            standby=self.standby,
            starting=not (self.tried or self.standby),
            error=self.error,
            backlog=self.backlog if self.feed else None,
            settling=bool(self.feed and self.feed.trust is Trust.OWN and self.asking_since),
        )
