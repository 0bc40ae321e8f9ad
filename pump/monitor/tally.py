"""Each flow's counts, rate and lag."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pump.config.types import format_duration
from pump.events import VERDICTS, Event, Kind


@dataclass
class Figures:
    counts: Counter[Kind] = field(default_factory=Counter)
    transferred: int = 0
    lag_sum: float = 0.0  # of files that were delivered at the first try
    lag_count: int = 0

    @property
    def received(self) -> int:
        return sum(self.counts[kind] for kind in VERDICTS)

    def copy(self) -> "Figures":
        return Figures(self.counts.copy(), self.transferred, self.lag_sum, self.lag_count)

    def since(self, then: "Figures", seconds: float) -> str:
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


class Tally:
    """A listener."""

    def __init__(self) -> None:
        self.flows = defaultdict[str, Figures](Figures)

    def __call__(self, event: Event) -> None:
        figures = self.flows[event.flow]
        figures.counts[event.kind] += 1
        figures.transferred += event.size
        if event.kind is Kind.DELIVERED and not event.attempts:
            figures.lag_sum += event.time - event.published
            figures.lag_count += 1
