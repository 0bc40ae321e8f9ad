"""Each flow's rates and lag over an hour, a day and a week. The journal keeps them."""

import operator
import time
from functools import partial
from typing import NamedTuple

from pump.events import Kind
from pump.journal import charts
from pump.journal.charts import SPANS, Span, Totals
from pump.journal.database import Database
from pump.monitor.counters import Counters

PRUNE_INTERVAL = 3600.0


class Point(NamedTuple):
    """One period of a chart: so many a second, and the mean lag if anything was delivered."""

    time: int
    received: float
    delivered: float
    transferred: float
    lag: float | None


class ChartWriter:
    """Adds to the journal what the counters have gained."""

    def __init__(self, database: Database, counters: Counters) -> None:
        self._database = database
        self._counters = counters
        self._saved: dict[str, Totals] = {}
        self._prune_at = time.monotonic() + PRUNE_INTERVAL / 60

    async def save(self) -> None:
        totals = {
            name: Totals(flow.received, flow.counts[Kind.DELIVERED], flow.streamed, flow.lag_sum)
            for name, flow in self._counters.flows.items()
        }
        gains = {
            name: Totals(*map(operator.sub, now, before))
            for name, now in totals.items()
            if now != (before := self._saved.get(name, Totals()))
        }
        if not gains:
            return
        self._saved = totals  # first, since a commit goes on even if this is cancelled
        await self._database.run(partial(charts.add, flows=gains, now=time.time()), lock=charts.LOCK)
        if time.monotonic() > self._prune_at:
            self._prune_at = time.monotonic() + PRUNE_INTERVAL
            await self._database.run(partial(charts.prune, now=time.time()), lock=charts.LOCK)


async def read_points(database: Database, flow: str, span: Span, now: float) -> list[Point]:
    length, period = SPANS[span]
    starts = range(int(now // period * period) - length + period, int(now) + 1, period)
    found = await database.read(partial(charts.read, flow=flow, period=period, since=starts[0]))
    # The last period is not over. Its first moments alone would make a spike.
    return [_point(t, found.get(t, Totals()), min(period, max(now - t, period / 4))) for t in starts]


def _point(start: int, totals: Totals, seconds: float) -> Point:
    received, delivered, transferred, lag_sum = totals
    lag = round(lag_sum / delivered, 3) if delivered else None
    return Point(start, received / seconds, delivered / seconds, transferred / seconds, lag)
