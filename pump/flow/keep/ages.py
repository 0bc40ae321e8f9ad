"""Which arrivals are old enough, even if the clock has stepped forward since."""

import time

_TOLERANCE = 2.0


class Ages:
    """Remembers each step of the clock for as long as the process runs, so that none makes a file older."""

    def __init__(self) -> None:
        self._offset: float | None = None  # of the clock from the time since boot
        self._former: list[tuple[float, float]] = []  # each earlier offset, and when its end was seen

    def cutoff(self, period: float) -> float:
        """The time on the clock before which an arrival is surely more than this period ago."""
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike the monotonic clock, it counts a suspend
        offset = time.time() - uptime
        if self._offset is not None and abs(offset - self._offset) > _TOLERANCE:
            self._former.append((self._offset, uptime))
        self._offset, then = offset, uptime - period
        return then + min([offset, *(former for former, ended in self._former if ended > then)])


AGES = Ages()  # one for the process, so that it outlasts a reload
