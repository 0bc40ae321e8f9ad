"""Keeps one download from filling its disk."""

import errno
import os

from pump.errors import PermanentError

MARGIN = 8 * 2**20  # the least that a body of unknown size leaves free, on all but a tiny disk
_FULL = os.strerror(errno.ENOSPC)


class NoRoomError(OSError):
    """The file may fit once other files have gone. It is not worth trying with less than `needed` free."""

    def __init__(self, detail: str, needed: int) -> None:
        super().__init__(errno.ENOSPC, f"{_FULL}: {detail}")
        self.needed = needed


def check_fits(disk: os.statvfs_result, size: int) -> None:
    """Raise unless the disk has room for a file of this size."""
    capacity, free = _measure(disk)
    if size > capacity:
        raise PermanentError(f"{_FULL}: the file has {size:,} bytes, and the whole disk {capacity:,.0f}")
    if size > free:
        raise NoRoomError(f"the file needs {size:,} bytes, and {free:,.0f} are free", size)


def check_may_grow(disk: os.statvfs_result, written: int) -> None:
    """Raise once a body of unknown size has taken four fifths of the room that there was."""
    capacity, free = _measure(disk)
    if free >= max(written // 4, min(MARGIN, capacity // 10)):
        return
    detail = f"a body of unknown size had not ended after {written:,} bytes"
    if written > capacity // 2:  # then other files are not the cause
        raise PermanentError(f"{detail}, over half of the disk: use a larger one if the file is that large")
    raise NoRoomError(detail, int((written + free) * 1.1))


def _measure(disk: os.statvfs_result) -> tuple[float, float]:
    """The capacity and the free space, in bytes. Some network file systems report neither."""
    if not disk.f_blocks:
        return float("inf"), float("inf")
    return disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
