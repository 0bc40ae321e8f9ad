"""A temporary file that threads write, for what pump makes of a download."""

import asyncio
import hashlib
import os
import threading
from collections.abc import Callable
from typing import BinaryIO, Self, TypeVar

from pump.announcement import Checksum
from pump.background import in_thread
from pump.flow.download.staged import TempFile, create
from pump.fs.atomic import seal
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem

T = TypeVar("T")


class ScratchFile:
    """An item's temporary file, which is made when it is first used.

    Calls run on a thread, one at a time, and none runs after the end of the block, even if that is cancelled.
    """

    def __init__(self, item: WorkItem, temporary: str, directories: DirectoryMaker) -> None:
        self._item = item
        self._temporary = temporary
        self._directories = directories
        self._turn = asyncio.Lock()  # so that callers wait without a thread each
        self._in_use = threading.Lock()  # a cancelled caller's thread goes on
        self._file: BinaryIO | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        await in_thread(self._close)

    def _close(self) -> None:
        with self._in_use:
            if self._file:
                self._file.close()

    async def call(self, function: Callable[[BinaryIO], T]) -> T:
        async with self._turn:
            return await in_thread(self._call, function)

    def _call(self, function: Callable[[BinaryIO], T]) -> T:
        with self._in_use:
            if self._closed:
                raise ValueError("the file is closed")
            if self._file is None:
                self._directories.make(self._item.root, os.path.dirname(self._temporary))
                self._file = os.fdopen(create(self._temporary, self._item), "wb")
            return function(self._file)

    async def finish(
        self, method: str | None, mtime: float | None, check: Callable[[BinaryIO], None] | None = None
    ) -> TempFile:
        """Have `check` read the file, compute its digest if a `method` is given, and sync it."""

        def finish(file: BinaryIO) -> TempFile:
            file.flush()
            checksum = None
            with open(self._temporary, "rb") as written:
                if check:
                    check(written)
                if method:
                    written.seek(0)
                    checksum = Checksum(method, hashlib.file_digest(written, method).digest())
            seal(file.fileno(), mtime)
            return TempFile(self._item, self._temporary, checksum, os.fstat(file.fileno()).st_size)

        return await self.call(finish)
