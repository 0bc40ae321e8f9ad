"""The journal that several pumps share: PostgreSQL, in a schema named `pump`."""

import functools
import itertools
import re
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.types.numeric import FloatLoader

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import PumpError, UnavailableError
from pump.journal.database import Row, Transaction

# A silent link is noticed in about 15 s, unless the URL says otherwise.
_LINK = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
    "application_name": "pump",
}
_SESSION = """
    SET search_path = pump;
    SET synchronous_commit = on;
    SET default_transaction_isolation = 'read committed';
    -- A pump that is frozen or cut off within a transaction must not keep its locks from the others.
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_user_timeout = '5s';
    -- The queue goes from empty to huge faster than the statistics follow. Every statement has its index.
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
"""
_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA", "WITHOUT ROWID": ""}
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # a standby, during a failover
)


class Postgres:
    """Both the engine and its transaction. It connects, and reconnects, when a transaction begins."""

    skip_locked = " FOR UPDATE OF {} SKIP LOCKED"
    for_update = " FOR UPDATE"

    def __init__(self, url: Endpoint, remote: Remote) -> None:
        self._url = url
        self._remote = remote
        self._connection: psycopg.Connection[Row] | None = None
        self.owner = _new_owner()

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        assert self._connection
        cursor = self._connection.execute(_numbered(sql), parameters)
        return cursor.fetchall() if cursor.description else []

    def create(self, script: str) -> None:
        if not self.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'pump'"):
            self.execute("CREATE SCHEMA pump")
        assert self._connection
        self._connection.execute(re.sub("|".join(_TYPES), lambda word: _TYPES[word[0]], script).encode())

    def has_tables(self) -> bool:
        return bool(
            self.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'pump' AND tablename = 'journal'")
        )

    @contextmanager
    def transaction(self, locks: Sequence[str]) -> Iterator[Transaction]:
        committing = False
        try:
            self._connection = self._connection or self._connect()
            with self._connection.transaction():
                if locks:
                    self.execute(
                        "SELECT pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(?::text[]) name",
                        [[f"pump {lock}" for lock in locks]],
                    )
                yield self
                committing = True
        except psycopg.Error as error:
            if committing:
                # Nobody knows whether its claims were made. If its lease runs out, none is stranded.
                self.owner = _new_owner()
            if isinstance(error, _PASSING):
                self.close()
            cause = " ".join(str(error).partition("\n")[0].split())
            kind = UnavailableError if isinstance(error, _PASSING) else PumpError
            raise kind(f"cannot use the journal {self._url}: {cause}") from error

    def _connect(self) -> psycopg.Connection[Row]:
        url = self._url
        user, password = self._remote.login(url)  # without one, libpq tries PGPASSWORD and ~/.pgpass
        given = {"host": url.host, "port": url.port, "user": user, "password": password}
        options: dict[str, Any] = (
            _LINK | given | {"dbname": url.path.strip("/") or None} | dict(parse_qsl(url.query))
        )
        connection: psycopg.Connection[Row] = psycopg.Connection.connect(
            make_conninfo(**options),
            autocommit=True,
            prepare_threshold=None,
            cursor_factory=psycopg.RawCursor,
        )
        try:
            connection.adapters.register_loader("numeric", FloatLoader)
            connection.execute(_SESSION)
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _new_owner() -> str:
    return f"{socket.gethostname()} {secrets.token_hex(6)}"


@functools.lru_cache(maxsize=64)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
