"""One TCP or TLS connection to an FTP server, for commands or for data.

Each file takes a new connection and seven replies, for which asyncio's streams cost more than the file.
"""

import asyncio
import ssl
from typing import Any, Self, cast

MOST_BUFFERED = 2**19
LONGEST_LINE = 2**16


class FtpChannel(asyncio.Protocol):
    """A connection that one task reads and writes. A wait that passes its deadline raises TimeoutError."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._lines: list[bytes] = []  # the next one last
        self._partial = b""
        self._has_ended = self._is_full = self._is_secure = False
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, address: str, port: int) -> Self:
        return (await asyncio.get_running_loop().create_connection(cls, address, port))[1]

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self._buffered += len(data)
        if self._buffered > MOST_BUFFERED:
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._wake()
        return not self._is_secure  # a server may close its half and still take an upload

    def connection_lost(self, exc: Exception | None) -> None:
        self._error = None if self._has_ended else exc
        self._is_full = False
        self.eof_received()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._wake()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        if self._chunks or self._lines or self._partial:  # it would pass for what the server has encrypted
            raise ValueError("the server has sent something before the start of TLS")
        self._is_secure = True
        secured = await self._loop.start_tls(self.transport, self, context, server_hostname=host)
        self.transport = cast(asyncio.Transport, secured)

    async def read(self, deadline: float) -> bytes:
        """Return all that has arrived, or nothing at the end."""
        while not (self._chunks or self._has_ended):
            await self._wait(deadline)
        if self._error and not self._chunks:
            raise self._error
        if self._buffered > MOST_BUFFERED and not self.transport.is_closing():
            self.transport.resume_reading()
        data, self._chunks, self._buffered = b"".join(self._chunks), [], 0
        return data

    async def read_line(self, deadline: float) -> bytes:
        while not self._lines:
            if not (data := await self.read(deadline)):
                if not self._partial:
                    raise ConnectionResetError
                data = b"\n"
            self._partial, *self._lines = reversed((self._partial + data).split(b"\n"))
            if len(self._partial) > LONGEST_LINE:
                raise ValueError("a line of the reply has no end")
        return self._lines.pop()

    async def write(self, data: bytes, deadline: float) -> None:
        if not self.transport.is_closing():  # else uvloop would raise RuntimeError
            self.transport.write(data)
        while self._is_full:
            await self._wait(deadline)
        if self.transport.is_closing():
            raise self._error or ConnectionResetError

    async def _wait(self, deadline: float) -> None:
        if self._loop.time() >= deadline:
            raise TimeoutError
        self._waiter = self._loop.create_future()
        timer = self._loop.call_at(deadline, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
