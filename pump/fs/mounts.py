"""Telling whether a directory is still on the file system that held it when pump last wrote there.

A mount point whose disk has gone is an ordinary empty directory, so every write there would succeed.
"""

import contextlib
import errno
import os
import re
import select
import threading
from collections.abc import Mapping
from typing import Protocol

from pump.background import in_thread
from pump.errors import DirectoryError, is_gone

MOUNT_TABLE = "/proc/self/mountinfo"
_CACHED_DIRECTORIES = 10_000

Table = dict[str, str]  # for each mount point, the file system's type and which directory of it is mounted


class MountStore(Protocol):
    """Where the mounts are remembered between runs."""

    async def read(self) -> dict[str, bytes]: ...

    async def write(self, changes: Mapping[str, bytes | None]) -> None: ...


class MountTable:
    """The system's mounts, read again whenever the kernel says that they have changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changes = select.poll()
        self._table: Table = {}
        self._descriptor: int | None = None
        with contextlib.suppress(FileNotFoundError):  # only Linux has one
            self._descriptor = os.open(MOUNT_TABLE, os.O_RDONLY)
            self._changes.register(self._descriptor, select.POLLPRI)
            self._table = _read_table()

    def current(self) -> Table:
        """The same object for as long as nothing has changed."""
        with self._lock:
            if self._descriptor is not None and self._changes.poll(0):
                self._table = _read_table()
            return self._table

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = None


def _read_table() -> Table:
    table = {}
    with open(MOUNT_TABLE, "rb") as lines:
        for line in lines:
            own, _, rest = line.partition(b" - ")
            point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), own.split(b" ")[4])
            if (kind := rest.split(b" ")[0]) != b"autofs":  # that one only waits to mount the real one
                table[os.fsdecode(point)] = f"{kind.decode()} {own.split(b' ')[3].decode(errors='replace')}"
    return table


def _is_as_before(now: str | None, before: str) -> bool:
    """Whether a mount point still shows the same disk.

    A container's volume whose disk is missing on the host shows the host's empty mount point instead: the
    same directory, reached by a longer path. Any other change of directory is normal for a new container.
    """
    if now is None or now == before:
        return now is not None
    (kind, root), (old_kind, old_root) = now.split(" ", 1), before.split(" ", 1)
    return kind == old_kind and not root.endswith(old_root.rstrip("/"))


class Mounts:
    """The mounts that one flow has written to."""

    def __init__(self, store: MountStore) -> None:
        self._store = store
        self._system = MountTable()
        self._known: Table = {}
        self._unsaved: Table = {}
        self._checked: tuple[Table, set[str]] = {}, set()  # a table, and the directories that passed with it
        self.close = self._system.close

    async def load(self) -> None:
        """Read what is remembered. An operator may have accepted a change since the last time."""
        await self.save()
        self._known = await _remembered(self._store)

    async def save(self) -> None:
        """Remember the mounts that `check` has met for the first time."""
        if unsaved := dict(self._unsaved):
            await self._store.write({os.fsencode(p).hex(): kind.encode() for p, kind in unsaved.items()})
            for point in unsaved:
                self._unsaved.pop(point, None)

    async def require(self, directory: str) -> None:
        """Raise DirectoryError unless the directory's mount is there and can be written to."""

        def look() -> os.statvfs_result | None:
            self.check(directory)
            return file_system_of(directory)

        disk = await in_thread(look)
        await self.save()
        if disk and disk.f_flag & os.ST_RDONLY:
            raise read_only(directory)

    def check(self, directory: str) -> None:
        """Raise DirectoryError if the mount that held the directory has gone. This blocks."""
        table, passed = self._checked
        if table is self._system.current() and directory in passed:
            return
        real = os.path.realpath(f"{directory}/.")  # first, since the look makes an automounter mount it
        table = self._system.current()
        for path in {real, os.path.abspath(directory)}:  # a link on the way may itself lie on a disk
            holder = None
            for point in _upward(path):
                if (
                    point in self._known
                    and not holder
                    and not _is_as_before(table.get(point), self._known[point])
                ):
                    raise DirectoryError(
                        directory,
                        f"{point} is not mounted as it was: mount it, or run `pump resume` if that is meant",
                    )
                holder = holder or (point if point in table else None)
            if holder and holder not in self._known:
                self._known[holder] = self._unsaved[holder] = table[holder]
        if self._checked[0] is not table or len(passed) > _CACHED_DIRECTORIES:
            self._checked = table, set()
        self._checked[1].add(directory)


def _upward(path: str) -> list[str]:
    """A path and the directories above it, without the root, which is always mounted."""
    return [] if path == "/" else [path, *_upward(os.path.dirname(path))]


async def _remembered(store: MountStore) -> Table:
    return {os.fsdecode(bytes.fromhex(name)): kind.decode() for name, kind in (await store.read()).items()}


async def accept_changes(store: MountStore) -> list[str]:
    """Forget the mounts that have gone, and return their mount points."""
    with contextlib.closing(MountTable()) as system:
        table = system.current()
    known = await _remembered(store)
    gone = [point for point, before in known.items() if not _is_as_before(table.get(point), before)]
    await store.write({os.fsencode(point).hex(): None for point in gone})
    return gone


def file_system_of(directory: str) -> os.statvfs_result | None:
    """The state of the file system that a directory is on, or would be made on. This blocks."""
    for path in (*_upward(directory), "/"):
        try:
            return os.statvfs(path)
        except OSError as error:
            if not is_gone(error):
                break
    return None


def read_only(directory: str) -> DirectoryError:
    return DirectoryError(directory, f"{directory} is on a read-only file system")


def is_read_only(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EROFS
