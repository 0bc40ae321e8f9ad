"""What to claim next, and whether to claim at all. Nothing here does I/O or reads a clock."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pump.item import LOCAL

RETRIES_PER_SECOND = 50  # beside a backlog, so that a mass of old failures cannot crowd out fresh files
BACKLOG_LASTS = 1.0
# While intake reads through a backlog in search of urgent files, it has the CPU for most of each period.
READING_LASTS = 0.25
READING_PERIOD = 5.0
READING_SHARE = 0.8
PROBE_SKIPS = (10_000, 30, 300, 10_000, 100, 1000, 3000, 0)

# Reasons to claim nothing. Any other reason is an outage, in words for the status.
STOPPING = "stopping"
BY_OPERATOR = "paused by an operator"
FULL = "the disk is full"


@dataclass
class Halts:
    """The reasons for which a flow, or one of its origins, may start no item."""

    reasons: set[str] = field(default_factory=set)
    paused_origins: set[str] = field(default_factory=set)

    @property
    def by_operator(self) -> bool:
        return BY_OPERATOR in self.reasons

    @property
    def outage(self) -> str:
        """A reason that nobody has asked for, if there is one."""
        return min(self.reasons - {STOPPING, BY_OPERATOR}, default="")

    def stop(self, origin: str) -> bool:
        """Whether this origin must claim nothing. A full disk spares the items whose steps may free it."""
        return (
            bool(self.reasons - {FULL} if origin == LOCAL else self.reasons) or origin in self.paused_origins
        )


class ClaimPlan(NamedTuple):
    """How much to claim at one origin. Fresh items go before retried ones, except for `first` of those."""

    limit: int
    retries: int  # at most this many may be retried ones
    first: int = 0
    skip: int = 0  # pass over this many fresh ones, or as many as leaves one


def probe_plan(number: int | None) -> ClaimPlan:
    """Choose the item to probe with: the oldest, unless a run of bad files may be all that is wrong.

    Then each probe has a `number`, and looks for a good file at another place in the queue.
    """
    return ClaimPlan(limit=1, retries=1, skip=0 if number is None else PROBE_SKIPS[number % len(PROBE_SKIPS)])


class ClaimPolicy:
    """Divides a flow's claims between fresh and retried items.

    While fresh items arrive faster than they leave, each origin's retries are rationed, but never starved.
    """

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._backlog_until = 0.0
        self._reading_since = self._reading_until = 0.0
        self._read = 0
        self._next_retries: dict[str, float] = {}  # by origin

    def has_room(self, queued: int) -> bool:
        """Whether an origin with this many claimed items unstarted should claim more."""
        return queued <= self._batch // 2

    def on_read_ahead(self, count: int, now: float) -> None:
        """Take account of so many messages that a flow with priorities has just admitted."""
        if count >= self._batch / 4:
            if now >= self._reading_until:
                self._reading_since, self._read = now, 0
            self._reading_until, self._read = now + READING_LASTS, self._read + count

    def yields_to_intake(self, now: float) -> bool:
        """Whether only urgent items should be claimed, so that intake finds any others of them sooner."""
        is_reading = now < self._reading_until and self._read > 2 * self._batch
        return is_reading and (now - self._reading_since) % READING_PERIOD < READING_SHARE * READING_PERIOD

    def is_rationing(self, now: float) -> bool:
        return now < self._backlog_until

    def plan(self, origin: str, queued: int, now: float) -> ClaimPlan:
        room = self._batch - queued
        is_due = now >= self._next_retries.get(origin, 0.0)
        ration = max(1, min(room // 2, RETRIES_PER_SECOND // 5)) if is_due else 0
        return ClaimPlan(room, ration if self.is_rationing(now) else room, ration)

    def record(self, origin: str, fresh: int, retried: int, now: float) -> None:
        """Take account of what a claim that was planned at `now` has brought."""
        if retried:
            self._next_retries[origin] = now + (retried / RETRIES_PER_SECOND if self.is_rationing(now) else 0)
        if fresh >= self._batch / 4:
            self._backlog_until = now + BACKLOG_LASTS

    def forget(self, origin: str) -> None:
        self._next_retries.pop(origin, None)
