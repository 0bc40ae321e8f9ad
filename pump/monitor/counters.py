"""Each flow's counts, rate and lag."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pump.config.quantities import format_duration
from pump.events import VERDICTS, Event, Kind


@dataclass
class FlowCounters:
    """What one flow has done since the start."""

    counts: Counter[Kind] = field(default_factory=Counter)
    transferred: int = 0
    lag_sum: float = 0.0  # of the files that were delivered, retried ones too
    lag_count: int = 0
    streamed: int = 0  # bytes as they come, of transfers that fail too
    last_delivered: Event | None = None
    last_failure: Event | None = None
    failed_in_a_row: int = 0  # files, since one was delivered

    @property
    def received(self) -> int:
        return sum(self.counts[kind] for kind in VERDICTS)

    @property
    def dead(self) -> int:
        return self.counts[Kind.DEAD] + self.counts[Kind.REFUSED]

    def copy(self) -> "FlowCounters":
        return FlowCounters(self.counts.copy(), self.transferred, self.lag_sum, self.lag_count, self.streamed)

    def plus(self, other: "FlowCounters") -> "FlowCounters":
        return FlowCounters(
            self.counts + other.counts,
            self.transferred + other.transferred,
            self.lag_sum + other.lag_sum,
            self.lag_count + other.lag_count,
            self.streamed + other.streamed,
        )

    def since(self, then: "FlowCounters", seconds: float) -> str:
        """The housekeeping line."""
        counts = self.counts - then.counts
        shown = (Kind.REJECTED, Kind.SKIPPED, Kind.DUPLICATE, Kind.STALE, Kind.RETRY, Kind.REFUSED, Kind.DEAD)
        parts = [
            f"received {self.received - then.received}",
            f"delivered {counts[Kind.DELIVERED]}",
            *(f"{kind} {counts[kind]}" for kind in shown if counts[kind]),
            f"{counts[Kind.DELIVERED] / seconds:.1f} files/s",
            f"{(self.transferred - then.transferred) / seconds / 1e6:.2f} MB/s",
        ]
        if timed := self.lag_count - then.lag_count:
            parts.append(f"lag {format_duration((self.lag_sum - then.lag_sum) / timed)}")
        return f"in {format_duration(seconds)}: {', '.join(parts)}"


class Counters:
    """Counts each flow's events. `note` is a listener."""

    def __init__(self) -> None:
        self.flows = defaultdict[str, FlowCounters](FlowCounters)

    def note(self, event: Event) -> None:
        counters = self.flows[event.flow]
        counters.counts[event.kind] += 1
        if event.kind in _TELLING:
            _note_more(counters, event)


_TELLING = frozenset({Kind.LANDED, Kind.DELIVERED, Kind.RETRY, Kind.DEAD, Kind.REFUSED})


def _note_more(counters: FlowCounters, event: Event) -> None:
    if event.kind is Kind.LANDED:
        counters.transferred += event.size
    elif event.kind is Kind.DELIVERED:
        counters.last_delivered, counters.failed_in_a_row = event, 0
        counters.lag_sum += max(0.0, event.time - event.published)
        counters.lag_count += 1
    else:
        counters.last_failure = event
        counters.failed_in_a_row += event.attempts <= 1
