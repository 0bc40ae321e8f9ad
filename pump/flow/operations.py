"""Parcels for the operations that mirror a tree: they remove, link and make directories."""

import errno
import os
import stat
from dataclasses import dataclass

from pump.announcement import Operation
from pump.errors import PermanentError, TransientError
from pump.flow import tree
from pump.flow.parcel import Parcel
from pump.flow.tree import Tree
from pump.item import Item


def _is_directory(path: str) -> bool:
    return os.path.lexists(path) and stat.S_ISDIR(os.lstat(path).st_mode)


@dataclass(slots=True, eq=False)
class Removal(Parcel):
    def put(self) -> bool:
        location = self.item.location
        if not tree.confine(self.item.root, self.directory) or not os.path.lexists(location):
            return False
        if not _is_directory(location):
            os.unlink(location)
        elif self.item.operation is Operation.RMDIR:
            try:
                os.rmdir(location)
            except OSError as error:
                if error.errno == errno.ENOTEMPTY:
                    raise TransientError("the directory is not empty yet") from None
                raise
        return True


@dataclass(slots=True, eq=False)
class NewDirectory(Parcel):
    def prepare(self, directories: Tree) -> None:
        directories.make(self.item.root, self.directory)

    def put(self) -> bool:
        if not _is_directory(self.item.location):
            tree.remove(self.item.location)  # an older version of this path, which was a file
            os.mkdir(self.item.location)
        return True


@dataclass(slots=True, eq=False)
class NewLink(Parcel):
    def prepare(self, directories: Tree) -> None:
        target = self.item.announcement.link_target
        if not target:
            raise PermanentError("the announcement does not say where the link leads")
        directories.make(self.item.root, self.directory)
        # A ".." after a name would lead elsewhere if that name became a link later.
        if ".." in target.lstrip("./").split("/") or not tree.is_inside(
            self.item.root, os.path.join(self.directory, target)
        ):
            raise PermanentError(f"the link would lead to {target}, which may be outside {self.item.root}")
        os.symlink(target, self.temporary)

    def put(self) -> bool:
        if _is_directory(self.item.location):
            os.rmdir(self.item.location)
        os.rename(self.temporary, self.item.location)
        return True


_PARCELS = {
    Operation.REMOVE: Removal,
    Operation.RMDIR: Removal,
    Operation.MKDIR: NewDirectory,
    Operation.LINK: NewLink,
}


def parcel_for(item: Item, temporary: str) -> Parcel:
    return _PARCELS[item.operation](item, temporary)
