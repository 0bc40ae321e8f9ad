"""The operations that mirror a tree, as staged changes. Everything here blocks, and runs on a thread."""

import errno
import filecmp
import os
import posixpath
import stat
from dataclasses import dataclass

from pump.announcement import Operation
from pump.config.flow import Flow
from pump.errors import PermanentError, Reject, TransientError
from pump.flow.download.staged import ExistingFile, StagedChange, TempFile
from pump.fs import atomic, tree
from pump.fs.hashing import hash_file
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem


def change_for(item: WorkItem, temporary: str, flow: Flow) -> StagedChange:
    """For an item that brings no file."""
    if item.operation in (Operation.REMOVE, Operation.RMDIR):
        return Removal(item, temporary, flow.operations)
    if item.operation is Operation.MKDIR or item.announcement.renames_directory:
        return NewDirectory(item, temporary)
    return NewLink(item, temporary)


@dataclass(slots=True, eq=False)
class Removal(StagedChange):
    """The removal of a path.

    Removes whatever is there: a version that would have changed its kind may have been superseded.
    """

    operations: frozenset[str]

    def commit(self) -> bool:
        item = self.item
        if not tree.confine(item.root, self.directory) or not os.path.lexists(item.location):
            return False
        if "link" in self.operations and (link := link_above(item.root, item.location)):
            raise Reject(f"{link} is a link now, and what it leads to was not removed")
        if item.old_location and not _same_content(item.location, item.old_location):
            raise Reject("this is not the file that was renamed")
        if _is_directory(item.location):
            if "directory" in self.operations:
                _remove_directory(item.location)
        elif item.operation is Operation.REMOVE or "remove" in self.operations:
            os.unlink(item.location)
        return True


@dataclass(slots=True, eq=False)
class NewDirectory(StagedChange):
    """A directory that is to be made. With an old location, it takes over what that directory holds."""

    def prepare(self, directories: DirectoryMaker) -> None:
        directories.make(self.item.root, self.directory)

    def commit(self) -> bool:
        root, old, new = self.item.root, self.item.old_location, self.item.location
        moves = old and tree.confine(root, os.path.dirname(old)) and _is_directory(old)
        if moves := moves and not link_above(root, old):
            if f"{new}/".startswith(f"{old}/"):
                raise PermanentError("a directory cannot be moved into itself")
            for path in contents(old):
                if os.path.islink(f"{old}/{path}"):  # it may lead elsewhere from its new depth
                    check_link(root, f"{new}/{path}", os.readlink(f"{old}/{path}"))
        _make_directory(new)
        if moves:
            _move_contents(old, new)
        return True


@dataclass(slots=True, eq=False)
class NewLink(StagedChange):
    """A symbolic link that is to be made."""

    def prepare(self, directories: DirectoryMaker) -> None:
        target = self.item.announcement.link_target or ""
        tree.confine(self.item.root, self.directory)
        check_link(self.item.root, self.item.location, target)
        directories.make(self.item.root, self.directory)
        os.symlink(target, self.temporary)

    def commit(self) -> bool:
        if _is_directory(self.item.location):
            _remove_directory(self.item.location)
        os.rename(self.temporary, self.item.location)
        return True


def take_renamed(
    item: WorkItem, temporary: str, directories: DirectoryMaker, *, on_trust: bool = False
) -> StagedChange | None:
    """The file from under its old name, if its checksum, or else its mtime, shows that it is the same.

    `on_trust` is the last resort, for a rename that tells neither.
    """
    announcement, old = item.announcement, item.old_location
    if not (announcement.checksum or announcement.mtime is not None or on_trust):
        return None
    if not tree.confine(item.root, os.path.dirname(old)) or not os.path.isfile(old) or os.path.islink(old):
        return None
    directories.make(item.root, os.path.dirname(temporary))
    atomic.remove(temporary)
    os.link(old, temporary)  # first, so that what is examined is what will land
    change: StagedChange | None = None
    try:
        method = announcement.checksum.method if announcement.checksum else "sha512"
        file = hash_file(temporary, method, sync=True)
        if announcement.checksum:
            same = file.checksum == announcement.checksum
        else:
            same = announcement.mtime is None or abs(file.stamp.mtime_ns / 1e9 - announcement.mtime) < 1e-3
        if same and announcement.size in (None, file.stamp.size):
            change = TempFile(item, temporary, file.checksum, 0)
        # A rename between two names of one file does nothing, and would leave the temporary name.
        if change and os.path.lexists(item.location) and os.lstat(item.location).st_ino == file.stamp.inode:
            change = None
            os.unlink(temporary)
            return ExistingFile(item, temporary, hash_file(item.location, method))
    finally:
        if change is None:
            atomic.remove(temporary)
    return change


def check_link(root: str, location: str, target: str) -> None:
    """Raise PermanentError unless a link at this location stays within the root, now and later."""
    if not target:
        raise PermanentError("the announcement does not say where the link leads")
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    directory = os.path.dirname(location)
    if (
        parts[:climbs] != [".."] * climbs  # a ".." after a name leads elsewhere once that name is a link
        or not f"{posixpath.normpath(posixpath.join(directory, target))}/".startswith(f"{root.rstrip('/')}/")
        or climbs > directory[len(root) :].count("/")
        or not tree.is_inside(root, os.path.join(directory, target))
    ):
        raise PermanentError(f"the link would lead to {target}, which may be outside {root}")


def link_above(root: str, location: str) -> str | None:
    """A link on the way from the root to this location."""
    while len(location := os.path.dirname(location)) > len(root):
        if os.path.islink(location):
            return location
    return None


def contents(directory: str) -> list[str]:
    """The relative paths of all that is below a directory, each directory before what it holds."""
    return [
        os.path.relpath(f"{parent}/{name}", directory)
        for parent, directories, files in os.walk(directory)
        for name in directories + files
    ]


def _move_contents(old: str, new: str) -> None:
    """Entry by entry, so that it can go on after a crash, and the new directory need not be empty."""
    for name in os.listdir(old):
        source, target = f"{old}/{name}", f"{new}/{name}"
        if _is_directory(source) and _is_directory(target):
            _move_contents(source, target)
            os.rmdir(source)
        else:
            os.rename(source, target)
    atomic.sync(new)
    atomic.sync(old)


def _is_directory(path: str) -> bool:
    return os.path.lexists(path) and stat.S_ISDIR(os.lstat(path).st_mode)


def _make_directory(path: str) -> None:
    if not _is_directory(path):
        atomic.remove(path)  # an older version of this path, which was a file or a link
        os.makedirs(path, exist_ok=True)


def _remove_directory(path: str) -> None:
    try:
        os.rmdir(path)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise TransientError(f"the directory {path} is not empty") from None
        raise


def _same_content(one: str, other: str) -> bool:
    both = os.path.isfile(one) and os.path.isfile(other)
    return both and (os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False))
