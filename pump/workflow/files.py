"""Finding the files that tasks run on, and finding them again afterwards. Everything here blocks."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from pump.config.settings import Settings
from pump.errors import unless_gone
from pump.fs.atomic import sync_readable
from pump.item import FileStat
from pump.routing.masks import TEMPORARY_PREFIX


def stamp_of(path: str) -> FileStat | None:
    try:
        return FileStat.of(os.lstat(path))
    except OSError:
        return None


def scan(settings: Settings, base: str, wanted: Callable[[str], object]) -> dict[str, FileStat]:
    """The plain files whose path below `base` is wanted, oldest first. pump's own are never among them."""
    base = os.path.join(base, "")
    own = {os.path.realpath(path) for path in (settings.state, settings.plugins, *settings.files) if path}
    real, found, pending = os.path.realpath(base), {}, [base]
    while pending:
        with unless_gone(), os.scandir(pending.pop()) as entries:
            for entry in entries:
                below = entry.path[len(base) :]
                if entry.name.startswith(TEMPORARY_PREFIX) or os.path.join(real, below) in own:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif (
                    entry.is_file(follow_symlinks=False) and wanted(below) and (stamp := stamp_of(entry.path))
                ):
                    found[entry.path] = stamp
    return dict(sorted(found.items(), key=lambda pair: (pair[1].mtime_ns, pair[0])))


def _by_inode(directory: str) -> dict[int, str]:
    try:
        with os.scandir(directory) as entries:
            # NFS gives a hidden name to a file that is deleted while it is open.
            return {entry.inode(): entry.path for entry in entries if not entry.name.startswith(".nfs")}
    except OSError:
        return {}


def _is_unchanged(path: str | None, then: FileStat) -> bool:
    """An inode alone tells too little: that of a deleted file is soon given to another."""
    now = stamp_of(path) if path else None
    return now is not None and (now.inode, now.size, now.mtime_ns) == (then.inode, then.size, then.mtime_ns)


def restore(path: str, then: FileStat) -> None:
    """Undo the rename of an attempt that was cut short, so that the next starts as that one did."""
    if not os.path.lexists(path):
        renamed = _by_inode(os.path.dirname(path)).get(then.inode)
        if renamed and _is_unchanged(renamed, then):
            os.rename(renamed, path)


def save(paths: Sequence[str]) -> None:
    """The journal is about to say that these are done, and must not outlast them in a power cut."""
    sync_readable((*paths, *{os.path.dirname(path) for path in paths}))


class Tracker:
    """Finds the files that a job has made or changed. Knows a job's files from before it ran."""

    def __init__(self, paths: Sequence[str], before: FileStat | None = None) -> None:
        """`before` is the only file as it was, for a job that is under way already."""
        self._before = {path: stamp for path in paths if (stamp := before or stamp_of(path))}
        # While a file is open, no other gets its inode, and it can be followed even if it is changed.
        self._pin: int | None = None
        if len(paths) == 1:
            with contextlib.suppress(OSError):
                self._pin = os.open(paths[0], os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)

    def close(self) -> None:
        if self._pin is not None:
            os.close(self._pin)

    def locate(self) -> dict[str, FileStat]:
        """Where they are now. Those that have gone are left out, and changes are put on disk."""
        listings: dict[str, dict[int, str]] = {}
        found = {}
        for path, then in self._before.items():
            for place in self._places(path, then, listings):
                if stamp := stamp_of(place):
                    found[place] = stamp
                    break
        save([path for path, stamp in found.items() if stamp != self._before.get(path)])
        return found

    def _places(self, path: str, then: FileStat, listings: dict[str, dict[int, str]]) -> Iterator[str]:
        yield path
        directory = os.path.dirname(path)
        if self._pin is not None:
            if not os.fstat(self._pin).st_nlink:
                return
            with contextlib.suppress(OSError):  # only Linux can tell where in the whole tree it went
                moved = os.readlink(f"/proc/self/fd/{self._pin}")
                if stat.S_ISREG(os.lstat(moved).st_mode) and "/.nfs" not in moved:
                    yield os.path.normpath(
                        os.path.join(directory, os.path.relpath(moved, os.path.realpath(directory)))
                    )
        if directory not in listings:
            listings[directory] = _by_inode(directory)
        renamed = listings[directory].get(then.inode)
        if renamed and (self._pin is not None or _is_unchanged(renamed, then)):
            yield renamed
