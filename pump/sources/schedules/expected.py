"""The files of each scheduled time, announced as they appear on any of the mirrors."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from pump.announcement import Announcement
from pump.config.endpoint import redact
from pump.config.quantities import format_duration
from pump.config.schedule import ScheduleSettings, fill_url
from pump.config.triggers import describe
from pump.errors import PermanentError, ServerError, TransientError, UnavailableError
from pump.events import Event, Kind
from pump.retry import backoff
from pump.routing.origins import Trust
from pump.routing.versions import CLOCK_TOLERANCE
from pump.sources.base import Feed, SourceContext, Store
from pump.sources.schedules.announcements import announcement_at, times_due
from pump.sources.schedules.search import RunSearch
from pump.sources.schedules.timer import DONE_UNTIL, begin, time_to_next
from pump.transfer.presence import look_for

RUN = "run "  # and its time. With a member after that, the entry says that this file has been announced
MOST_NEW_RUNS = 1000  # in one commit
SETTLE = 3.0  # seconds for which a file that has just changed must stay the same
SERVER_ERRORS = 3  # in a row, after which even the last mirror is left alone for a while


@dataclass
class _Run:
    """A scheduled time whose files are not all there."""

    time: float
    opened: float
    search: RunSearch
    due: float = 0.0  # on the monotonic clock
    answer: str = "no mirror answered"  # the last one for a missing file


@dataclass
class _Mirror:
    """How a mirror has been answering."""

    failures: int = 0
    paused_until: float = 0.0
    error: str = ""

    @property
    def paused(self) -> bool:
        return time.monotonic() < self.paused_until


class ExpectedFeed:
    """The source that asks for each run's next file, and announces those that are there.

    A Source, and its own Feed.
    """

    trust = Trust.OWN
    exclusive = True
    short_queue = False

    def __init__(self, settings: ScheduleSettings, context: SourceContext, store: Store, name: str) -> None:
        self.name = name
        self._settings = settings
        self._context = context
        self._store = store
        self._members = [describe(member) for member in settings.members]
        self._mirrors = [_Mirror() for _ in settings.mirrors]
        self._runs: list[_Run] = []
        self._done_until = 0.0
        self._taken: dict[str, bytes | None] = {}
        self._waiting = False

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Feed]:
        await asyncio.sleep(max(0, min(mirror.paused_until for mirror in self._mirrors) - time.monotonic()))
        notes = await self._store.read()
        self._done_until = await begin(self._settings, self._store, notes)
        self._runs, self._taken, self._waiting = [], {}, False
        for key, opened in sorted(notes.items()):
            if key.startswith(RUN) and "\n" not in key:
                seen = (place for place, member in enumerate(self._members) if f"{key}\n{member}" in notes)
                search = RunSearch(len(self._members), seen)
                self._runs.append(_Run(float(key.removeprefix(RUN)), float(opened), search))
        yield self

    async def take(self, limit: int) -> list[Announcement]:
        while True:
            await self._open_runs()
            run = min(self._runs, key=lambda run: run.due, default=None)
            if run and not run.search.missing:
                await self._close(run)
            elif run and run.due <= time.monotonic():
                if announcement := await self._ask(run):
                    return [announcement]
            else:
                wait = time_to_next(self._settings, self._done_until)
                self._waiting = True
                await asyncio.sleep(min(wait, run.due - time.monotonic()) if run else wait)
                self._waiting = False

    async def ack(self) -> None:
        await self._store.write(self._taken)
        self._taken = {}

    async def backlog(self) -> int | None:
        """Files that do not exist yet are no backlog, and how many do is not known until they are found."""
        return 0 if self._waiting else 1

    async def _open_runs(self) -> None:
        now = time.time()
        if due := times_due(self._settings, self._done_until, now, MOST_NEW_RUNS):
            runs = [_Run(moment.timestamp(), now, RunSearch(len(self._members))) for moment in due]
            notes = {_key(run): repr(now).encode() for run in runs}
            await self._store.write(notes | {DONE_UNTIL: repr(runs[-1].time).encode()})
            self._runs += runs
            self._done_until = runs[-1].time

    async def _close(self, run: _Run) -> None:
        notes = await self._store.read()
        await self._store.write({key: None for key in notes if key.partition("\n")[0] == _key(run)})
        self._runs.remove(run)

    async def _ask(self, run: _Run) -> Announcement | None:
        """Ask for one file of a run, and return its announcement if it is there."""
        search, member = run.search, run.search.next()
        if (mirror := await self._first_mirror_with(run, member)) is not None:
            search.found()
            run.due = time.monotonic()  # behind the other runs that are due
            self._taken[f"{_key(run)}\n{self._members[member]}"] = b""
            return announcement_at(self._settings, datetime.fromtimestamp(run.time, UTC), member, mirror)
        if search.not_found():
            run.due = time.monotonic() + backoff(search.idle_rounds, longest=self._settings.every)
            if time.time() - run.opened > self._context.flow.give_up:
                self._alarm(run)
                await self._close(run)
        return None

    async def _first_mirror_with(self, run: _Run, member: int) -> int | None:
        """Raise TransientError if all mirrors are in trouble."""
        settings = self._settings
        for number, (template, mirror) in enumerate(zip(settings.mirrors, self._mirrors, strict=True)):
            if mirror.paused:
                continue
            try:
                await self._require_file(fill_url(template, run.time, settings.members[member]))
            except (ServerError, UnavailableError) as error:
                run.answer = str(error)
                self._note_trouble(mirror, error)
            except (PermanentError, TransientError) as error:
                run.answer, mirror.failures = str(error), 0
            else:
                mirror.failures = 0
                return number
        if all(mirror.paused for mirror in self._mirrors):
            raise TransientError("; ".join(mirror.error for mirror in self._mirrors))
        return None

    async def _require_file(self, url: str) -> None:
        """Raise TransientError unless the file is there and finished. Some servers show it as it grows."""
        first = await look_for(self._context.clients, url)
        if first.mtime is not None and -CLOCK_TOLERANCE < (age := time.time() - first.mtime) < SETTLE:
            await asyncio.sleep(SETTLE - max(age, 0))
            if await look_for(self._context.clients, url) != first:
                raise TransientError(f"{redact(url)} is still being written")

    def _note_trouble(self, mirror: _Mirror, error: ServerError | UnavailableError) -> None:
        """Pause a mirror. A server's error may be one file's, so the last mirror gets more tries."""
        mirror.failures, mirror.error = mirror.failures + 1, str(error)
        others = any(not other.paused for other in self._mirrors if other is not mirror)
        if isinstance(error, UnavailableError) or others or mirror.failures >= SERVER_ERRORS:
            asked = error.retry_after if isinstance(error, UnavailableError) else None
            pause = self._settings.every if others else backoff(mirror.failures, longest=self._settings.every)
            mirror.paused_until = time.monotonic() + max(asked or 0, pause)

    def _alarm(self, run: _Run) -> None:
        flow, missing = self._context.flow, run.search.missing
        first = f", the first being {name}" if (name := self._members[missing[0]]) else ""
        detail = (
            f"{len(missing):,} of the {len(self._members):,} files of "
            f"{datetime.fromtimestamp(run.time, UTC):%Y-%m-%d %H:%M} were not found within "
            f"{format_duration(flow.give_up)}{first} ({run.answer}): `pump backfill` asks for them again"
        )
        self._context.events.emit(Event(Kind.ALARM, flow.name, self.name, detail))


def _key(run: _Run) -> str:
    return f"{RUN}{run.time:.0f}"
