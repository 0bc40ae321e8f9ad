"""The record that lets a later claim go on with a temporary file. Everything here blocks.

It lies in the file itself, just after the place of the last byte, so the two are renamed and deleted as one.
"""

import contextlib
import os
import struct
import zlib

import msgspec

from pump.flow.download.pieces import Span

_FOOTER = struct.Struct("!II8s")  # the record's length, its checksum, and a mark
_MARK = b"pumppart"
_LONGEST = 2**16


class SourceVersion(msgspec.Struct, frozen=True):
    """The version of a remote file that a temporary file's bytes come from."""

    url_digest: bytes  # a URL may hold a secret
    size: int
    version: str
    mtime: float | None
    media_type: str


class ResumeRecord(msgspec.Struct, frozen=True):
    """What a temporary file is known to hold, even after a power cut."""

    source: SourceVersion
    spans: list[Span]
    writer: str  # the host that may still be writing, if the journal is shared


def _checksum(descriptor: int, packed: bytes) -> int:
    """With the inode in it, a download that happens to end like a record does not pass for one."""
    return zlib.crc32(packed, os.fstat(descriptor).st_ino % 2**32)


def write(descriptor: int, record: ResumeRecord) -> None:
    """Sync the bytes first, so that the record never tells of any that a power cut could take."""
    os.fsync(descriptor)
    packed = msgspec.msgpack.encode(record)
    footer = _FOOTER.pack(len(packed), _checksum(descriptor, packed), _MARK)
    room = os.fstat(descriptor).st_size - record.source.size  # an earlier record may have been longer
    os.pwrite(descriptor, (packed + footer).rjust(room, b"\0"), record.source.size)


def read(descriptor: int) -> ResumeRecord | None:
    """Return the file's record, if it has one that is whole."""
    size = os.fstat(descriptor).st_size
    tail = os.pread(descriptor, _LONGEST, max(0, size - _LONGEST))
    if len(tail) < _FOOTER.size:
        return None
    length, checksum, mark = _FOOTER.unpack(tail[-_FOOTER.size :])
    packed = tail[-_FOOTER.size - length : -_FOOTER.size]
    if mark == _MARK and checksum == _checksum(descriptor, packed):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(packed, type=ResumeRecord)
    return None


def is_resumable(path: str) -> bool:
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            return read(descriptor) is not None
        finally:
            os.close(descriptor)
    return False
