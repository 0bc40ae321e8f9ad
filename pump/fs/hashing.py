"""Finding out what is true of a local file. What reads a file blocks, and runs on a thread."""

import hashlib
import os
import stat

from pump.announcement import Checksum
from pump.errors import TransientError
from pump.item import FileStat, HashedFile

KEEPS_LOCK = 2047  # hashlib gives up the interpreter's lock for more bytes than this


def digest_of(content: bytes, method: str) -> bytes:
    """Hash a small file on the event loop. Getting the lock back from a thread would cost more than that."""
    digest = hashlib.new(method, usedforsecurity=False)
    for start in range(0, len(content), KEEPS_LOCK):
        digest.update(content[start : start + KEEPS_LOCK])
    return digest.digest()


def hash_file(path: str, method: str, *, sync: bool = False) -> HashedFile:
    """Raise TransientError if it is no plain file, or changes while it is read."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        before = os.fstat(file.fileno())
        if not stat.S_ISREG(before.st_mode):
            raise TransientError(f"{path} is not a plain file")
        digest = hashlib.file_digest(file, lambda: hashlib.new(method, usedforsecurity=False)).digest()
        if sync:
            os.fsync(file.fileno())
        if FileStat.of(os.fstat(file.fileno())) != FileStat.of(before):
            raise TransientError(f"{path} changed while it was read")
    return HashedFile(FileStat.of(before), Checksum(method, digest))
