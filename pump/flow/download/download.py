"""Receives one file: hashes it, keeps it in memory or streams it to disk, and checks it at the end."""

import base64
import hashlib
import os
from typing import NamedTuple

from pump.announcement import Checksum
from pump.errors import PermanentError, ServerError, TransientError
from pump.flow.download import pages
from pump.flow.download.partial import CHUNK, PartialFile
from pump.flow.download.pieces import leading
from pump.flow.download.resume import SourceVersion
from pump.flow.download.staged import BufferedFile, TempFile, create
from pump.fs import space
from pump.fs.hashing import digest_of
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem
from pump.transfer import RemoteFile

SMALL = 128 * 1024  # a file up to this size waits in memory for its group


class Rules(NamedTuple):
    """What all the downloads of a flow have in common."""

    directories: DirectoryMaker
    verify: str
    method: str | None  # the digest to compute if the announcement names none
    max_unknown_size: int
    read_next: bool  # a step will read the file
    host: str  # this one's name, if others share the journal


class Download:
    """The bytes of one file. It outlasts its requests, so that a cut transfer can go on."""

    def __init__(self, item: WorkItem, temporary: str, rules: Rules) -> None:
        announcement, verify = item.announcement, rules.verify
        self._item = item
        self._temporary = temporary
        self._rules = rules
        self._expected_size = None if verify == "none" else announcement.size
        self._expected = announcement.checksum if verify == "checksum" else None
        self._method = announcement.checksum.method if announcement.checksum else rules.method
        self._limit = max(rules.max_unknown_size, announcement.size or 0)
        self._checks_pages = verify != "none" and not self._expected and announcement.content is None
        self._media_type = ""
        self._server_mtime: float | None = None
        self._file: PartialFile | None = None
        self.size = self._expected_size  # or else what the server says
        self.version: str | None = None
        self._head = b""
        self._resumed_size: int | None = None  # of the file that the bytes before a cut came from
        self._move_to(0)

    def _move_to(self, offset: int) -> None:
        self.offset = self._on_disk = offset
        self._chunks: list[bytes] = []

    @property
    def file(self) -> PartialFile:
        """The file on disk. It is made at the first write."""
        if self._file is None:
            rules = self._rules
            self._file = PartialFile(
                self._temporary, self._method, read_next=rules.read_next, host=rules.host
            )
        return self._file

    @property
    def pinned(self) -> RemoteFile | None:
        """The version that is being read, if bytes of another one could not pass for it."""
        if self.size and self.offset >= CHUNK and (self.version or self._expected):
            return RemoteFile(self.size, self.version, self._server_mtime)
        return None

    @property
    def may_be_a_page(self) -> bool:
        return self._checks_pages and self.offset < pages.HEAD

    async def take_up(self, earlier: str) -> None:
        """Go on from the temporary file of an earlier claim, if it will do."""
        if source := await self.file.take_up(earlier, self._url_digest()):
            self.version, self._media_type = source.version, source.media_type
            self.size, self._server_mtime = source.size, source.mtime
            await self.rewind()
            self._head = await self.file.head(min(self.offset, pages.HEAD))

    async def rewind(self) -> None:
        """Go to the first byte that is not on disk, after pieces have been written out of order."""
        await self.file.digest()
        self._move_to(leading(self.file.spans))

    def _url_digest(self) -> bytes:
        return hashlib.sha256(self._item.url.encode(errors="surrogatepass")).digest()

    async def start(self, offset: int, version: str | None, mtime: float | None, media_type: str) -> None:
        """Take the server's answer. It goes on from `self.offset`, or starts again."""
        self._resumed_size = (self._resumed_size or self.size) if offset else None
        if not offset:
            self._move_to(0)
            self._head, self._media_type, self.size = b"", media_type, self._expected_size
            if self._file:
                await self._file.empty()
        self.version, self._server_mtime = version, mtime

    def expect(self, size: int) -> None:
        if self._expected_size is None:
            self.size = size

    async def add(self, chunk: bytes) -> None:
        """Take the next bytes."""
        if self.may_be_a_page:
            self._head += chunk[: pages.HEAD - self.offset]
        self.offset += len(chunk)
        if self._expected_size is not None and self.offset > self._expected_size:
            await self._discard()
            await self.refuse_page()
            raise TransientError(f"wrong size: {self._expected_size} bytes were announced, but more came")
        if self.offset > self._limit and not self._within_size:
            raise PermanentError(
                f"a body of unknown size had not ended after {self._limit:,} bytes: "
                "raise the flow's max_unknown_size if the file is that large"
            )
        self._chunks.append(chunk)
        if self.offset - self._on_disk >= (self._file.chunk_size if self._file else CHUNK):
            await self.spill()

    @property
    def _within_size(self) -> bool:
        return self.size is not None and self.offset <= self.size

    async def is_complete(self) -> bool:
        """Whether the announcement shows that nothing is missing."""
        if self._item.announcement.size is not None:
            return self.offset == self._item.announcement.size
        return bool(self._expected) and await self._checksum() == self._expected

    async def refuse_page(self) -> None:
        """Raise ServerError if no checksum vouches for the body, and it is a login, error or index page."""
        if not self._checks_pages:
            return
        item, sized = self._item, self.offset == self._expected_size
        names = [".html"] if pages.is_announced_as_html(item.announcement) else [item.rel_path, item.location]
        if found := pages.identify(self._head, names, self._media_type, sized=sized):
            await self._discard()
            raise ServerError(
                f"{found} came in place of the file: the server may be down or want a login. "
                'If that is the file, end its name in .html or set verify = "none"'
            )

    async def _discard(self) -> None:
        """Leave nothing to resume from: these bytes are not the file."""
        if self._file:
            await self._file.empty()

    async def spill(self) -> None:
        """Write what is in memory."""
        file, offset, chunks = self.file, self._on_disk, self._chunks
        self._move_to(self.offset)
        await file.open(self._create)
        if self.version and self.size and not file.source:
            file.source = SourceVersion(
                self._url_digest(), self.size, self.version, self._server_mtime, self._media_type
            )
        if chunks:
            await file.write(offset, chunks, is_expected=self._within_size)

    def _create(self) -> int:
        directory = os.path.dirname(self._temporary)
        self._rules.directories.make(self._item.root, directory)
        if self.size is not None:
            space.check_fits(os.statvfs(directory), self.size)
        return create(self._temporary, self._item)

    async def finish(self) -> TempFile:
        """Raise TransientError unless this is the file that was announced."""
        checksum = await self._checksum()
        try:
            self._verify(checksum)
        except TransientError:
            await self._discard()
            raise
        announced = self._item.announcement.mtime
        mtime = self._server_mtime if announced is None else announced
        if self._file is None:
            body = b"".join(self._chunks)
            return BufferedFile(self._item, self._temporary, checksum, self.offset, body, mtime)
        await self._file.seal(self.offset, mtime)
        return TempFile(self._item, self._temporary, checksum, self.offset)

    async def _checksum(self) -> Checksum | None:
        if self._file is None and self.offset <= SMALL:
            digest = self._method and digest_of(b"".join(self._chunks), self._method)
        else:
            await self.spill()
            digest = await self.file.digest()
        return Checksum(self._method, digest) if self._method and digest else None

    def _verify(self, checksum: Checksum | None) -> None:
        if self._expected_size not in (None, self.offset):
            raise TransientError(
                f"wrong size: {self._expected_size} bytes were announced, but {self.offset} came"
            )
        if self._resumed_size not in (None, self.offset):
            raise TransientError(
                f"wrong size: a file of {self._resumed_size} bytes was resumed, but {self.offset} came"
            )
        if self._expected and checksum and checksum != self._expected:
            announced, found = (base64.b64encode(c.digest)[:16].decode() for c in (self._expected, checksum))
            raise TransientError(
                f"checksum mismatch: {checksum.method} {announced}... was announced, but {found}... came"
            )

    async def close(self) -> None:
        if self._file:
            await self._file.close()
