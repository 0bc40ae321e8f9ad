"""A download that is kept in memory."""

from pump.config.endpoint import redact
from pump.errors import PermanentError


class MemorySink:
    """A `Sink` that keeps a body of limited size in memory."""

    offset = 0
    version = None

    def __init__(self, url: str, limit: int) -> None:
        self.content = bytearray()
        self._url = url
        self._limit = limit

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        self.content.clear()

    def expect(self, size: int) -> None:
        if size > self._limit:
            raise PermanentError(f"{redact(self._url)} is larger than the limit of {self._limit:,} bytes")

    async def write(self, chunk: bytes) -> None:
        self.expect(len(self.content) + len(chunk))
        self.content += chunk
