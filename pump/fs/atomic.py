"""Making what was written outlast a power cut."""

import contextlib
import errno
import os
from collections.abc import Iterable

from pump.errors import unless_gone


def sync(path: str | os.PathLike[str]) -> None:
    """Put a file's bytes, or a directory's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a directory, and no retry would help
            raise
    finally:
        os.close(descriptor)


def flush_out(descriptor: int) -> None:
    """Begin to write an open file out, without waiting, and drop from memory what is written already."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_readable(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Sync each path, except those that are gone or that pump may not read."""
    for path in paths:
        with unless_gone(), contextlib.suppress(PermissionError):
            sync(path)


def set_time(descriptor: int, mtime: float | None) -> None:
    if mtime is not None:
        os.utime(descriptor, (mtime, mtime))


def seal(descriptor: int, mtime: float | None) -> None:
    """Give a temporary file its time and put its bytes on disk, so that it may get its final name."""
    set_time(descriptor, mtime)
    os.fsync(descriptor)


def remove(path: str) -> None:
    """Delete a file, unless it has gone already."""
    with unless_gone():
        os.unlink(path)
