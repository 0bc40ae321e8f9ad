"""Every outcome is one event. Logs, counters, history, metrics, notices and the demo all read these."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum

import msgspec

logger = logging.getLogger("pump")


class Kind(StrEnum):
    """What happened."""

    # Each announcement received gets exactly one of these verdicts.
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    SKIPPED = "skipped"  # an operation that the flow does not obey
    DUPLICATE = "duplicate"
    STALE = "stale"
    REFUSED = "refused"  # unreadable or unsafe: straight to the dead list

    # An item on its way.
    LANDED = "landed"
    STEP_DONE = "step_done"
    PASSED_BY = "passed_by"  # a step had nothing to do with it
    RETRY = "retry"

    # How an item ends.
    DELIVERED = "delivered"
    DECLINED = "declined"  # a hook raised Reject
    SUPERSEDED = "superseded"
    DEAD = "dead"

    # After an item has ended.
    DELETED = "deleted"  # its local file, by `keep` or `keep_size`

    # Sources, origins, outputs and the journal; the subject names which.
    CONNECTED = "connected"
    DISCONNECTED = "disconnected"
    QUEUE_LOST = "queue_lost"  # a queue that pump had used had to be created anew
    ORIGIN_PAUSED = "origin_paused"
    ORIGIN_RESUMED = "origin_resumed"
    OUTAGE = "outage"  # of an output, or of room on the disk
    OUTAGE_OVER = "outage_over"
    JOURNAL_FAILED = "journal_failed"
    JOURNAL_RECOVERED = "journal_recovered"
    HOOK_FAILED = "hook_failed"  # outside any item: on_housekeeping, on_stop

    # Jobs and sets; `step` names the task or the set.
    JOB_STARTED = "job_started"
    JOB_PROGRESS = "job_progress"
    JOB_RETRY = "job_retry"
    JOB_DONE = "job_done"
    JOB_DEAD = "job_dead"
    SET_FETCHING = "set_fetching"
    SET_COMPLETE = "set_complete"
    SET_EXPIRED = "set_expired"

    # For operators.
    ALARM = "alarm"
    HOUSEKEEPING = "housekeeping"


VERDICTS = frozenset({Kind.ACCEPTED, Kind.REJECTED, Kind.SKIPPED, Kind.DUPLICATE, Kind.STALE, Kind.REFUSED})


class Event(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One outcome. Its texts may come from a feed: escape them wherever they are shown."""

    kind: Kind
    flow: str = ""
    subject: str = ""  # for an announcement or item: its URL, without password or query
    detail: str = ""  # the reason, the error, or the mask that decided
    item: int = 0
    path: str = ""  # the local file
    step: str = ""
    size: int = 0  # LANDED: bytes transferred, 0 if the file was already there
    published: float = 0.0  # when the file was announced; lag is `time - published`
    attempts: int = 0  # failures so far
    topic: str = ""  # verdicts only
    source: str = ""  # verdicts only: which of the flow's sources brought it
    time: float = msgspec.field(default_factory=time.time)
    last_line: str = ""  # JOB_RETRY and JOB_DEAD: the last that the job printed


Listener = Callable[[Event], None]


class Events:
    """Hands each event to every listener, at once and on the event loop: listeners must be quick.

    One that raises is logged, and affects neither the other listeners nor whoever emitted the event.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._history: Callable[[Event, bytes], None] | None = None
        self._failures = Counter[int]()  # by the listener's id

    def emit(self, event: Event, record: bytes = b"") -> None:
        """Tell every listener. `record`, a delivered item, is for the history: it may hold a password."""
        if self._history:
            self._history(event, record)
        for listener in self._listeners:
            try:
                listener(event)
            except (Exception, asyncio.CancelledError):  # nothing is awaited here, so that is its own
                self._report(listener, event)

    def _report(self, listener: Listener, event: Event) -> None:
        """Log a listener's 1st, 10th, 100th... failure, since it may fail for every file."""
        self._failures[id(listener)] += 1
        count = self._failures[id(listener)]
        if str(count).rstrip("0") == "1":
            name = getattr(listener, "__qualname__", type(listener).__qualname__)
            logger.exception(
                'the listener %s raised at "%s"; its failures so far: %d', name, event.kind, count
            )

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listeners += (listener,)
        try:
            yield
        finally:
            self._listeners = tuple(other for other in self._listeners if other is not listener)
            del self._failures[id(listener)]


@contextmanager
def recording(events: Events, history: Callable[[Event, bytes], None]) -> Iterator[None]:
    """Give the history each event during the block, with what a replay needs."""
    events._history = history
    try:
        yield
    finally:
        events._history = None
