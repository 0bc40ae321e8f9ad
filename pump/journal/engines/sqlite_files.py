"""The files of a SQLite journal, and whether they are still the ones that were opened."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pump.errors import unless_gone
from pump.fs.atomic import sync_readable
from pump.journal.errors import UnusableJournalError
from pump.journal.guard import START_AGAIN

FILE = "journal.sqlite"

_HEAD = 8192  # two pages: the header, and the row with the journal's identity and its last id


class _FileIdentity(NamedTuple):
    """Which file is at a path, and when it was last written."""

    inode: tuple[int, int] | None = None  # with its device; None if there is no file
    size: int = 0
    mtime_ns: int = 0


def _status(path: Path) -> _FileIdentity:
    with unless_gone():
        found = path.stat()
        return _FileIdentity((found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns)
    return _FileIdentity()


def _lost(path: Path, found: _FileIdentity) -> UnusableJournalError:
    change = "replaced" if found.inode else "deleted"
    return UnusableJournalError(f"the journal {path} was {change} while it was in use. {START_AGAIN}")


class SQLiteFiles:
    """A database and its write-ahead log. SQLite itself goes on writing to files that have been deleted."""

    def __init__(self, state: Path) -> None:
        self.database = state / FILE
        self.is_new = False  # whether its tables are yet to be committed
        self._log = state / f"{FILE}-wal"
        self._index = state / f"{FILE}-shm"
        self._marker = state / "journal.creating"  # tells an interrupted first start from an emptied file
        self._known = self._known_log = _FileIdentity()
        self._descriptor: int | None = None  # it stays open: closing any would drop SQLite's locks
        self._head = b""

    def prepare(self) -> None:
        """Make the file if there is none, and refuse one that has lost its contents."""
        if not self.database.exists():
            self._marker.touch(mode=0o600)
            sync_readable([self.database.parent])
            self.database.touch(mode=0o600)  # announcements can hold passwords
        self.is_new = self._marker.exists()
        if self.is_new:
            return
        if not self.database.stat().st_size:  # before SQLite sees it, since it would delete the log
            raise self.damaged("it is empty")
        if self._index.exists() and not self._log.exists():  # SQLite makes the log first, and deletes it last
            raise UnusableJournalError(
                f"cannot use the journal {self.database}: {self._log.name}, which holds its latest changes, "
                f"is missing. Put that back, or delete {self._index.name} to go on without them"
            )

    def established(self) -> None:
        """Record that the journal has its tables."""
        self._marker.unlink(missing_ok=True)
        sync_readable([self.database.parent])
        self.is_new = False

    def damaged(self, cause: str) -> UnusableJournalError:
        return UnusableJournalError(
            f"cannot use the journal {self.database}: {cause}. Restore the state directory from a backup, "
            f"or move {FILE}* away to start afresh, without the unfinished items"
        )

    def remember(self) -> None:
        """Note which files SQLite has opened."""
        self._descriptor = os.open(self.database, os.O_RDONLY)
        self._known, self._known_log = _status(self.database), _status(self._log)
        self._head = self._read_head()

    def _read_head(self) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, _HEAD, 0)

    def _is_ours(self, found: _FileIdentity) -> bool:
        """Whether the database is as this process has left it. A new modification time alone is no change."""
        return found == self._known or (found[:2] == self._known[:2] and self._read_head() == self._head)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Raise UnusableJournalError unless what the block writes is where the next start will look."""
        if not self._is_ours(found := _status(self.database)):
            raise _lost(self.database, found)
        try:
            yield
        finally:
            if (found := _status(self.database)).inode != self._known.inode:
                raise _lost(self.database, found)
            if found != self._known:  # by a checkpoint
                self._known, self._head = found, self._read_head()
            if (found := _status(self._log)).inode != self._known_log.inode:
                raise _lost(self._log, found)

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Around the closing of the connection: keep the log out of a file that it does not belong to."""
        with ExitStack() as stack:
            if self._descriptor is not None:
                stack.callback(os.close, self._descriptor)
                found = _status(self.database)
                if not self._is_ours(found) and _status(self._log).inode == self._known_log.inode:
                    stack.callback(self._set_log_aside)
                    if found.inode == self._known.inode:
                        self._prevent_checkpoint(stack)
            yield

    def _prevent_checkpoint(self, stack: ExitStack) -> None:
        """The last connection to close copies the log into the file, unless that one is read-only."""
        with suppress(sqlite3.Error):
            reader = sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)
            stack.enter_context(closing(reader)).execute("PRAGMA schema_version").fetchall()

    def _set_log_aside(self) -> None:
        with unless_gone():
            self._index.unlink(missing_ok=True)
            self._log.rename(f"{self._log}.orphaned")
