"""The requests that fetch one file: a plain one, and ranges beside it if one connection is the limit."""

import asyncio
import time

from pump.background import task_group, wait_for
from pump.errors import CutError, Interrupted, PermanentError, TransientError
from pump.flow.download.download import Download
from pump.flow.download.partial import CHUNK
from pump.flow.download.pieces import Piece, Pieces, with_span
from pump.flow.download.progress import Progress
from pump.flow.download.widening import FIRST_LOOK, SMALLEST, Widening
from pump.flow.origins.requests import Origin, OriginRequest
from pump.routing.origins import UrlPolicy
from pump.transfer import Client, Ranges, RemoteFile, Throttle
from pump.transfer.network import UnconfirmedEndError
from pump.transfer.ranges import ChangedError, NoRangesError

_SPLITS = ("http:", "https:", "s3:")  # where each request has a connection of its own


class _Overtaken(Exception):
    """The plain request has come to bytes that another connection has taken."""


class Transfer:
    """Fetches one file into its `Download`, and is the `Sink` of the plain request.

    That request asks for all the rest of the file, and goes on for as long as no other connection has taken
    the next piece. So a refusal of ranges, or of further connections, costs only the request that asked.
    """

    _request: OriginRequest
    _pinned: RemoteFile

    def __init__(
        self,
        url: str,
        download: Download,
        progress: Progress,
        *,
        client: Client,
        throttle: Throttle,
        origin: Origin,
        policy: UrlPolicy,
        announced_size: int | None,
    ) -> None:
        self._url = url
        self._download = download
        self._progress = progress
        self._client = client
        self._throttle = throttle
        self._origin = origin
        self._policy = policy
        self._announced_size = announced_size
        may_be_large = announced_size is None or announced_size >= SMALLEST
        self._may_split = may_be_large and url.startswith(_SPLITS)
        self._is_answered = False
        self._pieces: Pieces | None = None  # while the file is split
        self._widener: asyncio.Task[None] | None = None  # once enough has come to think of splitting
        self._own: Piece | None = None  # the plain request's piece

    async def run(self) -> None:
        """Fetch the file, and go on after a cut for as long as each try gets further."""
        furthest = self._download.offset
        while True:
            try:
                return await (self._fetch_widening() if self._may_split else self._fetch_plainly())
            except (NoRangesError, ChangedError):
                if not self._pieces:
                    raise
                self._may_split = False  # the plain request finds out whether the version still stands
                await self._download.rewind()
            except CutError:
                if self._pieces:
                    await self._download.rewind()
                if self._download.offset <= furthest:
                    raise
                furthest = self._download.offset
            self._pieces = self._own = None

    async def _fetch_plainly(self) -> None:
        download, self._is_answered = self._download, False
        async with self._throttle, OriginRequest(self._origin, self._url) as self._request:
            self._progress.on_turn()
            try:
                await self._client.fetch(self._url, self, self._policy, size=self._announced_size)
            except _Overtaken:
                return
            except UnconfirmedEndError:
                if not await download.is_complete():
                    raise
            if not self._pieces:
                self._is_answered = False  # it is too late to split
                await download.refuse_page()

    @property
    def offset(self) -> int:
        return self._download.offset

    @property
    def version(self) -> str | None:
        return self._download.version

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        await self._download.start(offset, version, mtime, media_type)
        self._progress.received, self._is_answered = offset, True
        self._request.on_response(healthy=not self._download.may_be_a_page)
        if offset and self._may_split and self._download.pinned and len(self._download.file.spans) > 1:
            self._split()  # so as not to fetch again what an earlier try has left further on

    def expect(self, size: int) -> None:
        self._download.expect(size)
        self._progress.size = self._download.size

    async def write(self, chunk: bytes) -> None:
        # What may yet prove an error page shows only that the origin is there.
        self._request.on_response(healthy=not self._download.may_be_a_page)
        self._request.pause_timer()
        try:
            if self._pieces:
                await self._add_within_piece(chunk)
            else:
                self._progress.add(len(chunk))
                await self._download.add(chunk)
            if self._may_split and not self._widener and self._download.offset >= CHUNK:
                self._widener = self._group.create_task(self._widen(), name="further connections")
            await self._throttle.spend(len(chunk))
        finally:
            self._request.resume_timer()

    async def _add_within_piece(self, chunk: bytes) -> None:
        assert self._pieces
        while chunk and (own := self._own):
            part, chunk = chunk[: own.end - own.start], chunk[own.end - own.start :]
            own.start += len(part)
            self._progress.add(len(part))
            await self._download.add(part)
            if own.start == own.end:
                self._pieces.release(own)
                self._own = self._pieces.take(self._piece_size(), at=own.end)
        if not self._own:
            raise _Overtaken

    async def _fetch_widening(self) -> None:
        bandwidth = self._throttle.bandwidth
        self._widening = Widening(bandwidth.per_second if bandwidth else None)
        async with task_group() as self._group:
            try:
                await self._fetch_plainly()
                if not self._pieces:
                    return
                await self._fetch_the_rest(self._pieces)
            finally:
                if self._widener:
                    self._widener.cancel()
                    self._widener = None
        await self._download.rewind()
        await self._download.refuse_page()

    async def _fetch_the_rest(self, pieces: Pieces) -> None:
        """Take pieces once the plain request has ended, until all have come."""
        if self._own:
            raise TransientError(
                f"wrong size: the file ended after {self.offset} of {self._pinned.size} bytes"
            )
        await self._download.spill()
        while pieces.missing:
            if pieces.free:
                async with self._throttle:
                    await self._fetch_piece()
            else:
                await wait_for(self._released, None)

    async def _widen(self) -> None:
        """Watch the speed, and keep as many connections at work as pay."""
        await asyncio.sleep(FIRST_LOOK)
        async with task_group() as group:
            while True:
                for _ in range(self._lacking()):
                    if self._throttle.spare() and (self._pieces or self._split()).free:
                        group.create_task(self._work_beside(), name="further connection")
                await asyncio.sleep(FIRST_LOOK / 2)

    def _lacking(self) -> int:
        """How many more connections the file should have now."""
        pinned, progress = self._download.pinned, self._progress
        if not (self._is_answered and pinned and pinned.size >= SMALLEST and progress.received < pinned.size):
            return 0
        left = pinned.size - progress.received
        self._widening.observe(time.monotonic(), progress.received, left, progress.connections)
        return self._widening.wanted - progress.connections

    def _split(self) -> Pieces:
        download = self._download
        assert download.pinned
        self._pinned, self._released = download.pinned, asyncio.Event()
        self._pieces = Pieces(self._pinned.size, with_span(download.file.spans, 0, download.offset))
        self._progress.received = self._pinned.size - self._pieces.missing
        self._own = self._pieces.take(self._piece_size(), at=download.offset)
        return self._pieces

    def _piece_size(self) -> int:
        assert self._pieces
        return self._widening.piece_size(self._pieces.missing)

    async def _work_beside(self) -> None:
        """Fetch pieces on a further connection. If that fails, they are left to the others."""
        assert self._pieces
        self._progress.connections += 1
        self._widening.unanswered.add(asyncio.current_task())
        try:
            while self._pieces.free and self._progress.connections <= self._widening.wanted:
                if not (slot := self._throttle.spare()):
                    break
                async with slot:
                    await self._fetch_piece()
        except (NoRangesError, ChangedError, PermanentError):
            self._widening.stop()
        except (TransientError, Interrupted):
            self._widening.on_failure(time.monotonic(), self._progress.connections - 1)
        finally:
            self._progress.connections -= 1
            self._widening.unanswered.discard(asyncio.current_task())

    async def _fetch_piece(self) -> None:
        assert self._pieces and isinstance(self._client, Ranges)
        if not (piece := self._pieces.take(self._piece_size())):
            return
        chunks: list[bytes] = []
        held = 0

        async def write(chunk: bytes) -> None:
            nonlocal chunks, held
            self._widening.unanswered.discard(asyncio.current_task())
            request.on_response()
            request.pause_timer()
            try:
                chunks.append(chunk)
                held += len(chunk)
                self._progress.add(len(chunk))
                if held >= min(CHUNK, piece.end - piece.start):
                    await self._download.file.write(piece.start, chunks)
                    piece.start, chunks, held = piece.start + held, [], 0
                await self._throttle.spend(len(chunk))
            finally:
                request.resume_timer()

        try:
            async with OriginRequest(self._origin, self._url) as request:
                await self._client.fetch_range(
                    self._url, write, self._policy, piece.start, piece.end, pinned=self._pinned
                )
        finally:
            self._progress.received -= held
            self._pieces.release(piece)
            self._released.set()
