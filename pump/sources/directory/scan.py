"""Reading a watched tree. Everything here blocks, and runs on a thread."""

import contextlib
import ctypes
import hashlib
import os
import stat
from collections.abc import Iterable

from pump.announcement import Checksum
from pump.config.sources import WatchSettings
from pump.errors import is_gone
from pump.sources.directory.source import Alarms, FileDetails, is_ours
from pump.sources.directory.tracker import Change, EntryStat, EntryType, Listing


class Scanner:
    """Reads a watched directory.

    Links are never followed, so nothing outside the directory is ever announced.
    """

    def __init__(
        self, settings: WatchSettings, operations: frozenset[str], outputs: tuple[str, ...], alarms: Alarms
    ) -> None:
        self.root = os.path.realpath(settings.watch)
        self.mounts: set[str] = set()  # directories on another device than their parent
        self._settings = settings
        self._links = "link" in operations
        self._shows_directories = "directory" in operations and settings.recursive
        self._outputs = outputs
        self._alarms = alarms
        self._directories: set[str] = set()
        self._being_written: set[str] | None = None

    def everything(self) -> Listing:
        """Raise OSError if the directory itself cannot be read."""
        listing = Listing()
        self._directories, self.mounts, self._being_written = set(), set(), None
        self._walk("", os.stat(self.root), listing)
        return listing

    def only(self, paths: Iterable[str], hints: Iterable[str]) -> Listing:
        """Look at these paths, and at the absolute ones that the system has reported."""
        listing = Listing(whole=False, paths={*paths, *self._relative(hints)})
        if marker := self._settings.marker:
            listing.paths |= {path.removesuffix(marker) for path in listing.paths} - {""}
        self._being_written = None
        real = {parent: self._is_real(parent) for parent in map(os.path.dirname, listing.paths)}
        for path in listing.paths:
            was_directory = path in self._directories
            self._directories.discard(path)
            below = self._visit(path, listing) if real[os.path.dirname(path)] else None
            if below or was_directory:
                listing.trees.append(f"{path}/")
            if below:
                self._walk(path, below, listing)
        return listing

    def read(self, change: Change) -> FileDetails | None:
        path, entry_stat = change.path, change.entry_stat
        if entry_stat is None or entry_stat.type is not EntryType.FILE:
            return FileDetails() if self._still_holds(change) else None
        if self._being_written is None:
            self._being_written = _open_for_writing()
        try:
            return None if f"{self.root}/{path}" in self._being_written else self._hash(path, entry_stat)
        except OSError as error:
            if self._still_holds(change):
                self._alarms.add(f"{self.root}/{path}", f"cannot be read: {error.strerror}")
            return None

    def _still_holds(self, change: Change) -> bool:
        listing = Listing()
        if self._is_real(os.path.dirname(change.path)):
            self._visit(change.path, listing)
        return listing.found.get(change.path) == change.entry_stat and not listing.unreadable

    def _hash(self, path: str, entry_stat: EntryStat) -> FileDetails | None:
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with open(
            f"{self.root}/{path}", "rb", 0, opener=lambda name, mode: os.open(name, mode | flags)
        ) as file:
            if _file_stat(os.fstat(file.fileno())) != entry_stat:
                return None
            digest = hashlib.sha512()
            while chunk := file.read(min(2**20, (entry_stat.size or 0) + 1)):
                digest.update(chunk)
            status = os.fstat(file.fileno())
        if _file_stat(status) != entry_stat:
            return None
        return FileDetails(Checksum("sha512", digest.digest()), stat.S_IMODE(status.st_mode))

    def _relative(self, hints: Iterable[str]) -> Iterable[str]:
        """The system may name a file by way of a link."""
        real: dict[str, str] = {}
        for hint in hints:
            parent, name = os.path.split(hint)
            if parent not in real:
                real[parent] = os.path.realpath(parent)
            if (path := os.path.join(real[parent], name)).startswith(f"{self.root}/"):
                path = path[len(self.root) + 1 :]
                # Start from the first directory that is new, so that it is seen before what it holds.
                while (above := os.path.dirname(path)) and above not in self._directories:
                    path = above
                yield path

    def _is_real(self, directory: str) -> bool:
        """Whether no link is on the way. One that loops passes, but nothing is found below it."""
        location = f"{self.root}/{directory}"
        try:
            return not directory or os.path.realpath(location) == location
        except OSError:  # a link has gone while it was being followed
            return False

    def _walk(self, top: str, status: os.stat_result, listing: Listing) -> None:
        waiting = [(top, status)]
        while waiting:
            directory, status = waiting.pop()
            try:
                names = os.listdir(f"{self.root}/{directory}")
            except OSError as error:
                if not directory:
                    raise
                self._cannot_read(directory, error, listing)
                continue
            for name in names:
                path = f"{directory}/{name}" if directory else name
                if below := self._visit(path, listing):
                    waiting.append((path, below))
                    if below.st_dev != status.st_dev:
                        self.mounts.add(path)

    def _visit(self, path: str, listing: Listing) -> os.stat_result | None:
        """Put one path in the view. Return its status if it is a directory to go into."""
        if is_ours(path, self._outputs) or not self._alarms.allows(path):
            return None
        location = f"{self.root}/{path}"
        try:
            status = os.lstat(location)
            if stat.S_ISREG(status.st_mode):
                self._visit_file(path, status, listing)
            elif stat.S_ISLNK(status.st_mode) and self._links:
                if self._alarms.allows(path, target := os.readlink(location)):
                    listing.found[path] = EntryStat(EntryType.LINK, tag=target)
            elif stat.S_ISDIR(status.st_mode) and self._settings.recursive:
                self._directories.add(path)
                if self._shows_directories:
                    listing.found[path] = EntryStat(EntryType.DIRECTORY)
                return status
        except OSError as error:
            self._cannot_read(path, error, listing)
        return None

    def _visit_file(self, path: str, status: os.stat_result, listing: Listing) -> None:
        marker = self._settings.marker
        if marker and path.endswith(marker):
            return
        listing.found[path] = _file_stat(status)
        if marker:
            marked_at = -1
            with contextlib.suppress(OSError):
                marked_at = os.lstat(f"{self.root}/{path}{marker}").st_ctime_ns
            if marked_at < min(status.st_mtime_ns, status.st_ctime_ns):  # none, or an earlier version's
                listing.unready.add(path)

    def _cannot_read(self, path: str, error: OSError, listing: Listing) -> None:
        if not is_gone(error):
            listing.unreadable.append(path)
            self._alarms.add(f"{self.root}/{path}", f"cannot be read: {error.strerror}")


