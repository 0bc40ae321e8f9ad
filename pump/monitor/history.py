"""Keeping events, and finding them again."""

import asyncio
import contextlib
import re
import time
import zlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec

from pump.background import at_most, in_thread, wait_for
from pump.config.endpoint import hide_secrets
from pump.config.operating import OperatingSettings
from pump.errors import UnavailableError
from pump.events import Event, Kind
from pump.journal import Journal
from pump.journal.history import HistoryPage, HistoryPages
from pump.journal.items.survey import TimeLimit
from pump.monitor.names import folded, readable
from pump.periodic import Periodic

INTERVAL = 1.0
TRIM_INTERVAL = 60.0
FLUSH_TIMEOUT = 5.0
PAGE = 2000  # events
MOST_LOOSE = 10 * PAGE  # while the journal does not answer
MOST_UNSAVED = 4 * 1024 * 1024  # bytes, while it cannot be written

# Each partition has room of its own, so that a flood of one kind cannot push out the other.
TAKEN, PASSED = "taken", "passed"
_PASSING = {Kind.REJECTED, Kind.SKIPPED, Kind.DUPLICATE, Kind.STALE, Kind.REFUSED, Kind.JOB_PROGRESS}

DAMAGED = "the history"  # the subject of the alarm that stands for a page that cannot be decoded


class StoredEvent(Event, frozen=True, omit_defaults=True, gc=False):
    """An event as the history keeps it."""

    record: bytes = b""  # DELIVERED only: the packed item, for a replay. Never shown: it may hold a password


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[StoredEvent]).decode


@dataclass
class _Partition:
    """One part of the history, with a size limit and a write buffer of its own."""

    name: str
    share: float
    buffered: deque[Event] = field(default_factory=lambda: deque(maxlen=MOST_LOOSE))
    unsaved: list[HistoryPage] = field(default_factory=list)
    grown: int = 0  # bytes since it was trimmed


