"""Receives one file: hashes it, keeps it in memory or streams it to disk, and checks it at the end."""

import asyncio
import base64
import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Iterator

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedIOBase

from pump.announcement import Checksum
from pump.background import THREADS, in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.errors import CutError, Interrupted, PermanentError, ServerError, TransientError
from pump.flow.download import pages
from pump.flow.download.staged import BufferedFile, TempFile, create
from pump.flow.origins.requests import Origin, OriginRequest
from pump.fs import space
from pump.fs.atomic import flush_out, seal
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem
from pump.retry import backoff
from pump.routing.origins import UrlPolicy
from pump.transfer import Clients, Throttle, descriptors
from pump.transfer.network import UnconfirmedEndError

SMALL = 128 * 1024  # a file up to this size waits in memory for its group
CHUNK = 256 * 1024  # a larger one goes to disk in pieces of at least this size
FLUSH = 2 * 1024 * 1024  # and leaves the page cache in pieces of this size
REMEMBERED = 10_000  # items that did not fit on the disk
WARNING_INTERVAL = 60.0

logger = logging.getLogger("pump")


class Download:
    """One file's download. A `Sink` that outlasts its requests, so that a cut transfer can go on."""

    request: OriginRequest
    throttle: Throttle

    def __init__(
        self,
        item: WorkItem,
        temporary: str,
        directories: DirectoryMaker,
        *,
        verify: str,
        method: str | None,
        read_next: bool,
        max_unknown_size: int,
    ) -> None:
        """`method` is the digest to compute if the announcement names none.

        Unless a step will `read_next`, a large file leaves the page cache as it goes, and pushes nothing out.
        """
        self._read_next = read_next
        announcement = item.announcement
        self._item = item
        self._temporary = temporary
        self._directories = directories
        self._expected_size = None if verify == "none" else announcement.size
        self._expected = announcement.checksum if verify == "checksum" else None
        self._method = announcement.checksum.method if announcement.checksum else method
        self._size = self._expected_size  # or else what the server says
        self._limit = max(max_unknown_size, announcement.size or 0)
        self._checks_pages = verify != "none" and not self._expected and announcement.content is None
        self._media_type = ""
        self._mtime = announcement.mtime
        self._file: AsyncBufferedIOBase | None = None
        self.version: str | None = None
        self._reset()

    def _reset(self) -> None:
        self.offset = 0
        self._chunks: list[bytes] = []
        self._head = b""
        self._on_disk = 0
        self._hash = hashlib.new(self._method, usedforsecurity=False) if self._method else None

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        self.version = version
        self._size = self._expected_size
        if not offset:
            self._media_type = media_type
        if self._item.announcement.mtime is None:
            self._mtime = mtime
        if offset != self.offset:
            self._reset()
            if self._file:
                await self._file.seek(0)
                await self._file.truncate()
        self._on_response()

    def expect(self, size: int) -> None:
        self._size = size

    def _on_response(self) -> None:
        """Credit the origin with an answer. What may yet prove an error page shows only that it is there."""
        self.request.on_response(healthy=not self._checks_pages or self.offset >= pages.HEAD)

    async def write(self, chunk: bytes) -> None:
        self._on_response()
        self.request.pause_timer()
        try:
            await self.add(chunk)
            await self.throttle.spend(len(chunk))
        finally:
            self.request.resume_timer()

    async def add(self, chunk: bytes) -> None:
        if self._checks_pages and self.offset < pages.HEAD:
            self._head += chunk[: pages.HEAD - self.offset]
        self.offset += len(chunk)
        if self._expected_size is not None and self.offset > self._expected_size:
            self.refuse_page()
            raise TransientError(f"wrong size: {self._expected_size} bytes were announced, but more came")
        if self.offset > self._limit and not self._within_size:
            raise PermanentError(
                f"a body of unknown size had not ended after {self._limit:,} bytes: "
                "raise the flow's max_unknown_size if the file is that large"
            )
        self._chunks.append(chunk)
        if self.offset - self._on_disk >= CHUNK:
            await self._spill()

    @property
    def _within_size(self) -> bool:
        return self._size is not None and self.offset <= self._size

    @property
    def is_complete(self) -> bool:
        """Whether the announcement shows that nothing is missing."""
        if self._item.announcement.size is not None:
            return self.offset == self._item.announcement.size
        if not (self._expected and self._hash):
            return False
        digest = self._hash.copy()
        digest.update(b"".join(self._chunks))
        return digest.digest() == self._expected.digest

    def refuse_page(self) -> None:
        """Raise ServerError if no checksum vouches for the body, and it is a login, error or index page."""
        if not self._checks_pages:
            return
        item, sized = self._item, self.offset == self._expected_size
        names = [".html"] if pages.is_announced_as_html(item.announcement) else [item.rel_path, item.location]
        if found := pages.identify(self._head, names, self._media_type, sized=sized):
            raise ServerError(
                f"{found} came in place of the file: the server may be down or want a login. "
                'If that is the file, end its name in .html or set verify = "none"'
            )

    async def _spill(self) -> AsyncBufferedIOBase:
        if self._file is None:
            self._file = await aiofiles.open(self._temporary, "wb", opener=self._create, executor=THREADS)
        flush = not self._read_next and self.offset // FLUSH != self._on_disk // FLUSH
        chunks, self._chunks, self._on_disk = self._chunks, [], self.offset
        if not self._within_size:
            space.check_may_grow(await in_thread(os.fstatvfs, self._file.fileno()), self.offset)
        await self._file.writelines(self._hashing(chunks))
        if flush:
            await in_thread(flush_out, self._file.fileno())
        return self._file

    def _hashing(self, chunks: list[bytes]) -> Iterator[bytes]:
        """Whichever thread takes the chunks hashes them too."""
        for chunk in chunks:
            if self._hash:
                self._hash.update(chunk)
            yield chunk

    def _create(self, path: str, flags: int) -> int:
        self._directories.make(self._item.root, os.path.dirname(path))
        if self._size is not None:
            space.check_fits(os.statvfs(os.path.dirname(path)), self._size)
        return create(path, self._item)

    async def finish(self) -> TempFile:
        """Raise TransientError unless this is the file that was announced."""
        if self.offset <= SMALL and self._file is None:
            body = b"".join(self._hashing(self._chunks))
            return BufferedFile(self._item, self._temporary, self._verified(), self.offset, body, self._mtime)
        file = await self._spill()
        checksum = self._verified()
        await file.flush()
        await in_thread(self._seal, file.fileno())
        return TempFile(self._item, self._temporary, checksum, self.offset)

    def _seal(self, descriptor: int) -> None:
        seal(descriptor, self._mtime)
        if not self._read_next:
            flush_out(descriptor)

    def _verified(self) -> Checksum | None:
        if self._expected_size not in (None, self.offset):
            raise TransientError(
                f"wrong size: {self._expected_size} bytes were announced, but {self.offset} came"
            )
        checksum = Checksum(self._method, self._hash.digest()) if self._method and self._hash else None
        if self._expected and checksum and checksum != self._expected:
            announced, found = (base64.b64encode(c.digest)[:16].decode() for c in (self._expected, checksum))
            raise TransientError(
                f"checksum mismatch: {checksum.method} {announced}... was announced, but {found}... came"
            )
        return checksum

    async def close(self) -> None:
        if self._file:
            await self._file.close()


