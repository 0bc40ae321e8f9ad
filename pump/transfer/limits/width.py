"""How many requests to have under way at one server. It is told the time, and does no I/O.

Two numbers decide. `size` follows throughput: it is doubled or halved for a trial round, and the change
stays only if it pays. `limit` follows refusals, and is raised again with ever longer pauses.
"""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

FIRST = 4
CEILING = 64  # unless a remote sets `connections`
USUAL = 16  # a server that answers within `QUICK` gets this many small requests with no trial
QUICK = 0.025
REQUEST_BYTES = 256 * 1024  # so many bytes count as much work as one request
HEAVY = 2**20  # bytes for each slot in a round. Each such connection may hold 2 MB of buffers
BUSY = 0.8  # of a core. If pump takes more, it is the limit itself, and not a server that answers quickly
BUSY_WINDOW = 0.25
LEAST_GAIN = 0.2  # in throughput, for twice the width
LONG_ROUND = 1.0  # after this long, a round of large files is judged by its bytes
SHORTEST_REST = 0.25
LONGEST_REST = 60.0


class Measure(NamedTuple):
    """A round's width, and the seconds for which a unit of work took up one of its slots."""

    width: int
    cost: float

    def gains_on(self, narrower: "Measure") -> bool:
        growth = self.width / narrower.width
        return growth * narrower.cost >= self.cost * (1 + LEAST_GAIN * (growth - 1))


class Rest:
    """A pause between tries that doubles while they fail."""

    def __init__(self) -> None:
        self.until = 0.0
        self.length = SHORTEST_REST

    def begin(self, now: float, *, failed: bool) -> None:
        self.length = min(2 * self.length, LONGEST_REST) if failed else SHORTEST_REST
        self.until = max(self.until, now + self.length)


class Width:
    """Finds the number of concurrent requests beyond which a server gives no more, or refuses."""

    def __init__(
        self,
        ceiling: int,
        first: int = FIRST,
        heavy_ceiling: int = USUAL,
        cpu_time: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`heavy_ceiling` applies while the files are large and come quickly."""
        self._cpu_time = cpu_time
        self._cpu_measured: tuple[float, float] | None = None  # a time, and `cpu_time` then
        self._is_busy = True
        self._heavy_ceiling = heavy_ceiling
        self.ceiling = self.limit = ceiling
        self.size = min(first, ceiling)
        self.usual_duration = 0.0  # of a request, in the last round in which some ended
        self.is_wanted = False  # whether a request has waited for a slot in this round
        self._least = min(FIRST, ceiling)
        self._best_cost = math.inf
        self._before_trial: Measure | None = None
        self._trial_rest, self._limit_rest = Rest(), Rest()
        self._raised_from = ceiling
        self._refused_at = -math.inf
        self._begin_round(0.0)

    def _begin_round(self, now: float) -> None:
        self._began = now
        self._costs: list[float] = []
        self._durations = 0.0
        self._ended = 0
        self.bytes = 0
        self.is_wanted = False

    def on_start(self, now: float) -> None:
        """Note a request to an idle server. The time without any is no part of a round."""
        if now - self._began > LONG_ROUND and not self._costs:
            self._begin_round(now)

    def on_success(self, began: float, n_bytes: int, now: float) -> None:
        self._ended += 1
        if began < self._began:
            return
        self._costs.append((now - began) / (1 + n_bytes / REQUEST_BYTES))
        self._durations += now - began
        if len(self._costs) >= self.size:
            self.usual_duration = self._durations / len(self._costs)
            self._end_round(statistics.median(self._costs), now)

    def on_tick(self, running: int, now: float) -> None:
        """End a round whose requests take too long to wait for."""
        elapsed, work = now - self._began, self.bytes / REQUEST_BYTES
        if elapsed < LONG_ROUND or not running:
            return
        if work > self._ended:
            self._end_round(running * elapsed / (work + self._ended), now)
        elif not (self._ended or self.usual_duration) and self.size < USUAL:  # its first byte is slow
            self.size = min(2 * self.size, USUAL, self.limit)
            self._begin_round(now)

    def on_refusal(self, others: int, now: float, *, rest: float = 0.0) -> None:
        """The server has refused a request beside so many others. Ask for no more within `rest`."""
        if others >= self.limit:
            return  # it was sent before the limit fell
        if now - self._refused_at > SHORTEST_REST:  # else it is the same occasion
            self._limit_rest.begin(now, failed=True)
        self._limit_rest.until = max(self._limit_rest.until, now + rest)
        self.limit = self._raised_from = max(1, others)
        self.size = min(self.size, self.limit)
        self._refused_at, self._before_trial = now, None
        self._begin_round(now)

    def forget_refusals(self) -> None:
        self.limit = self._raised_from = self.ceiling
        self.size = max(self.size, self._least)
        self._limit_rest = Rest()

    def raise_limit(self, now: float) -> None:
        """Try a little more than was refused, if it is time to. Call it when the limit is in the way."""
        if self.limit == self.ceiling or now < self._limit_rest.until:
            return
        if self.limit > self._raised_from:  # the last raise has held
            self._limit_rest.begin(now, failed=False)
        self._limit_rest.until = now + max(2 * SHORTEST_REST, 2 * self.usual_duration)
        self._raised_from, self.limit = self.limit, min(self.limit + 1 + self.limit // 8, self.ceiling)
        if self.size == self._raised_from:
            self.size = self.limit

    def _end_round(self, cost: float, now: float) -> None:
        measure, is_wanted = Measure(self.size, max(cost, 1e-6)), self.is_wanted
        is_heavy = self.bytes > HEAVY * self.size
        most = min(self.limit, self._heavy_ceiling) if is_heavy else self.limit
        self._begin_round(now)
        self._measure_cpu(now)
        if self.size > most:
            self.size, self._before_trial = most, None
            return
        if not self._passes_trial(measure, now):
            return
        self._best_cost = min(self._best_cost, cost)
        if is_wanted and cost < QUICK and not is_heavy and self.size < min(USUAL, self.limit):
            self.size = min(2 * self.size, USUAL, self.limit)
        elif now < self._trial_rest.until:
            pass
        elif cost > 2 * max(self._best_cost, QUICK) and self.size > self._least:
            self._before_trial, self.size = measure, max(self.size // 2, self._least)
        elif is_wanted and self.size < most and (is_heavy or not self._is_own_limit):
            self._before_trial, self.size = measure, min(2 * self.size, most)

    @property
    def _is_own_limit(self) -> bool:
        """Whether pump is busy, and the server has been quick. Slow answers are then pump's own doing."""
        return self._is_busy and self._best_cost < QUICK

    def _measure_cpu(self, now: float) -> None:
        if not self._cpu_measured:
            self._cpu_measured = now, self._cpu_time()
        elif (elapsed := now - self._cpu_measured[0]) >= BUSY_WINDOW:
            before, self._cpu_measured = self._cpu_measured[1], (now, self._cpu_time())
            self._is_busy = self._cpu_measured[1] - before > BUSY * elapsed

    def _passes_trial(self, measure: Measure, now: float) -> bool:
        """Undo the change that this round has tried, unless it was for the better."""
        before, self._before_trial = self._before_trial, None
        if before is None:
            return True
        if measure.gains_on(before) if measure.width > before.width else not before.gains_on(measure):
            self._trial_rest = Rest()
            return True
        if measure.width < before.width:
            self._best_cost = before.cost  # the width is not why answers are slower
        self.size = before.width
        self._trial_rest.begin(now, failed=True)
        return False
