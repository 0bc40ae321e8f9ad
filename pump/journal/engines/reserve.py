"""Disk space that is set aside, so that a SQLite journal can still commit when other files fill its disk."""

import contextlib
import os
from pathlib import Path

MEBIBYTE = 2**20
LARGEST = 32 * MEBIBYTE
SMALLEST = MEBIBYTE
PLENTY = 4096 * MEBIBYTE  # with this much free, the smallest reserve will do
SLICE = MEBIBYTE // 4  # what the journal leaves of it is too little for downloads to resume


class Reserve:
    """A file that holds space, and gives it up a slice at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        disk = os.statvfs(file.parent)
        self.limit = min(LARGEST, disk.f_blocks * disk.f_frsize // 8) or LARGEST

    def refill(self, *, partly: bool = False) -> bool:
        """Take the space that is missing, if the disk can spare it. Return whether the disk has room."""
        disk = os.statvfs(self._file.parent)
        free, held = disk.f_bavail * disk.f_frsize, self._size()
        wanted = self.limit if free < PLENTY else min(SMALLEST, self.limit)
        room = free >= max(wanted - held, 0) + min(MEBIBYTE, self.limit)
        if held < wanted and (room or partly):
            self._grow(wanted - held if room else min(wanted - held, free // 2))
        return room

    def release(self) -> bool:
        """Give a slice back to the file system. Return False if there is none."""
        if size := self._size():
            os.truncate(self._file, max(size - SLICE, 0))
        return bool(size)

    def _size(self) -> int:
        try:
            return self._file.stat().st_size
        except FileNotFoundError:
            return 0

    def _grow(self, size: int) -> None:
        with contextlib.suppress(OSError):  # someone else was quicker, and the next refill tries again
            self._file.touch(mode=0o600)
            with self._file.open("ab") as file:
                file.write(os.urandom(size))  # zeros would take no space where files are compressed
