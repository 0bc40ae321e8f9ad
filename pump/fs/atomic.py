"""The steps that make a file appear whole and outlast a power cut: temporary file, sync and rename."""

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


def create(path: str, mode: int = 0o666) -> int:
    """Open a new temporary file. It is never one that is there already, or a link's target."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)


def write_unsynced(descriptor: int, content: bytes, mtime: float | None) -> None:
    """Fill a temporary file and begin to write it out, so that the syncs of many find their work done."""
    written = 0
    while written < len(content):
        written += os.write(descriptor, content[written:])
    set_time(descriptor, mtime)
    flush_out(descriptor)


def sync_and_close(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)  # on a network mount, this can fail too


def rename(temporary: str, path: str) -> None:
    """Give a synced file its name, in place of a file or an empty directory. Sync its directory next."""
    try:
        os.rename(temporary, path)
    except IsADirectoryError:
        os.rmdir(path)
        os.rename(temporary, path)


def replace(temporary: str, path: str) -> None:
    """Give a synced file its name for good, in place of any file."""
    os.replace(temporary, path)
    sync(os.path.dirname(path))


def flush_out(descriptor: int, length: int = 0) -> None:
    """Begin to write an open file, or its start, out. What is written already is dropped from memory."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, length, os.POSIX_FADV_DONTNEED)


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
