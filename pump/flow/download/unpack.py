"""Unpacks a file that has been verified as it was announced, in pieces of bounded size."""

import bz2
import contextlib
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import PermanentError, TransientError
from pump.flow.download.scratch import ScratchFile
from pump.flow.download.staged import BufferedFile, TempFile
from pump.fs import space
from pump.fs.tree import DirectoryMaker

PIECE = 2**20
MAX_XZ_MEMORY = 256 * 2**20  # `xz -9` needs 65 MiB


class _Decompressor(Protocol):
    """What the standard library's bzip2 and xz decompressors have in common."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Gzip:
    """zlib's decompressor, with the same interface."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(piece) < max_length
        return piece


_FORMATS: dict[str, tuple[str, Callable[[], _Decompressor]]] = {
    ".gz": ("gzip", _Gzip),
    ".bz2": ("bzip2", bz2.BZ2Decompressor),
    ".xz": ("xz", lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=MAX_XZ_MEMORY)),
}


class _DamagedError(Exception):
    """The bytes are not a whole file of the format."""


def _pieces(packed: BinaryIO, new: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """Unpack each of the streams that follow one another, as pbzip2 and `cat` make them.

    The standard library's file objects would drop a damaged later stream without a word.
    """
    data = b""
    while True:
        stream = new()
        while not stream.eof:
            if stream.needs_input and not (data := data or packed.read(PIECE // 8)):
                raise _DamagedError("it ends too soon")
            try:
                piece, data = stream.decompress(data, PIECE), b""
            except (OSError, zlib.error, lzma.LZMAError) as error:
                raise _DamagedError(str(error)) from None
            yield piece
        data = stream.unused_data
        while not (data := data.lstrip(b"\0")):  # padding
            if not (data := packed.read(PIECE // 8)):
                return
            yield b""


async def unpack(packed: TempFile, flow: Flow, directories: DirectoryMaker) -> TempFile:
    """Put the unpacked file in place of the packed one, under the same temporary name."""
    item, limit = packed.item, flow.max_unknown_size
    name, new = _FORMATS[item.packing]
    source, mtime = await in_thread(_take, packed)
    pieces = _pieces(source, new)

    def write_some(file: BinaryIO) -> bool:
        """Return whether there is more. Each call is short, so that a stop need not wait."""
        for _ in range(4):
            if (piece := next(pieces, None)) is None:
                return False
            if file.tell() + len(piece) > limit:
                raise PermanentError(
                    f"it unpacks to more than {limit:,} bytes: "
                    "raise the flow's max_unknown_size if the file is that large"
                )
            file.write(piece)
        space.check_may_grow(os.fstatvfs(file.fileno()), file.tell())
        return True

    with contextlib.closing(source):
        async with ScratchFile(item, packed.temporary, directories) as scratch:
            try:
                while await scratch.call(write_some):
                    pass
            except _DamagedError as error:
                # Without a checksum, the origin may still have been writing it.
                as_announced = flow.verify == "checksum" and item.announcement.checksum
                kind = PermanentError if as_announced else TransientError
                raise kind(f"it cannot be unpacked as {name}: {error}") from None
            return await scratch.finish("sha512" if flow.publish else None, mtime)


def _take(packed: TempFile) -> tuple[BinaryIO, float | None]:
    """Open the packed file and free its name, so that a crash leaves only the one temporary file."""
    if isinstance(packed, BufferedFile):
        return io.BytesIO(packed.body), packed.mtime
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(packed.temporary, "rb"))
        mtime = os.fstat(file.fileno()).st_mtime
        os.unlink(packed.temporary)
        stack.pop_all()
    return file, mtime