class History:
    """Keeps the events in the journal.

    `note` is a listener. Events are in the journal a second later, or when `flush` returns.
    """

    def __init__(self, journal: Journal, settings: OperatingSettings) -> None:
        self.settings = settings
        self._pages = HistoryPages(journal.database)
        self._partitions = {TAKEN: _Partition(TAKEN, 0.75), PASSED: _Partition(PASSED, 0.25)}
        self._buffered = {
            kind: self._partitions[PASSED if kind in _PASSING else TAKEN].buffered for kind in Kind
        }
        self._buffered[Kind.HOUSEKEEPING] = deque(maxlen=0)
        self._page_is_full = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._written = 0
        self.pruning = Periodic(self.trim, lambda: min(TRIM_INTERVAL, self.settings.history or TRIM_INTERVAL))

    def note(self, event: Event, record: bytes = b"") -> None:
        if record:
            event = StoredEvent(*msgspec.structs.astuple(event), record)  # type: ignore[call-arg]
        buffered = self._buffered[event.kind]
        buffered.append(event)
        if len(buffered) == PAGE:
            self._page_is_full.set()

    async def keep(self) -> None:
        """Save the events as they come, and have them pruned early when they come fast."""
        while True:
            await wait_for(self._page_is_full, INTERVAL)
            await self.flush()
            if any(each.grown > self.settings.history_size / 50 for each in self._partitions.values()):
                self.pruning.soon()

    async def flush(self) -> None:
        async with self._flushing:
            for partition in self._partitions.values():
                if not self.settings.history:
                    partition.buffered.clear()
                for _ in range(0, len(partition.buffered), PAGE):
                    await self._make_page(partition)
                await self._save(partition)

    async def _make_page(self, partition: _Partition) -> None:
        events = [partition.buffered.popleft() for _ in range(min(PAGE, len(partition.buffered)))]
        try:
            data = await in_thread(zlib.compress, _pack(events), 1)
        except asyncio.CancelledError:  # they are for the last flush
            partition.buffered.extendleft(reversed(events))
            raise
        items = {event.item for event in events} - {0} or {0}
        self._written = max(self._written + 1, time.time_ns())
        partition.unsaved.append(
            HistoryPage(partition.name, self._written, min(items), max(items), len(data), data)
        )

    async def _save(self, partition: _Partition) -> None:
        if not (pages := partition.unsaved):
            return
        while len(pages) > PAGE or sum(page.size for page in pages[1:]) > MOST_UNSAVED:
            del pages[0]
        with contextlib.suppress(UnavailableError):
            await self._pages.add(pages)
            partition.grown += sum(page.size for page in pages)
            pages.clear()

    async def trim(self) -> None:
        oldest = time.time_ns() - int(self.settings.history * 1e9)
        for partition in self._partitions.values():
            room = self.settings.history_size * (partition.share - 1 / 50)  # it grows until the next trim
            await self._pages.trim(partition.name, oldest=oldest, size=int(room))
            partition.grown = 0

    async def naming(
        self, partition: str, text: str, limit: TimeLimit | None = None
    ) -> AsyncGenerator[StoredEvent, None]:
        """The events with this text in their URL or path, in any letter case. The newest come first."""
        text = hide_secrets(_valid(text))
        needles = {folded(text), folded(unquote(text, errors="backslashreplace"))}
        # What is spelt alike in every URL and path spares the decoding of most pages.
        plain = [max(re.findall(r"[a-z0-9_./-]*", needle), key=len).encode() for needle in needles]

        def holds(event: StoredEvent) -> bool:
            url = f"{event.subject}\n{readable(event.subject)}" if "%" in event.subject else event.subject
            names = folded(f"{url}\n{event.path}")
            return any(needle in names for needle in needles)

        def select(data: bytes) -> list[StoredEvent]:
            return list(filter(holds, _decode(data))) if any(map(data.lower().__contains__, plain)) else []

        async for event in self._search(partition, select, (), limit):
            yield event

    async def about(self, partition: str, items: Collection[int]) -> AsyncGenerator[StoredEvent, None]:
        """The events of these items. The newest come first."""
        if items:
            async for event in self._search(
                partition, lambda d: [e for e in _decode(d) if e.item in items], items
            ):
                yield event

    async def _search(
        self,
        partition: str,
        select: Callable[[bytes], list[StoredEvent]],
        items: Collection[int],
        limit: TimeLimit | None = None,
    ) -> AsyncIterator[StoredEvent]:
        def read(pages: list[HistoryPage]) -> Iterator[StoredEvent]:
            for page in pages:
                try:
                    yield from reversed(select(zlib.decompress(page.events)))
                except (zlib.error, msgspec.DecodeError, UnicodeError, TypeError) as error:
                    detail = f"the events of about this time cannot be decoded, and are left out ({error})"
                    yield StoredEvent(Kind.ALARM, subject=DAMAGED, detail=detail, time=page.written / 1e9)

        async with at_most(FLUSH_TIMEOUT):
            await self.flush()
        oldest = time.time() - self.settings.history
        begun = False
        async for pages in self._newest_first(partition, items):
            if begun and limit and limit.stops():
                return
            begun = True
            for event in await in_thread(list, read(pages)):
                if event.time >= oldest:
                    yield event

    async def _newest_first(self, partition: str, items: Collection[int]) -> AsyncIterator[list[HistoryPage]]:
        unsaved = self._partitions[partition].unsaved[::-1]
        for page in unsaved:
            yield [page]
        seen = {page.written for page in unsaved}  # they may have been saved meanwhile
        async for pages in self._pages.newest_first(partition, items):
            yield [page for page in pages if page.written not in seen]


def _pack(events: list[Event]) -> bytes:
    try:
        return _encode(events)
    except UnicodeEncodeError:  # a name or an error that is not UTF-8
        return _encode([type(event)(*map(_valid, msgspec.structs.astuple(event))) for event in events])


def _valid(value: object) -> Any:
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value