def _file_stat(status: os.stat_result) -> EntryStat:
    """The ctime shows a rewrite that has kept the size and put the mtime back."""
    return EntryStat(EntryType.FILE, status.st_size, status.st_mtime, None, status.st_ctime_ns, status.st_ino)


def _open_for_writing() -> set[str]:
    """The files that some process has open for writing, as far as Linux lets this user see."""
    found = set()
    for process in filter(str.isdecimal, _names_in("/proc")):
        for number in _names_in(f"/proc/{process}/fd"):
            with contextlib.suppress(OSError):
                if os.lstat(link := f"/proc/{process}/fd/{number}").st_mode & stat.S_IWUSR:
                    found.add(os.readlink(link))
    return found


def _names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def identity(directory: str) -> str:
    """Differs for another directory under the same name, and stays the same through a reboot.

    So it leaves out the device's number, and takes in the time of birth, since inodes are used again.
    """
    status = os.stat(directory)
    return f"{status.st_ino} {getattr(status, 'st_birthtime', None) or _birth(directory)}"


_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _STX_BTIME = -100, 0x800, 256, slice(80, 92)


def _birth(path: str) -> str:
    """Python does not offer it on Linux. It is all zeros where the file system keeps none."""
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if _statx:
        _statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer)
    return answer.raw[_STX_BTIME].hex()
