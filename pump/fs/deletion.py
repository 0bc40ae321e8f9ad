"""Deleting a file that is still as it was, and the directories that this empties. Everything here blocks."""

import contextlib
import os
import stat

from pump.errors import unless_gone
from pump.item import FileStat


def plain_file(path: str) -> FileStat | None:
    """The state of the file at this path. None if there is nothing, a link or a directory."""
    with unless_gone():
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            return FileStat.of(status)
    return None


def remove_empty_directories(root: str, directory: str) -> None:
    """Remove a directory if it is empty, and then those above it. The root stays."""
    with contextlib.suppress(OSError):
        while directory.startswith(os.path.join(root, "")) and directory != root:
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(directory)
            directory = os.path.dirname(directory)
