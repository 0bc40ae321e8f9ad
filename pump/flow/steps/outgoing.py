"""Reads a local file for an upload, and notices if it changes meanwhile."""

import contextlib
import hashlib
import os
import stat
from typing import BinaryIO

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
                content = self._read(self.size + 1)
                if len(content) == self.size:
                    self._check()
                    self._content = content
                else:  # its size says nothing, or it is changing
                    self._file.seek(0)
                    self._digest = hashlib.new(expected.method) if expected else None
            on_failure.pop_all()

    def close(self) -> None:
        self._file.close()

    def __aiter__(self) -> "OutgoingFile":
        return self

    async def __anext__(self) -> bytes:
        if self._content is not None:
            chunk, self._content = self._content, b""
        elif not (chunk := await in_thread(self._read, self._step)):
            await in_thread(self._check)
        if not chunk:
            raise StopAsyncIteration
        await self._throttle.spend(len(chunk), is_logged_in=self._is_logged_in)
        return chunk

    async def read_again(self, offset: int, size: int) -> bytes:
        chunk = await in_thread(os.pread, self._file.fileno(), size, offset)
        if len(chunk) != size:
            raise self._changed()
        return chunk

    def _read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        if self._digest:
            self._digest.update(chunk)
        return chunk

    def _check(self) -> None:
        now, before = os.fstat(self._file.fileno()), self._status
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise self._changed()
        if self._expected and self._digest and self._digest.digest() != self._expected.digest:
            raise TransientError(f"{self._file.name} has changed since it was announced")

    def _changed(self) -> TransientError:
        return TransientError(f"{self._file.name} changed while it was being sent")


def _open(path: str) -> BinaryIO:
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            return open(path, "rb", buffering=0, opener=_open_no_link)
    except OSError as error:
        raise TransientError(f"cannot read {path}: {error.strerror}") from None
    raise TransientError(f"{path} is not a plain file")


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
