"""Receives one file: hashes it, keeps it in memory or streams it to disk, and checks it at the end."""

import base64
import hashlib
import os
from collections.abc import Iterator

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedIOBase

from pump.announcement import Checksum
from pump.background import THREADS, in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.durable import flush_out
from pump.errors import CutError, TransientError
from pump.flow.origin import Origin, Request
from pump.flow.parcel import Small, Written, create
from pump.flow.tree import Tree
from pump.item import Item
from pump.routing.origins import Guard
from pump.transfer import Clients, Throttle

SMALL = 128 * 1024  # a file up to this size waits in memory for its group
CHUNK = 256 * 1024  # a larger one goes to disk in pieces of at least this size
FLUSH = 2 * 1024 * 1024  # and leaves the page cache in pieces of this size


class Download:
    """A `Sink` that outlasts its requests, so that a cut transfer can go on."""

    request: Request
    throttle: Throttle

    def __init__(
        self,
        item: Item,
        temporary: str,
        directories: Tree,
        *,
        verify: str,
        method: str | None,
        read_next: bool,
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
        self._mtime = announcement.mtime
        self._file: AsyncBufferedIOBase | None = None
        self.version: str | None = None
        self._reset()

    def _reset(self) -> None:
        self.offset = 0
        self._chunks: list[bytes] = []
        self._on_disk = 0
        self._hash = hashlib.new(self._method, usedforsecurity=False) if self._method else None

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        self.request.hear()
        self.version = version
        if self._item.announcement.mtime is None:
            self._mtime = mtime
        if offset != self.offset:
            self._reset()
            if self._file:
                await self._file.seek(0)
                await self._file.truncate()

    async def write(self, chunk: bytes) -> None:
        self.request.hear()
        self.request.look_away()
        try:
            await self.add(chunk)
            await self.throttle.spend(len(chunk))
        finally:
            self.request.look_back()

    async def add(self, chunk: bytes) -> None:
        self.offset += len(chunk)
        if self._expected_size is not None and self.offset > self._expected_size:
            raise TransientError(f"wrong size: {self._expected_size} bytes were announced, but more came")
        self._chunks.append(chunk)
        if self.offset - self._on_disk >= CHUNK:
            await self._spill()

    async def _spill(self) -> AsyncBufferedIOBase:
        if self._file is None:
            self._file = await aiofiles.open(self._temporary, "wb", opener=self._create, executor=THREADS)
        flush = not self._read_next and self.offset // FLUSH != self._on_disk // FLUSH
        chunks, self._chunks, self._on_disk = self._chunks, [], self.offset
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
        return create(path, self._item)

    async def finish(self) -> Written:
        """Raise TransientError unless this is the file that was announced."""
        if self.offset <= SMALL and self._file is None:
            body = b"".join(self._hashing(self._chunks))
            return Small(self._item, self._temporary, self._verified(), self.offset, body, self._mtime)
        file = await self._spill()
        checksum = self._verified()
        await file.flush()
        await in_thread(self._seal, file.fileno())
        return Written(self._item, self._temporary, checksum, self.offset)

    def _seal(self, descriptor: int) -> None:
        if self._mtime is not None:
            os.utime(descriptor, (self._mtime, self._mtime))
        os.fsync(descriptor)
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

    def __init__(self, flow: Flow, clients: Clients, directories: Tree, *, read_next: bool) -> None:
        self._flow = flow
        self._clients = clients
        self._directories = directories
        self._read_next = read_next

    async def download(self, item: Item, origin: Origin, temporary: str) -> Written:
        download = Download(
            item,
            temporary,
            self._directories,
            verify=self._flow.verify,
            method="sha512" if self._flow.publish else None,
            read_next=self._read_next,
        )
        try:
            if item.announcement.content is None:
                await self._transfer(item, origin, download)
            else:
                await download.add(item.announcement.content)
            return await download.finish()
        finally:
            await download.close()

    async def _transfer(self, item: Item, origin: Origin, download: Download) -> None:
        clients, endpoint = self._clients, Endpoint.parse(item.url)
        guard = Guard(item.link.trust, self._flow.origins)
        download.throttle = clients.throttle(endpoint)
        furthest = 0
        while True:
            try:
                async with download.throttle, Request(origin, item.url) as download.request:
                    return await clients.get(endpoint).fetch(
                        item.url, download, guard, size=item.announcement.size
                    )
            except CutError:
                if download.offset <= furthest:  # it goes on for as long as each try gets further
                    raise
                furthest = download.offset
