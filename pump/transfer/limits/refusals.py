"""What a server's refusals mean: too many requests at once, too many a second, an outage, or one bad file."""

from enum import Enum, auto

from pump.errors import BusyError, OverloadError, UnavailableError
from pump.retry import backoff
from pump.transfer.limits.rate import FoundRate
from pump.transfer.limits.width import Width

TRIES = 3  # a file that is refused this often has failed
BUSY_IN_A_ROW = 3  # lone requests that are refused with "too many" before that is reported
OVERLOADS_IN_A_ROW = 5  # the same for a 503, after which it is taken for an outage
REMEMBERED = 2000  # files
_HISTORY = 2**128 - 1


class Reaction(Enum):
    """What becomes of a refused request."""

    DEFER = auto()  # it is made again, with no failure counted
    FAIL = auto()  # the failure is its file's
    CLOSE = auto()  # the remote is left alone for a while


class Refusals:
    """Lowers a remote's width or rate when it refuses. It is told the time, and does no I/O."""

    def __init__(self, width: Width, rate: FoundRate, pause: float = 0.0) -> None:
        """`pause` is how long the provider wants to be left alone after a refusal."""
        self.closed_until = 0.0
        self.cause = ""
        self._last_good = 0.0  # when the latest request that has succeeded began
        self._width = width
        self._rate = rate
        self._pause = pause
        self._in_a_row = 0
        self._closures = 0
        self._history = 0  # a bit for each of the latest answers: 1 for a refusal
        self._files: dict[int, tuple[int, float]] = {}  # how often each was refused, and when first

    def on_success(self, began: float, *, was_spaced: bool) -> None:
        self._last_good = max(self._last_good, began)
        self._history = self._history << 1 & _HISTORY
        if began >= self.closed_until:
            self._in_a_row = self._closures = 0
        self._rate.on_success(was_spaced=was_spaced)

    def count(self, file: int, now: float) -> int:
        """Note a file's refusal, and return how many it has had."""
        if not file:
            return 1
        times, first_at = self._files.pop(file, (0, now))
        if len(self._files) >= REMEMBERED:
            del self._files[next(iter(self._files))]
        self._files[file] = times + 1, first_at
        return times + 1

    def is_singled_out(self, file: int) -> bool:
        """Whether a request that was made after this file's first refusal has succeeded."""
        return file in self._files and self._files[file][1] < self._last_good

    def react(
        self, error: UnavailableError | OverloadError, file: int, others: int, now: float, *, was_spaced: bool
    ) -> Reaction:
        """Judge a refusal that came while so many other requests were under way."""
        is_busy, asked = isinstance(error, BusyError), getattr(error, "retry_after", None)
        if now < self.closed_until and not asked:
            return Reaction.DEFER  # it was under way when the remote closed
        if asked or (is_busy and self._pause):
            if now >= self.closed_until:
                self._slow_down(others, now, was_spaced=was_spaced)
            return self._close(error, now + (asked or self._pause))
        has_failed = self.count(file, now) >= TRIES
        if not is_busy:
            return Reaction.FAIL if has_failed else self._on_overload(others, now, was_spaced=was_spaced)
        is_lone = self._slow_down(others, now, was_spaced=was_spaced)
        if is_lone and (self._in_a_row > BUSY_IN_A_ROW or not self._last_good):
            self._closures += 1
            return self._close(error, now + backoff(self._closures))
        return Reaction.FAIL if has_failed else Reaction.DEFER

    def _on_overload(self, others: int, now: float, *, was_spaced: bool) -> Reaction:
        """A 503 shows a limit only if there are many. Some servers give a few whatever the load."""
        if self._in_a_row >= OVERLOADS_IN_A_ROW or not (self._last_good or others):
            self._in_a_row = OVERLOADS_IN_A_ROW  # asking less has not helped
            self._width.forget_refusals()
            self._rate.forget()
            return Reaction.FAIL
        self._history = self._history << 1 | 1
        if was_spaced or (self._history & 0b111111).bit_count() >= 4 or self._history.bit_count() >= 20:
            self._slow_down(others, now, was_spaced=was_spaced)
        return Reaction.DEFER

    def _slow_down(self, others: int, now: float, *, was_spaced: bool) -> bool:
        """Lower the width if other requests can be the cause, and else the rate. Return True for that."""
        if others and not was_spaced:
            self._width.on_refusal(others, now)
            return False
        self._in_a_row += 1
        self._rate.on_refusal(now, self._in_a_row)
        return True

    def _close(self, error: Exception, until: float) -> Reaction:
        self.closed_until, self.cause = max(self.closed_until, until), str(error)
        return Reaction.CLOSE
