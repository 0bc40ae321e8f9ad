"""A circuit breaker for something that many items need: an output, or the data directory."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pump.errors import Interrupted, PumpError, UnavailableError
from pump.events import Event, Events, Kind
from pump.item import WorkItem
from pump.retry import backoff, keep_trying
from pump.transfer.limits.ticket import TICKET, Ticket

LONGEST_WAIT = 3.0  # between probes
LONGEST_HOLD = 30.0  # before the first probe, after outages in quick succession
PROBE_INTERVAL = 1.0


class CircuitBreaker:
    """Fails items at once during an outage, while one probe looks for its end.

    So the items neither keep trying nor sit out their delays: `on_closed` makes them all due.
    """

    def __init__(
        self,
        probe: Callable[[], Awaitable[None]],
        on_closed: Callable[[], Awaitable[None]],
        events: Events,
        flow: str,
        name: str,
    ) -> None:
        self.error = ""  # why it is open
        self._probe = probe
        self._on_closed = on_closed
        self._emit: Callable[[Kind], None] = lambda kind: events.emit(Event(kind, flow, name, self.error))
        self._opened = asyncio.Event()
        self._under_way = 0

    def open(self, error: str) -> None:
        """Begin an outage, unless there is one."""
        if not self.error:
            self.error = error
            self._emit(Kind.OUTAGE)
            self._opened.set()

    def protect(self, run: Callable[[WorkItem], Awaitable[None]]) -> Callable[[WorkItem], Awaitable[None]]:
        """Wrap a step so that an UnavailableError opens the breaker, and an open breaker fails the step."""

        async def protected(item: WorkItem) -> None:
            if self.error:
                raise UnavailableError(self.error)
            self._under_way += 1
            token = TICKET.set(Ticket(-item.id, item.priority, item.size))  # not its download's key
            try:
                await run(item)
            except Interrupted:  # it met the server's limit, which is no outage
                raise
            except UnavailableError as error:
                self.open(str(error))
                raise
            finally:
                TICKET.reset(token)
                self._under_way -= 1

        return protected

    async def run(self) -> None:
        """Probe whenever the breaker is open, and close it when a probe succeeds."""
        relapses, closed_at = 0, 0.0
        while True:
            await self._opened.wait()
            # A server can answer the probe and still refuse the work.
            relapses = relapses + 1 if time.monotonic() - closed_at < LONGEST_WAIT else 0
            await asyncio.sleep(backoff(relapses, longest=LONGEST_HOLD))
            await keep_trying(self._probe, on=PumpError, longest=LONGEST_WAIT)
            self.error = ""
            self._opened.clear()
            self._emit(Kind.OUTAGE_OVER)
            await self._on_closed()
            closed_at = time.monotonic()

    async def probe_while_busy(self) -> None:
        """Probe while steps are under way, since a server may say why they wait long before they time out."""
        while True:
            await asyncio.sleep(PROBE_INTERVAL)
            if self._under_way and not self.error:
                try:
                    await self._probe()
                except PumpError as error:
                    self.open(str(error))
