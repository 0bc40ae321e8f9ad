"""The journal of a single pump: one SQLite file, which one process owns."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from pump.errors import PumpError, UnavailableError
from pump.journal.database import Connection, Row, Transaction
from pump.journal.engines.reserve import Reserve
from pump.journal.engines.sqlite_files import SQLiteFiles
from pump.journal.errors import DiskFullError, UnusableJournalError
from pump.journal.guard import Header

OLDEST = (3, 34)
REFILL_INTERVAL = 1.0

_PASSING = {sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN}
# A quota that is used up gives a write error.
_FULL = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_PAGE = 4096
# While the disk is full, the reserve is for finishing work. New work waits at its source.
_REFUSE_NEW_ITEMS = """
    CREATE TEMP TRIGGER IF NOT EXISTS disk_full BEFORE INSERT ON items WHEN NOT frees_space(NEW.flow)
    BEGIN SELECT RAISE(ABORT, 'the disk is full, so new announcements wait'); END
"""


def require_version() -> None:
    """Refuse a SQLite library that is too old for pump's statements."""
    if sqlite3.sqlite_version_info < OLDEST:
        raise PumpError(
            f"pump needs SQLite {'.'.join(map(str, OLDEST))} or later, and this Python has "
            f"{sqlite3.sqlite_version}: upgrade the system's SQLite, or use a PostgreSQL journal"
        )


class SQLite:
    """The journal's engine for SQLite.

    Both the engine and its transaction. With one writer, locks have nothing to do.

    With `verify`, the whole file is checked for damage first.
    """

    owner = "local"
    skip_locked = for_update = ""
    dialect = "sqlite"
    last_id = 0

    def __init__(self, state: Path, *, verify: bool) -> None:
        self._files = SQLiteFiles(state)
        self.name = str(self._files.database)
        self.freeing_flows: set[str] = set()
        self._full = False
        self._next_refill = time.monotonic() + REFILL_INTERVAL
        with ExitStack() as stack, self._translating():
            self._reserve = Reserve(state / "reserve")
            self._files.prepare()
            self._connection = sqlite3.connect(self.name, isolation_level=None, cached_statements=32)
            stack.callback(self.close)
            self._connection.create_function("frees_space", 1, self.freeing_flows.__contains__)
            self._configure()
            if verify and (problem := self.execute("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise self._files.damaged(" ".join(problem.split()))
            if self._full:
                self._refuse_new_items()
            else:
                self._reserve.refill(partly=True)
            self._files.remember()
            stack.pop_all()

    def _configure(self) -> None:
        while True:
            try:
                with self._translating():
                    if not (self.has_tables() or self._files.is_new):
                        raise self._files.damaged("it has no tables")
                    self.execute("PRAGMA journal_mode = WAL")
                    self.has_tables()  # the first read makes the write-ahead log
                break
            except DiskFullError:
                self._full = True
                if not self._reserve.release():
                    raise
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA temp_store = MEMORY")
        self.execute("PRAGMA cache_size = -8000")
        # A checkpoint may make the file grow by as much as the log holds, and the reserve must cover that.
        self.execute(f"PRAGMA wal_autocheckpoint = {max(self._reserve.limit // 2 // _PAGE, 1)}")
        self.execute("PRAGMA journal_size_limit = 33554432")

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def create(self, script: str) -> None:
        statement = ""
        for line in script.splitlines(keepends=True):  # executescript would commit first
            statement += line
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""

    def open_reader(self) -> Connection:
        return _SQLiteReader(self.name, self._translating)

    def has_tables(self) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master LIMIT 1"))

    def header(self) -> Header | None:
        try:
            rows = self.execute("SELECT format, id, last_item, 0 FROM journal")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # which here is a missing table or column
                raise
            return None
        return Header(*rows[0]) if rows else None

    def damaged(self, cause: str) -> UnusableJournalError:
        return self._files.damaged(cause)

    def begin_upgrade(self, found: int) -> None:
        """The lock on the state directory keeps every other process out."""

    @contextmanager
    def transaction(self, locks: Sequence[str]) -> Iterator[Transaction]:
        with self._translating():
            with self._files.writing():
                self._refill()
                with self._connection:
                    self.execute("BEGIN IMMEDIATE")
                    yield self
            if self._files.is_new:
                self._files.established()

    def make_room(self, attempt: int) -> bool:
        with self._translating(), self._files.writing():
            if attempt and not self._reserve.release():
                return False
            self._full = True
            with suppress(sqlite3.OperationalError):  # it needs more room yet
                self._refuse_new_items()
                self.execute("PRAGMA wal_checkpoint(RESTART)")  # the log's space can then be used again
        return True

    def _refuse_new_items(self) -> None:
        if not self._files.is_new:
            self.execute(_REFUSE_NEW_ITEMS)

    def _refill(self) -> None:
        if (now := time.monotonic()) >= self._next_refill:
            self._next_refill = now + REFILL_INTERVAL
            if self._reserve.refill() and self._full:
                self.execute("DROP TRIGGER IF EXISTS temp.disk_full")
                self._full = False

    def close(self) -> None:
        with self._files.closing():
            self._connection.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"cannot use the journal {self.name}: {error.strerror}") from None
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0)
            message = f"cannot use the journal {self.name}: {error}"
            if code & 0xFF in _DAMAGED:
                raise self._files.damaged(str(error)) from error
            if code in _FULL:
                raise DiskFullError(message) from error
            passing = code & 0xFF in _PASSING or code == sqlite3.SQLITE_CONSTRAINT_TRIGGER
            raise (UnavailableError if passing else PumpError)(message) from error


class _SQLiteReader:
    """A connection that cannot write. With a write-ahead log, it and the writer never wait for each other."""

    skip_locked = for_update = ""
    last_id = 0

    def __init__(self, file: str, translating: Callable[[], AbstractContextManager[None]]) -> None:
        self._translating = translating
        with translating():
            self._connection = sqlite3.connect(
                f"{Path(file).as_uri()}?mode=ro", uri=True, isolation_level=None
            )
            self.execute("PRAGMA temp_store = MEMORY")
        self.close = self._connection.close

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self, locks: Sequence[str]) -> Iterator[Transaction]:
        with self._translating(), self._connection:
            self.execute("BEGIN")
            yield self
