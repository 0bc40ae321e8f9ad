"""Making what was written outlast a power cut."""

import errno
import os
from collections.abc import Iterable

# Pump has nothing in a directory that is gone, that it may not read, or whose file system cannot sync.
_NOT_OURS = {errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EINVAL, errno.EROFS}


def sync(path: str | os.PathLike[str]) -> None:
    """Put a file's bytes, or a directory's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_out(descriptor: int) -> None:
    """Begin to write an open file out, without waiting, and drop from memory what is written already."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_parents(directories: Iterable[str | os.PathLike[str]]) -> None:
    """Sync the directories on the way to one that pump writes in."""
    for directory in directories:
        try:
            sync(directory)
        except OSError as error:
            if error.errno not in _NOT_OURS:
                raise
