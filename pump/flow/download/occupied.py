"""Finds out which items' paths hold something already, so that a file that is there is not fetched again."""

import os
import time

from pump.background import Batcher, in_thread
from pump.item import WorkItem

ANSWERS_LAST = 1.0  # seconds


class OccupiedPaths:
    """Looks at the paths of all claimed items when one is asked about.

    A mount may hang, so the look is on a thread, and the trip there costs far more than the look. An answer
    that is out of date is harmless: a file is read before it is trusted, and can always be fetched.
    """

    def __init__(self, claimed: set[WorkItem], batch: int) -> None:
        self._claimed = claimed
        self._batch = batch
        self._answers: dict[WorkItem, tuple[str, bool, float] | None] = {}  # None once it has been used
        self._looks = Batcher[WorkItem, bool](self._look, batch)
        self.serve = self._looks.serve

    async def is_occupied(self, item: WorkItem) -> bool:
        answer, self._answers[item] = self._answers.get(item), None
        if answer and answer[0] == item.location and time.monotonic() < answer[2]:
            return answer[1]
        return await self._looks.submit(item)

    async def _look(self, asked: list[WorkItem]) -> list[bool]:
        self._answers = {item: answer for item, answer in self._answers.items() if item in self._claimed}
        roots = {item.root for item in asked}
        ahead = [
            item
            for item in self._claimed.difference(self._answers)
            if item.root in roots and item.announcement.checksum
        ][: self._batch]
        paths = [item.location for item in asked + ahead]
        found = await in_thread(lambda: [os.access(path, os.F_OK) for path in paths])
        until = time.monotonic() + ANSWERS_LAST
        for item, path, exists in zip(ahead, paths[len(asked) :], found[len(asked) :], strict=True):
            self._answers.setdefault(item, (path, exists, until))
        return found[: len(asked)]
