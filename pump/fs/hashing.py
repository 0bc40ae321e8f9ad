"""Finding out what is true of a local file. Everything here blocks, and runs on a thread."""

import hashlib
import os
import stat

from pump.announcement import Checksum
from pump.errors import TransientError
from pump.item import FileStat, HashedFile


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
