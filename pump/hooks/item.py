"""The item that users' code gets: a small copy of what the engine knows."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from pump.announcement import Announcement, Operation
from pump.config.endpoint import redact
from pump.item import WorkItem
from pump.routing.masks import path_within


class Item:
    """One accepted announcement and its local file. Only `path` can be changed.

    Pump makes these. To make one in a test, use `pump.testing.make_item`.
    """

    __slots__ = ("_path", "_root", "announcement", "attempts", "flow", "size", "url")

    def __init__(
        self,
        flow: str,
        announcement: Announcement,
        url: str,
        size: int | None,
        attempts: int,
        root: str,
        path: str,
    ) -> None:
        self.flow: Final = flow
        self.announcement: Final = announcement
        self.url: Final = url  # quoted
        self.size: Final = size  # the announced size until the file has landed, then its true one
        self.attempts: Final = attempts  # failures so far
        self._root = root  # empty if the flow does not download
        self._path = path

    @property
    def path(self) -> Path | Any:
        """The local file. A downloaded one can be given another place within the mask's root.

        In a flow that neither downloads nor watches, it is where `directory` would put the file, or None
        if there is no `directory`. The type spares other hooks that check.
        """
        return Path(self._path) if self._path else None

    @path.setter
    def path(self, path: str | os.PathLike[str]) -> None:
        self._path = path_within(self._root, path)

    @property
    def local_path(self) -> str:
        """The path below the mask's root, or the announced one if the flow does not download."""
        return self._path[len(self._root) :].lstrip("/") if self._root else self.rel_path

    @property
    def rel_path(self) -> str:
        """The announced path."""
        return self.announcement.rel_path

    @property
    def operation(self) -> Operation:
        return self.announcement.operation

    @property
    def is_file(self) -> bool:
        """Whether it brings a file, and not a removal, a link or a directory."""
        return self.announcement.is_file

    def __repr__(self) -> str:
        return f"<Item of {self.flow}: {redact(self.url)}>"


def view_of(item: WorkItem) -> Item:
    path = item.location or item.source_path or item.nominal_path
    return Item(item.flow, item.announcement, item.url, item.size, item.attempts, item.root, path)


@contextlib.contextmanager
def lending(items: Sequence[WorkItem]) -> Iterator[list[Item]]:
    """Lend items to users' code, and take over the paths that it sets.

    If the code fails, only a file that has landed keeps its new path, since it may really have been moved.
    """
    views, succeeded = [view_of(item) for item in items], False
    try:
        yield views
        succeeded = True
    finally:
        for item, view in zip(items, views, strict=True):
            if item.root and (succeeded or item.landed):
                item.location = view._path


def copied(value: Any) -> Any:
    """Copy the lists, tables and sets in a value for users' code to change, and share all else."""
    if type(value) is dict:
        return {key: copied(inner) for key, inner in value.items()}
    if type(value) is list:
        return [copied(inner) for inner in value]
    return set(value) if type(value) is set else value
