"""Which file of a run to ask for next. There is no I/O here, and no clock."""

import bisect
from collections.abc import Iterable


class RunSearch:
    """The files of one scheduled time that have not been seen, as their places in the expected order.

    Files come roughly in order, so the one after the furthest that was seen is asked for. If it is not there,
    so are one later file and one that was passed over, in turn: a file that never comes holds up no other.
    A round therefore meets at most three missing files, however many there are.
    """

    def __init__(self, count: int, seen: Iterable[int] = ()) -> None:
        seen = set(seen)
        self.missing = [place for place in range(count) if place not in seen]
        self.idle_rounds = 0  # since a file was last found
        self._furthest = max(seen, default=-1)
        self._last_gap = -1
        self._round: list[int] = []

    def next(self) -> int:
        """The file to ask for. It stays the same until `found` or `not_found` is called."""
        self._round = self._round or self._plan()
        return self._round[0]

    def found(self) -> None:
        place = self._round.pop(0)
        self.missing.remove(place)
        self.idle_rounds = 0
        if place > self._furthest:
            self._furthest, self._round = place, []
        else:  # the next gap is likely to have been filled too
            self._last_gap = place
            self._round = self._next_gap()

    def not_found(self) -> bool:
        """Return whether the round is over, and it is time to wait."""
        if (place := self._round.pop(0)) < self._furthest:
            self._last_gap = place
        self.idle_rounds += not self._round
        return not self._round

    def _plan(self) -> list[int]:
        ahead = self.missing[bisect.bisect(self.missing, self._furthest) :]
        later = []
        if len(ahead) > 1:  # by turns the nearest, and each of the others
            turn, odd = divmod(self.idle_rounds, 2)
            later = [ahead[1 + odd * (turn + 1) % (len(ahead) - 1)]]
        return [*ahead[:1], *later, *self._next_gap()]

    def _next_gap(self) -> list[int]:
        gaps = self.missing[: bisect.bisect(self.missing, self._furthest)]
        return [next((place for place in gaps if place > self._last_gap), gaps[0])] if gaps else []
