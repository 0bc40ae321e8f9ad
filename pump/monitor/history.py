"""Keeping events, and finding them again."""

import asyncio
import contextlib
import time
import zlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec

from pump.background import at_most, in_thread, wait_for
from pump.config.endpoint import hide_secrets
from pump.config.operating import OperatingSettings
from pump.errors import UnavailableError
from pump.events import Event, Kind
from pump.journal import Journal
from pump.journal.history import Page, Pages

INTERVAL = 1.0
TRIM_INTERVAL = 60.0
PAGE = 2000  # events
MOST_LOOSE = 10 * PAGE  # while the journal does not answer
MOST_UNSAVED = 4 * 1024 * 1024  # bytes, while it cannot be written

# Each shelf has room of its own, so that a flood of one kind cannot push out the other.
TAKEN, PASSED = "taken", "passed"
_PASSING = {Kind.REJECTED, Kind.SKIPPED, Kind.DUPLICATE, Kind.STALE, Kind.REFUSED, Kind.JOB_PROGRESS}

DAMAGED = "the history"  # the subject of the alarm that stands for a page that cannot be decoded

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Event]).decode


@dataclass
class _Shelf:
    name: str
    share: float
    loose: deque[Event] = field(default_factory=lambda: deque(maxlen=MOST_LOOSE))
    unsaved: list[Page] = field(default_factory=list)
    grown: int = 0  # bytes since it was trimmed


class History:
    """`note` is a listener. Events are in the journal a second later, or when `flush` returns."""

    def __init__(self, journal: Journal, settings: OperatingSettings) -> None:
        self.settings = settings
        self._pages = Pages(journal.database)
        self._shelves = {TAKEN: _Shelf(TAKEN, 0.75), PASSED: _Shelf(PASSED, 0.25)}
        self._loose = {kind: self._shelves[PASSED if kind in _PASSING else TAKEN].loose for kind in Kind}
        self._loose[Kind.HOUSEKEEPING] = deque(maxlen=0)
        self._page_is_full = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._written = 0

    def note(self, event: Event) -> None:
        loose = self._loose[event.kind]
        loose.append(event)
        if len(loose) == PAGE:
            self._page_is_full.set()

    async def keep(self) -> None:
        trimmed = -TRIM_INTERVAL
        while True:
            await wait_for(self._page_is_full, INTERVAL)
            await self.flush()
            settings = self.settings
            overdue = time.monotonic() - trimmed > min(TRIM_INTERVAL, settings.history or TRIM_INTERVAL)
            if overdue or any(shelf.grown > settings.history_size / 50 for shelf in self._shelves.values()):
                trimmed = time.monotonic()
                with contextlib.suppress(UnavailableError):
                    await self.trim()

    async def flush(self) -> None:
        async with self._flushing:
            for shelf in self._shelves.values():
                if not self.settings.history:
                    shelf.loose.clear()
                for _ in range(0, len(shelf.loose), PAGE):
                    await self._bind(shelf)
                await self._save(shelf)

    async def _bind(self, shelf: _Shelf) -> None:
        events = [shelf.loose.popleft() for _ in range(min(PAGE, len(shelf.loose)))]
        try:
            data = await in_thread(zlib.compress, _pack(events), 1)
        except asyncio.CancelledError:  # they are for the last flush
            shelf.loose.extendleft(reversed(events))
            raise
        items = {event.item for event in events} - {0} or {0}
        self._written = max(self._written + 1, time.time_ns())
        shelf.unsaved.append(Page(shelf.name, self._written, min(items), max(items), len(data), data))

    async def _save(self, shelf: _Shelf) -> None:
        if not (pages := shelf.unsaved):
            return
        while len(pages) > PAGE or sum(page.size for page in pages[1:]) > MOST_UNSAVED:
            del pages[0]
        with contextlib.suppress(UnavailableError):
            await self._pages.add(pages)
            shelf.grown += sum(page.size for page in pages)
            pages.clear()

    async def trim(self) -> None:
        oldest = time.time_ns() - int(self.settings.history * 1e9)
        for shelf in self._shelves.values():
            room = self.settings.history_size * (shelf.share - 1 / 50)  # it grows until the next trim
            await self._pages.trim(shelf.name, oldest=oldest, size=int(room))
            shelf.grown = 0

    async def naming(self, shelf: str, text: str) -> AsyncGenerator[Event, None]:
        """The events with this text in their URL or path, in any letter case. The newest come first."""
        text = hide_secrets(text)
        needles = {_folded(text), _folded(quote(text, safe="/:+@%", errors="replace"))}

        def holds(data: bytes) -> bool:
            return any(needle in data for needle in needles)

        def sift(data: bytes) -> list[Event]:
            events = _decode(data) if holds(data.lower()) else []
            return [event for event in events if holds(_folded(f"{event.subject}\n{event.path}"))]

        async for event in self._search(shelf, sift, ()):
            yield event

    async def about(self, shelf: str, items: Collection[int]) -> AsyncIterator[Event]:
        """The events of these items. The newest come first."""
        if items:
            async for event in self._search(
                shelf, lambda d: [e for e in _decode(d) if e.item in items], items
            ):
                yield event

    async def _search(
        self, shelf: str, sift: Callable[[bytes], list[Event]], items: Collection[int]
    ) -> AsyncIterator[Event]:
        def read(pages: list[Page]) -> Iterator[Event]:
            for page in pages:
                try:
                    yield from reversed(sift(zlib.decompress(page.events)))
                except (zlib.error, msgspec.DecodeError, UnicodeError, TypeError) as error:
                    detail = f"the events of about this time cannot be decoded, and are left out ({error})"
                    yield Event(Kind.ALARM, subject=DAMAGED, detail=detail, time=page.written / 1e9)

        async with at_most(5):
            await self.flush()
        oldest = time.time() - self.settings.history
        async for pages in self._newest_first(shelf, items):
            for event in await in_thread(list, read(pages)):
                if event.time >= oldest:
                    yield event

    async def _newest_first(self, shelf: str, items: Collection[int]) -> AsyncIterator[list[Page]]:
        unsaved = self._shelves[shelf].unsaved[::-1]
        for page in unsaved:
            yield [page]
        seen = {page.written for page in unsaved}  # they may have been saved meanwhile
        async for pages in self._pages.newest_first(shelf, items):
            yield [page for page in pages if page.written not in seen]


def _folded(text: str) -> bytes:
    return text.encode(errors="backslashreplace").lower()


def _pack(events: list[Event]) -> bytes:
    try:
        return _encode(events)
    except UnicodeEncodeError:  # a name or an error that is not UTF-8
        return _encode([Event(*map(_valid, msgspec.structs.astuple(event))) for event in events])


def _valid(value: object) -> Any:
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value
