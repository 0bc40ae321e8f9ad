"""What is ready to be put in an item's place. Each kind knows how; the methods block, and run on a thread."""

import os
from dataclasses import dataclass

from pump.announcement import Checksum
from pump.errors import Interrupted
from pump.fs import atomic, tree
from pump.fs.tree import DirectoryMaker
from pump.item import FileStat, HashedFile, WorkItem


@dataclass(slots=True, eq=False)
class StagedChange:
    """A change to the local disk that is ready to be committed under its final name.

    By itself: an item that landed under an earlier claim, and only needs to hold its path again.
    """

    item: WorkItem
    temporary: str

    @property
    def directory(self) -> str:
        return (self.item.landed_path or self.item.location).rpartition("/")[0] or "/"

    @property
    def transferred(self) -> int:
        return 0

    def brings_file(self, *, again: bool) -> bool:
        """Whether the file is pump's own. `again`: an earlier claim of the item was cut short at its path."""
        return False

    def prepare(self, directories: DirectoryMaker) -> int | None:
        """Get ready, before the path is asked for. Return an open file if it is still to be synced."""
        return None

    def commit(self) -> bool:
        """Change the path, which the item now holds. Return whether its directory must be synced."""
        return False


@dataclass(slots=True, eq=False)
class TempFile(StagedChange):
    """A verified file under its temporary name, synced."""

    checksum: Checksum | None
    size: int

    @property
    def transferred(self) -> int:
        return self.size

    def brings_file(self, *, again: bool) -> bool:
        return True

    def commit(self) -> bool:
        location = self.item.location
        atomic.rename(self.temporary, location)
        self.item.file = HashedFile(FileStat.of(os.stat(location)), self.checksum)
        return True


@dataclass(slots=True, eq=False)
class BufferedFile(TempFile):
    """A verified file that is still in memory, to be written and synced with many others."""

    body: bytes
    mtime: float | None

    def prepare(self, directories: DirectoryMaker) -> int:
        descriptor = create(self.temporary, self.item)
        try:
            atomic.write_unsynced(descriptor, self.body, self.mtime)
        except BaseException:
            os.close(descriptor)
            raise
        self.body = b""
        return descriptor


@dataclass(slots=True, eq=False)
class ExistingFile(StagedChange):
    """The right file is in place already."""

    file: HashedFile

    def brings_file(self, *, again: bool) -> bool:
        return again and self.file.stamp.ctime_ns >= self.item.announcement.published * 1e9

    def commit(self) -> bool:
        tree.confine(self.item.root, self.directory)
        if (
            not os.path.exists(self.item.location)
            or FileStat.of(os.stat(self.item.location)) != self.file.stamp
        ):
            raise Interrupted  # another version has landed since it was read
        self.item.file = self.file
        return True


def create(path: str, item: WorkItem) -> int:
    """Open a new file. An announced mode can only narrow what the umask allows, and never locks pump out."""
    mode = item.announcement.mode
    return atomic.create(path, 0o666 if mode is None else mode & 0o777 | 0o600)
