"""The directories below a root. Everything here blocks, and runs on a thread."""

import os
import stat

from pump.errors import PermanentError, is_gone, unless_gone
from pump.fs.atomic import sync, sync_readable
from pump.fs.mounts import Mounts

REMEMBERED = 10_000


def confine(root: str, directory: str) -> bool:
    """Return whether the directory exists. Raise PermanentError if a link leads it out of the root."""
    path = root
    for name in filter(None, directory[len(root) :].split("/")):
        path = f"{path}/{name}"
        try:
            is_link = stat.S_ISLNK(os.lstat(path).st_mode)
        except OSError as error:
            if is_gone(error):
                return False
            raise
        if is_link and not is_inside(root, path):
            raise PermanentError(f"{path} is a link that leads out of {root}")
    return path != root or os.path.isdir(root)


def is_inside(root: str, path: str) -> bool:
    real_root = os.path.realpath(root)
    return os.path.commonpath([real_root, os.path.realpath(path)]) == real_root


class DirectoryMaker:
    """Makes directories, and knows which of them would outlast a power cut."""

    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._anchored: set[str] = set()  # their own entries, and all those above them, are on disk

    def make(self, root: str, directory: str) -> None:
        self._mounts.check(directory)
        if not confine(root, directory):
            self._anchored = set()  # this may be one that was deleted, with any number above it
            os.makedirs(directory, exist_ok=True)

    def sync(self, directories: set[str]) -> None:
        """Put the directories' entries on disk, and the way to them too."""
        anchored, loose = self._anchored, set[str]()
        for directory in directories:
            while directory not in anchored and directory not in loose and directory != "/":
                loose.add(directory)
                directory = os.path.dirname(directory)
        for directory in directories:
            with unless_gone():  # a later item has removed it
                sync(directory)
        sync_readable({os.path.dirname(directory) for directory in loose} - directories)
        if len(anchored) > REMEMBERED:
            anchored.clear()
        anchored |= loose
