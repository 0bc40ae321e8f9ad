"""How many connections one file should have, and how long its pieces should be. It is told the time."""

import math

SMALLEST = 4 * 2**20  # a smaller file is never split
MOST = 16
FIRST_LOOK = 0.1  # seconds
WINDOW = 0.3  # seconds over which a speed is measured, at least
WORTHWHILE = 1.0  # seconds: a file that is nearly there gets no more connections
GAIN = 0.25  # added connections must bring this share of what each of the others does
REST = 5.0  # seconds after a try that did not pay. It doubles each time
PIECE_LASTS = 4.0  # seconds, so that the wait for each answer counts for little
PIECE_LIMITS = (2**20, 256 * 2**20)


class Widening:
    """Doubles the connections for as long as that raises the speed, and takes back a step that does not."""

    def __init__(self, bandwidth: float | None = None) -> None:
        """A file that has half of the remote's `bandwidth` gets no more connections."""
        self._fast_enough = bandwidth / 2 if bandwidth else math.inf
        self.wanted = 1
        self.unanswered = set[object]()  # new connections that have brought nothing yet
        self._most = MOST
        self._window: tuple[float, int] | None = None  # its start, and the bytes by then
        self._length = WINDOW
        self._before: tuple[int, float] | None = None  # the connections and speed before a try
        self._tried_at = 0.0
        self._speed_of_each = 0.0
        self._rest = REST
        self._next_try = 0.0

    def observe(self, now: float, received: int, left: int, connections: int) -> None:
        """Take the bytes so far and still to come, and how many connections are at work."""
        if self._window is None or (self._before and self.unanswered):
            self._window, self._length = (now, received), WINDOW
            if self._before:  # a distant server takes longer to answer, and to come up to speed
                self._length = max(WINDOW, 2 * (now - self._tried_at))
            return
        if now - self._window[0] < self._length:
            return
        speed = (received - self._window[1]) / (now - self._window[0])
        self._window, self._speed_of_each = (now, received), speed / connections
        if self._before:
            fewer, slower = self._before
            self._before = None
            if connections <= fewer or speed < slower * (1 + GAIN * (connections - fewer) / fewer):
                self._go_back(now, fewer)
        may_pay = 0 < speed < min(self._fast_enough, left / WORTHWHILE)
        if may_pay and now >= self._next_try and connections < self._most:
            self._before, self._tried_at, self._window = (connections, speed), now, None
            self.wanted = min(self._most, 2 * connections)

    def on_failure(self, now: float, others: int) -> None:
        """A further connection has failed, while this many others work."""
        self._before = None
        if others < self.wanted:
            self._go_back(now, others)

    def stop(self) -> None:
        """The server does not give this file in parts."""
        self.wanted = self._most = 1

    def _go_back(self, now: float, connections: int) -> None:
        self.wanted = min(connections, self._most)
        if now >= self._next_try:
            self._next_try, self._rest = now + self._rest, 2 * self._rest

    def piece_size(self, missing: int) -> int:
        """Long enough to be worth a request, and short enough that all connections end together."""
        connections = self._most if self._before else self.wanted  # more may be on their way
        size = min(self._speed_of_each * PIECE_LASTS or missing, missing / connections / 2)
        return int(max(PIECE_LIMITS[0], min(size, PIECE_LIMITS[1])))
