"""Reads several spans of one version of a remote file, with as few waits as its server allows."""

import asyncio
import bisect
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from pump.background import task_group
from pump.config.endpoint import Endpoint, redact
from pump.errors import CutError, TransientError, UnavailableError
from pump.flow.origins.requests import Origin, OriginRequest
from pump.routing.grib import Span, merge
from pump.routing.origins import UrlPolicy
from pump.transfer import Clients, Ranges, RemoteFile
from pump.transfer.base import MultipleRanges
from pump.transfer.limits.ticket import TICKET, Deferred, Ticket
from pump.transfer.ranges import ChangedError, NoRangesError
from pump.transfer.throttle import MOST_DEFERRALS

PER_REQUEST = 16 * 2**20  # bytes: more is shared among connections
RANGES_PER_REQUEST = 100  # Apache's default limit is 200, and this keeps the header under 4,000 bytes
AT_ONCE = 32  # requests for one file, if its remote allows so many
UNBOUNDED = 2**63

Write = Callable[[int, bytes], Awaitable[None]]  # takes an offset, and the bytes there


class RangeSupport:
    """Whether one server answers a request for several ranges. One request finds out while others wait.

    The large object stores do not: they begin to send the whole file.
    """

    def __init__(self) -> None:
        self.multiple = True
        self._known: asyncio.Event | None = None

    async def wait(self) -> None:
        """Return at once to the first caller, who must then `settle`."""
        if self._known:
            await self._known.wait()
        else:
            self._known = asyncio.Event()

    def settle(self) -> None:
        if self._known:
            self._known.set()


@dataclass(slots=True)
class _Gap:
    """The part of a wanted span that has not come yet. It shrinks from the front."""

    start: int
    end: int


class _RangeTicket(Ticket):
    """A file's ticket, for one of its many requests. Refusals of those do not show that the file is bad."""

    def __init__(self, file: Ticket) -> None:
        super().__init__(0, file.priority, file.size)
        self.least_speed = file.least_speed
        self._file = file

    def on_start(self) -> None:
        self._file.on_start()

    def on_end(self) -> None:
        self._file.on_end()

    def on_closed(self, error: UnavailableError) -> Exception:
        return self._file.on_closed(error)


