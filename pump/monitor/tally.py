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
    last_delivered: Event | None = None
    last_failure: Event | None = None
    failed_in_a_row: int = 0  # files, since one was delivered

    @property
    def received(self) -> int:
        return sum(self.counts[kind] for kind in VERDICTS)

    @property
    def dead(self) -> int:
        return self.counts[Kind.DEAD] + self.counts[Kind.REFUSED]

    def copy(self) -> "Figures":
        return Figures(self.counts.copy(), self.transferred, self.lag_sum, self.lag_count)

    def plus(self, other: "Figures") -> "Figures":
        return Figures(
            self.counts + other.counts,
            self.transferred + other.transferred,
            self.lag_sum + other.lag_sum,
            self.lag_count + other.lag_count,
        )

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
    """`note` is a listener."""

    def __init__(self) -> None:
        self.flows = defaultdict[str, Figures](Figures)

    def note(self, event: Event) -> None:
        figures = self.flows[event.flow]
        figures.counts[event.kind] += 1
        if event.kind in _TELLING:
            _note_more(figures, event)


_TELLING = frozenset({Kind.LANDED, Kind.DELIVERED, Kind.RETRY, Kind.DEAD, Kind.REFUSED})


def _note_more(figures: Figures, event: Event) -> None:
    if event.kind is Kind.LANDED:
        figures.transferred += event.size
    elif event.kind is Kind.DELIVERED:
        figures.last_delivered, figures.failed_in_a_row = event, 0
        if not event.attempts:
            figures.lag_sum += max(0.0, event.time - event.published)
            figures.lag_count += 1
    else:
        figures.last_failure = event
        figures.failed_in_a_row += event.attempts <= 1
