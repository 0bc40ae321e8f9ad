"""A temporary file that is being downloaded: written at any offset, hashed in order, and fit to resume."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from typing import ClassVar

import aiofiles
from aiofiles.threadpool.binary import AsyncFileIO

from pump.background import Thread
from pump.flow.download import resume
from pump.flow.download.pieces import Span, leading, with_span
from pump.flow.download.resume import ResumeRecord, SourceVersion
from pump.fs import atomic, space

FLUSH = 2 * 2**20  # a file leaves the page cache in pieces of this size
READ_BACK = 2 * 2**20  # what came out of order is hashed in pieces of this size
CHUNK = 256 * 1024  # a file goes to disk in pieces of at least this size
LONGEST_CHUNK = 2**20
BUFFERED = 6 * 2**20  # what all open files together may hold back, to have fewer trips to their threads
FEW_CHUNKS = 3  # more are small, and joining them costs less than a write for each
WORTH_RESUMING = 2**20
RECORD_INTERVAL = 0.5  # seconds, or more if the syncs would take over a tenth of the time


class PartialFile:
    """The file on disk behind one download.

    Its calls run in order on a thread of its own, so a write whose caller was cancelled cannot come after
    a later truncation or the close. It is locked while it is open, so no later claim takes it up before then.
    """

    _all: ClassVar[set["PartialFile"]] = set()  # that have not been closed

    def __init__(self, path: str, method: str | None, *, read_next: bool, host: str) -> None:
        """Unless a step will `read_next`, the file leaves the page cache as it goes, and pushes nothing out.

        `host` is this one's name if other hosts share the journal, since their locks may not be seen here.
        """
        self.source: SourceVersion | None = None  # without it, the file cannot be resumed
        self.spans: list[Span] = []
        self._path = path
        self._method = method
        self._read_next = read_next
        self._host = host
        self._thread = Thread("pump download")
        self._file: AsyncFileIO | None = None
        self._forget()
        self._all.add(self)

    @property
    def chunk_size(self) -> int:
        """How many bytes are worth a write."""
        return max(CHUNK, min(BUFFERED // len(self._all), LONGEST_CHUNK))

    def _forget(self) -> None:
        self.spans = []
        self._hash = hashlib.new(self._method, usedforsecurity=False) if self._method else None
        self._hashed = self._flushed = 0
        self._position: int | None = None  # the descriptor's, if it is known
        self._has_record = False
        self._next_record = time.monotonic() + RECORD_INTERVAL

    async def open(self, create: Callable[[], int]) -> None:
        """Open the file that `create` makes, unless one is open."""

        def opener(path: str, flags: int) -> int:
            self._descriptor = create()
            with contextlib.suppress(OSError):  # where there are no locks, nothing is resumed
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return self._descriptor

        if self._file is None:
            self._file = await aiofiles.open(self._path, "r+b", 0, opener=opener, executor=self._thread)

    async def take_up(self, earlier: str, url_digest: bytes) -> SourceVersion | None:
        """Go on with an earlier claim's file, if it is from this URL and nobody can still write to it."""
        try:
            await self.open(lambda: self._take_up(earlier, url_digest))
        except OSError:
            return None
        await self.digest()  # now, since a server would not wait that long
        return self.source

    def _take_up(self, earlier: str, url_digest: bytes) -> int:
        descriptor = os.open(earlier, os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            record = resume.read(descriptor)
            if not record or record.source.url_digest != url_digest or record.writer not in ("", self._host):
                raise FileNotFoundError
            resume.write(descriptor, ResumeRecord(record.source, record.spans, self._host))
            atomic.rename(earlier, self._path)
        except BaseException:
            os.close(descriptor)
            raise
        # The last byte is always fetched again, so that the server is asked whether the version still stands.
        last = record.source.size - 1
        self.spans = [(start, min(end, last)) for start, end in record.spans if start < last]
        self.source, self._has_record = record.source, True
        return descriptor

    async def head(self, size: int) -> bytes:
        return await self._thread.call(os.pread, self._descriptor, size, 0)

    async def write(self, offset: int, chunks: list[bytes], *, is_expected: bool = True) -> None:
        """Write chunks that follow one another. If room was not checked for them before, it is now."""
        assert self._file
        await self._file.writelines(self._placing(offset, chunks, is_expected))

    def _placing(self, offset: int, chunks: list[bytes], is_expected: bool) -> Iterator[bytes]:
        """Yield what is to be written. The work before and after thus needs no trip of its own."""
        if not is_expected:
            space.check_may_grow(os.fstatvfs(self._descriptor), offset + sum(map(len, chunks)))
        if self._position != offset:
            os.lseek(self._descriptor, offset, os.SEEK_SET)
        self._position = None
        for data in [b"".join(chunks)] if len(chunks) > FEW_CHUNKS else chunks:
            end, position = offset + len(data), offset
            while position < end:  # a write may be short
                yield data[position - offset :]
                position = os.lseek(self._descriptor, 0, os.SEEK_CUR)
            self.spans = with_span(self.spans, offset, end)
            if self._hash and offset == self._hashed:
                self._hash.update(data)
                self._hashed = end
            offset = end
        self._position = offset
        self._read_back()
        if not self._read_next and self._hashed - self._flushed >= FLUSH:
            self._flushed = self._hashed
            atomic.flush_out(self._descriptor, self._hashed)
        if time.monotonic() >= self._next_record:
            self._record(self._host)

    def _read_back(self) -> bool:
        """Hash some of what came out of order. Return whether there is more of that."""
        end = leading(self.spans)
        if not self._hash:
            self._hashed = end
        elif self._hashed < end:
            data = os.pread(self._descriptor, min(READ_BACK, end - self._hashed), self._hashed)
            if not data:
                raise OSError(f"{self._path} was cut short by another process")
            self._hash.update(data)
            self._hashed += len(data)
        return self._hashed < end

    def _record(self, writer: str) -> None:
        began, source, spans = time.monotonic(), self.source, self.spans
        if source and leading(spans) and sum(end - start for start, end in spans) >= WORTH_RESUMING:
            if spans[-1][1] > source.size:  # the file has grown, and the record's place is taken
                return
            self._has_record = True
            resume.write(self._descriptor, ResumeRecord(source, spans, writer))
            self._next_record = began + max(RECORD_INTERVAL, 10 * (time.monotonic() - began))

    async def digest(self) -> bytes | None:
        """The digest of the bytes up to the first gap, once all earlier writes have ended."""
        while await self._thread.call(self._read_back):
            pass
        return self._hash.digest() if self._hash else None

    async def empty(self) -> None:
        """Throw away all that has come."""
        self.source = None
        if self._file:
            await self._thread.call(self._empty)

    def _empty(self) -> None:
        os.ftruncate(self._descriptor, 0)
        if self._has_record:  # or a power cut could bring it back, beside another version's bytes
            os.fsync(self._descriptor)
        self._forget()

    async def seal(self, size: int, mtime: float | None) -> None:
        """Make it the whole file and nothing more, on disk."""
        self.source = None
        await self._thread.call(self._seal, size, mtime)

    def _seal(self, size: int, mtime: float | None) -> None:
        if self._has_record:
            os.ftruncate(self._descriptor, size)
        atomic.seal(self._descriptor, mtime)
        if not self._read_next:
            atomic.flush_out(self._descriptor)

    async def close(self) -> None:
        """Close the file. If it has a source still, it is left so that any host can go on with it."""
        try:
            if self._file:
                if self.source:
                    self._thread.submit(self._record, "")  # if that fails, an earlier record stands
                await self._file.close()
        finally:
            self._thread.close()
            self._all.discard(self)
