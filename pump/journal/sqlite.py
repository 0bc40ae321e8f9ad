"""The journal of a single pump: one SQLite file, which one process owns."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pump.errors import PumpError, UnavailableError
from pump.journal.database import Row, Transaction

FILE = "journal.sqlite"

_PASSING = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN}


class SQLite:
    """Both the engine and its transaction. With one writer, locks have nothing to do."""

    owner = "local"
    skip_locked = for_update = ""

    def __init__(self, state: Path) -> None:
        self._file = state / FILE
        with ExitStack() as stack, self._translating():
            self._file.touch(mode=0o600)  # announcements can hold passwords
            self._connection = sqlite3.connect(self._file, isolation_level=None, cached_statements=32)
            stack.callback(self._connection.close)
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = FULL")
            self.execute("PRAGMA temp_store = MEMORY")
            self.execute("PRAGMA cache_size = -8000")
            self.execute("PRAGMA wal_autocheckpoint = 4000")
            self.execute("PRAGMA journal_size_limit = 33554432")
            self.close = stack.pop_all().close

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def create(self, script: str) -> None:
        statement = ""
        for line in script.splitlines(keepends=True):  # executescript would commit first
            statement += line
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""

    def has_tables(self) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master LIMIT 1"))

    @contextmanager
    def transaction(self, locks: Sequence[str]) -> Iterator[Transaction]:
        with self._translating(), self._connection:
            self.execute("BEGIN IMMEDIATE")
            yield self

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"cannot use the journal {self._file}: {error.strerror}") from None
        except sqlite3.DatabaseError as error:
            passing = getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING
            raise (UnavailableError if passing else PumpError)(
                f"cannot use the journal {self._file}: {error}"
            ) from error