class SpanReader:
    """Reads spans of one URL. All that it passes on is from one version, or else it raises ChangedError."""

    def __init__(
        self, clients: Clients, origin: Origin, url: str, policy: UrlPolicy, support: RangeSupport
    ) -> None:
        endpoint = Endpoint.parse(url)
        self._client, self._throttle = clients.get(endpoint), clients.throttle(endpoint)
        self._origin = origin
        self._url = url
        self._policy = policy
        self._support = support
        self._file: RemoteFile | None = None
        self._requests = 0
        self.has_ranges = isinstance(self._client, Ranges)

    @property
    def may_be_mixed(self) -> bool:
        """Whether the file is so new that a change between two requests could have gone unnoticed."""
        file = self._file
        if not file or file.version or not file.mtime:
            return False
        return self._requests > 1 and abs(time.time() - file.mtime) < 5

    async def read(self, spans: Sequence[Span], write: Write) -> RemoteFile:
        """Pass each byte of the spans, which are in order, to `write`. Return what they came from.

        Without `has_ranges` the whole file is read, and the last span may be `UNBOUNDED`.
        """
        self._write = write
        gaps = [_Gap(*piece) for span in merge(spans) for piece in self._split(span)]
        if not self.has_ranges:
            return await self._read_whole(gaps)
        while gaps := [gap for gap in gaps if gap.start < gap.end]:
            before = _missing(gaps)
            try:
                await self._read_once(gaps)
            except CutError:
                if _missing(gaps) == before:  # it goes on for as long as each try gets further
                    raise
        assert self._file
        return self._file

    def _split(self, span: Span) -> Iterator[Span]:
        # Never into very many, whatever an index claims.
        step = max(PER_REQUEST, (span.end - span.start) // AT_ONCE + 1)
        return (Span(start, min(start + step, span.end)) for start in range(span.start, span.end, step))

    async def _read_once(self, gaps: list[_Gap]) -> None:
        groups = list(_grouped(gaps))
        if len(groups) == len(gaps) or not isinstance(self._client, MultipleRanges):
            return await self._read_groups([[gap] for gap in gaps])
        await self._support.wait()
        try:
            return await self._read_groups(groups if self._support.multiple else [[gap] for gap in gaps])
        finally:
            self._support.settle()

    async def _read_groups(self, groups: list[list[_Gap]]) -> None:
        async def work() -> None:
            TICKET.set(_RangeTicket(TICKET.get()))
            for gaps in waiting:
                await self._keep_requesting(gaps)

        waiting = iter(groups)
        async with task_group() as tasks:
            for _ in groups[:AT_ONCE]:
                tasks.create_task(work(), name="ranges")

    async def _keep_requesting(self, gaps: list[_Gap]) -> None:
        """Ask again if the request met the server's limit, so that the file's other ranges are not lost."""
        for _ in range(MOST_DEFERRALS):
            with contextlib.suppress(Deferred):
                return await self._request(gaps)
            if not (gaps := [gap for gap in gaps if gap.start < gap.end]):
                return None
        return await self._request(gaps)

    async def _request(self, gaps: list[_Gap]) -> None:
        client, pinned, offset, before = self._client, self._file, gaps[0].start, _missing(gaps)
        spans = [Span(gap.start, gap.end) for gap in gaps]

        async def write_at(at: int, chunk: bytes) -> None:
            if len(spans) > 1:
                self._support.settle()
            await self._take(request, gaps, at, chunk)

        async def write(chunk: bytes) -> None:
            nonlocal offset
            offset += len(chunk)
            await write_at(offset - len(chunk), chunk)

        try:
            async with self._throttle, OriginRequest(self._origin, self._url) as request:
                if len(spans) == 1:
                    assert isinstance(client, Ranges)
                    found = await client.fetch_range(self._url, write, self._policy, *spans[0], pinned=pinned)
                else:
                    assert isinstance(client, MultipleRanges)
                    found = await client.fetch_ranges(self._url, write_at, self._policy, spans, pinned=pinned)
        except BaseException as error:
            if not pinned:  # nothing says which version the bytes so far are from
                for gap, span in zip(gaps, spans, strict=True):
                    gap.start = span.start
            if len(spans) == 1 or not isinstance(error, NoRangesError):
                raise
            self._support.multiple = False
            return
        self._pin(found)
        if _missing(gaps) == before:  # it gave only ranges that were not asked for
            self._support.multiple = False

    def _pin(self, found: RemoteFile) -> None:
        self._requests += 1
        file = self._file = self._file or found
        versions = {file.version, found.version}
        if file.size != found.size or (file.mtime != found.mtime if None in versions else len(versions) > 1):
            raise ChangedError(f"{redact(self._url)} changed while it was being read")

    async def _take(self, request: OriginRequest, gaps: list[_Gap], offset: int, chunk: bytes) -> None:
        """Pass on the bytes of a chunk that come next in these gaps."""
        request.on_response()
        request.pause_timer()
        try:
            end = offset + len(chunk)
            for gap in gaps[bisect.bisect(gaps, offset, key=lambda gap: gap.end) :]:
                if gap.start >= end:
                    break
                if offset <= gap.start < gap.end:
                    start, stop = gap.start, min(gap.end, end)
                    await self._write(start, chunk[start - offset : stop - offset])
                    gap.start = stop
            await self._throttle.spend(len(chunk))
        finally:
            request.resume_timer()

    async def _read_whole(self, gaps: list[_Gap]) -> RemoteFile:
        async with self._throttle, OriginRequest(self._origin, self._url) as request:
            sink = _WholeFile(lambda offset, chunk: self._take(request, gaps, offset, chunk))
            await self._client.fetch(self._url, sink, self._policy)
        return RemoteFile(sink.offset, sink.version, sink.mtime)


class _WholeFile:
    """A `Sink` that passes on each chunk with its offset."""

    def __init__(self, take: Write) -> None:
        self.offset = 0
        self.version: str | None = None
        self.mtime: float | None = None
        self._take = take

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        if offset != self.offset:
            raise TransientError("the transfer broke off")
        self.version, self.mtime = version, mtime

    async def write(self, chunk: bytes) -> None:
        await self._take(self.offset, chunk)
        self.offset += len(chunk)


def _missing(gaps: list[_Gap]) -> int:
    return sum(gap.end - gap.start for gap in gaps)


def _grouped(gaps: list[_Gap]) -> Iterator[list[_Gap]]:
    """Share gaps among as few requests as the limits of one allow."""
    group: list[_Gap] = []
    for gap in gaps:
        if group and (len(group) == RANGES_PER_REQUEST or _missing([*group, gap]) > PER_REQUEST):
            yield group
            group = []
        group.append(gap)
    yield group
