"""Which files of a fetch have come, and when to give up on the others. It is told the time."""

from collections import deque
from collections.abc import Iterable, Sequence

from pump.events import Kind
from pump.flow.snapshot import TransferSnapshot
from pump.service.commands.fetch import Admission, FlowProgress
from pump.service.fetch.urls import File

GIVE_UP = 16.0  # seconds for which a file or its origin may fail: enough for five tries
WINDOW = 1000  # items that are waited for at once


class Tally:
    """The state of each file that was asked for."""

    def __init__(self, files: Iterable[File]) -> None:
        self._queued = deque(files)
        self.total = len(self._queued)
        self.waiting: dict[int, File] = {}  # by item
        self.fetched = 0
        self.had = 0  # those that were there already
        self.failures: dict[File, str] = {}
        self.transfers: list[tuple[File, TransferSnapshot]] = []
        self._given_up: dict[int, File] = {}  # pump still tries them, for as long as it runs
        self._failing_since: dict[int | str, float] = {}  # by item or origin
        self._lost_origins: dict[str, str] = {}

    @property
    def is_over(self) -> bool:
        return not (self._queued or self.waiting)

    @property
    def items(self) -> list[int]:
        """Those to ask about."""
        return [*self.waiting, *list(self._given_up)[-WINDOW:]]

    def leave_out(self, had: set[File]) -> None:
        """Count these files as there already."""
        self._queued = deque(file for file in self._queued if file not in had)
        self.had += len(had)

    def take(self) -> list[File]:
        """Return the files to announce now."""
        files: list[File] = []
        while self._queued and len(self.waiting) + len(files) < WINDOW:
            file = self._queued.popleft()
            if cause := self._lost_origins.get(file.origin) or self._lost_origins.get(""):
                self.failures[file] = cause
            else:
                files.append(file)
        return files

    def on_admitted(self, files: Sequence[File], admissions: Sequence[Admission]) -> None:
        for file, admission in zip(files, admissions, strict=True):
            if admission.kind not in (Kind.ACCEPTED, Kind.DUPLICATE, Kind.STALE):
                self.failures[file] = f"{admission.kind}: {admission.detail}"
            elif admission.item in self.waiting:  # another URL of the same file
                self.had += 1
            else:
                self.waiting[admission.item] = file

    def on_progress(self, progress: FlowProgress, now: float) -> list[File]:
        """Take the answer to a question about `items`, and return the files that have come."""
        unfinished, done = {each.item: each for each in progress.unfinished}, []
        for item in self.items:
            if item not in unfinished:
                done.append(file := self.waiting.pop(item, None) or self._given_up.pop(item))
                self.failures.pop(file, None)
        self.fetched += len(done)
        self.transfers = [(self.waiting[t.item], t) for t in progress.transfers if t.item in self.waiting]

        failing: list[int | str] = [*progress.troubles, *(e.item for e in progress.unfinished if e.error)]
        self._failing_since = {key: self._failing_since.get(key, now) for key in failing}
        for file in done:  # an origin that delivers is only slow
            self._failing_since.pop(file.origin, None)
        overdue = {key for key, since in self._failing_since.items() if now - since >= GIVE_UP}
        self._lost_origins = {name: cause for name, cause in progress.troubles.items() if name in overdue}
        for item, file in list(self.waiting.items()):
            state = unfinished[item]
            lost = self._lost_origins.get(file.origin) or self._lost_origins.get("")
            if state.is_dead or lost or (item in overdue and not state.is_active):
                self.failures[file] = state.error or lost or ""
                self._given_up[item] = self.waiting.pop(item)
        return done
