"""Cuts the chunks of an upload into parts, each with the digest that its request is signed with."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator

from pump.background import in_thread
from pump.fs.hashing import KEEPS_LOCK
from pump.transfer.files import Rereadable

PART = 8 * 2**20
MOST_PARTS = 10_000
PIECE = 128 * 2**10  # is sent at once
SMALL = 64 * 2**10  # so little is quicker to hash and to keep than to hand to a thread


class Part:
    """The body of one request. Its bytes are kept only if they are few, or cannot be read again."""

    def __init__(self, source: Rereadable | None, offset: int) -> None:
        self.size = 0
        self.digest = hashlib.sha256()
        self.is_last = False
        self._source = source
        self._offset = offset
        self._kept: list[bytes] = []

    async def add(self, chunk: bytes) -> None:
        if len(chunk) > SMALL:
            await in_thread(self.digest.update, chunk)
        else:
            for start in range(0, len(chunk), KEEPS_LOCK):
                self.digest.update(chunk[start : start + KEEPS_LOCK])
        self.size += len(chunk)
        if self._source and self.size > SMALL:
            self._kept.clear()
        else:
            self._kept.append(chunk)

    @property
    def content(self) -> bytes:
        """All the bytes of a part that is no larger than `SMALL`."""
        return b"".join(self._kept)

    async def pieces(self) -> AsyncIterator[bytes]:
        if self._source and not self._kept:
            for start in range(0, self.size, PIECE):
                yield await self._source.read_again(self._offset + start, min(PIECE, self.size - start))
        for chunk in self._kept:
            for start in range(0, len(chunk), PIECE):
                yield chunk[start : start + PIECE]


async def parts_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[Part]:
    """At least one part, and all but the last of one size. The last comes when the chunks have ended."""
    source = chunks if isinstance(chunks, Rereadable) else None
    size = max(PART, -(-source.size // MOST_PARTS)) if source else PART
    part, offset = Part(source, 0), 0
    async for chunk in chunks:
        done = 0
        while done < len(chunk):
            if part.size == size:
                yield part
                part = Part(source, offset := offset + size)
            end = min(len(chunk), done + size - part.size)
            await part.add(chunk[done:end])
            done = end
        del chunk  # or it would stay while the last part is sent
    part.is_last = True
    yield part