class Downloader:
    """Gets the files of one flow, each under its temporary name or into memory."""

    def __init__(self, flow: Flow, clients: Clients, directories: DirectoryMaker, *, read_next: bool) -> None:
        self._flow = flow
        self._clients = clients
        self._directories = directories
        self._read_next = read_next
        self._room_needed: dict[int, int] = {}  # by item
        self._next_warning = 0.0

    async def download(self, item: WorkItem, origin: Origin, temporary: str) -> TempFile:
        try:
            if item.id in self._room_needed:
                await self._require_room(item)
            return await self._download(item, origin, temporary)
        except space.NoRoomError as error:
            if len(self._room_needed) >= REMEMBERED:
                self._room_needed.clear()
            self._room_needed[item.id] = error.needed
            raise
        except (OSError, TransientError) as error:
            if not descriptors.ran_out(error):
                raise
            await self._wait_for_descriptors()
            raise Interrupted from None

    async def _require_room(self, item: WorkItem) -> None:
        """Raise NoRoomError rather than fetch again what did not fit, until there is more room."""
        needed = self._room_needed.pop(item.id)
        with contextlib.suppress(FileNotFoundError, PermanentError):  # then the download will tell
            space.check_fits(await in_thread(os.statvfs, item.root), needed)

    async def _wait_for_descriptors(self) -> None:
        self._clients.close_idle()
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            logger.warning("%s: downloads wait for file descriptors: raise ulimit -n", self._flow.name)
        await asyncio.sleep(backoff(1))

    async def _download(self, item: WorkItem, origin: Origin, temporary: str) -> TempFile:
        download = Download(
            item,
            temporary,
            self._directories,
            verify=self._flow.verify,
            method="sha512" if self._flow.publish else None,
            read_next=self._read_next,
            max_unknown_size=self._flow.max_unknown_size,
        )
        try:
            if item.announcement.content is None:
                await self._transfer(item, origin, download)
            else:
                await download.add(item.announcement.content)
            return await download.finish()
        finally:
            await download.close()

    async def _transfer(self, item: WorkItem, origin: Origin, download: Download) -> None:
        clients, endpoint = self._clients, Endpoint.parse(item.url)
        policy = UrlPolicy(item.link.trust, self._flow.origins)
        download.throttle = clients.throttle(endpoint)
        furthest = 0
        while True:
            try:
                async with download.throttle, OriginRequest(origin, item.url) as download.request:
                    try:
                        await clients.get(endpoint).fetch(
                            item.url, download, policy, size=item.announcement.size
                        )
                    except UnconfirmedEndError:
                        if not download.is_complete:
                            raise
                    return download.refuse_page()
            except CutError:
                if download.offset <= furthest:  # it goes on for as long as each try gets further
                    raise
                furthest = download.offset
