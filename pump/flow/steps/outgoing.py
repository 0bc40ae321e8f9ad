"""Reads a local file for an upload, and notices if it changes meanwhile."""

import contextlib
import hashlib
import io
import os
import stat
from collections.abc import Callable

from pump.announcement import Checksum
from pump.background import in_thread
from pump.errors import TransientError
from pump.transfer import Throttle
from pump.transfer.files import Rereadable

CHUNK = 512 * 1024
SMALL = 64 * 1024  # such a file is opened, read and checked in one call on a thread


class OutgoingFile(Rereadable):
    """An open file as chunks. One that has changed raises at its end, so it never gets its final name."""

    def __init__(
        self, path: str, expected: Checksum | None, throttle: Throttle, *, is_logged_in: bool
    ) -> None:
        """Open the file, which blocks. `is_logged_in`: whether a client that reads it has logged in."""
        self._expected = expected
        self._digest = hashlib.new(expected.method) if expected else None
        self._throttle = throttle
        self._is_logged_in = is_logged_in
        self._step = throttle.chunk_size(CHUNK)
        self._content: bytes | None = None
        with contextlib.ExitStack() as on_failure:
            self._file = on_failure.enter_context(_open(path))
            self._status = os.fstat(self._file.fileno())
            self.size, self.mtime = self._status.st_size, self._status.st_mtime
            if self.size <= min(SMALL, self._step):
                content = self._file.read(self.size + 1)
                if len(content) == self.size:
                    self._add(content)
                    self._check()
                    self._content = content
                else:  # its size says nothing, or it is changing
                    self._file.seek(0)
            on_failure.pop_all()

    def close(self) -> None:
        self._file.close()

    def __aiter__(self) -> "OutgoingFile":
        return self

    async def __anext__(self) -> bytes:
        if self._content is not None:
            chunk, self._content = self._content, b""
        elif not (chunk := await _filled(self._next_size(), self._read_into)):
            await in_thread(self._check)
        if not chunk:
            raise StopAsyncIteration
        await self._throttle.spend(len(chunk), is_logged_in=self._is_logged_in)
        return chunk

    async def read_again(self, offset: int, size: int) -> bytes:
        def read_into(buffer: memoryview) -> int:
            count = os.preadv(self._file.fileno(), [buffer], offset)
            self._check_status()  # these bytes must be those that the first reading has checked
            return count

        chunk = await _filled(size, read_into)
        if len(chunk) != size:
            raise self._changed()
        return chunk

    def _next_size(self) -> int:
        """How much to ask for. At the expected end, little will do to see whether there is more."""
        return min(self._step, max(self.size - self._file.tell(), SMALL))

    def _read_into(self, buffer: memoryview) -> int:
        size = self._file.readinto(buffer)
        self._add(buffer[:size])
        return size

    def _add(self, chunk: bytes | memoryview) -> None:
        if self._digest:
            self._digest.update(chunk)

    def _check_status(self) -> None:
        now, before = os.fstat(self._file.fileno()), self._status
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise self._changed()

    def _check(self) -> None:
        self._check_status()
        if self._expected and self._digest and self._digest.digest() != self._expected.digest:
            raise TransientError(f"{self._file.name} has changed since it was announced")

    def _changed(self) -> TransientError:
        return TransientError(f"{self._file.name} changed while it was being sent")


async def _filled(size: int, read_into: Callable[[memoryview], int]) -> bytes:
    """Read on a thread, into memory of this one's: glibc would keep what each of many threads has freed."""
    buffer = memoryview(bytearray(size))
    return bytes(buffer[: await in_thread(read_into, buffer)])


def _open(path: str) -> io.FileIO:
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            return open(path, "rb", buffering=0, opener=_open_no_link)
    except OSError as error:
        raise TransientError(f"cannot read {path}: {error.strerror}") from None
    raise TransientError(f"{path} is not a plain file")


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
