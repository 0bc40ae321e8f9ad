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
from pump.journal.errors import DisconnectedError, UnusableJournalError
from pump.journal.guard import Header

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
    SET pump.checks_format = on;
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
_MADE_BY_PUMP = "The journal of pump"  # an administrator may make the schema too, and then it begins empty
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # a standby, during a failover
)


class Postgres:
    """The journal's engine for PostgreSQL.

    Both the engine and its transaction. It connects, and reconnects, when a transaction begins.

    `place` is the host and state directory that this process has locked, if it has.
    """

    skip_locked = " FOR UPDATE OF {} SKIP LOCKED"
    for_update = " FOR UPDATE"
    dialect = "postgresql"
    last_id = 0

    def __init__(self, url: Endpoint, remote: Remote, place: str) -> None:
        self.name = str(url)
        self.freeing_flows: set[str] = set()
        self._place = place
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
            self.execute(f"COMMENT ON SCHEMA pump IS '{_MADE_BY_PUMP}'")
        assert self._connection
        self._connection.execute(re.sub("|".join(_TYPES), lambda word: _TYPES[word[0]], script).encode())

    def open_reader(self) -> "Postgres":
        return Postgres(self._url, self._remote, "")

    def has_tables(self) -> bool:
        sql = """
            SELECT obj_description(oid, 'pg_namespace'), EXISTS (
                SELECT 1 FROM pg_tables WHERE schemaname = 'pump' AND tablename IN ('journal', 'items')
            ) FROM pg_namespace WHERE nspname = 'pump'
        """
        [(comment, found)] = self.execute(sql) or [(None, False)]
        if comment == _MADE_BY_PUMP and not found:
            raise self.damaged("its schema has no tables")
        return bool(found)

    def header(self) -> Header | None:
        try:
            rows = self.execute("SELECT format, id, last_item, tableoid FROM journal")
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
            return None
        return Header(*rows[0]) if rows else None

    def damaged(self, cause: str) -> UnusableJournalError:
        return UnusableJournalError(
            f"cannot use the journal {self.name}: {cause}. Restore the database from a backup, or run "
            "DROP SCHEMA pump CASCADE to start afresh, without the unfinished items"
        )

    def begin_upgrade(self, found: int) -> None:
        if found == 1:  # release 0.1.0 would not notice
            sql = "SELECT place FROM leases WHERE expires > extract(epoch FROM now()) AND place <> ?"
            if places := sorted(place for (place,) in self.execute(sql, (self._place,))):
                raise UnavailableError(
                    f"the journal {self.name} cannot be upgraded while pump 0.1.0 runs on it "
                    f"({', '.join(places)}): stop every such pump, or use that release's commands until then"
                )
        self.execute("LOCK TABLE journal")  # every transaction reads it first

    def make_room(self, attempt: int) -> bool:
        """The server's disk is not pump's to manage."""
        return False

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
            kind: type[PumpError] = PumpError
            if isinstance(error, _PASSING):
                connected = self._connection and not self._connection.closed
                kind = UnavailableError if connected else DisconnectedError
                self.close()
            cause = " ".join(str(error).partition("\n")[0].split())
            raise kind(f"cannot use the journal {self._url}: {cause}") from error

    def _connect(self) -> psycopg.Connection[Row]:
        connection: psycopg.Connection[Row] = psycopg.Connection.connect(
            make_conninfo(**_options(self._url, self._remote)),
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


def _options(url: Endpoint, remote: Remote) -> dict[str, Any]:
    """The parameters for libpq, which leaves out those that are None. The URL's query has the last word."""
    user, password = remote.login(url)  # without one, libpq tries PGPASSWORD and ~/.pgpass
    options: dict[str, Any] = _LINK | {"user": user, "password": password}
    options["dbname"] = url.path.strip("/") or None
    if url.host or url.port or url.alternates:
        hosts, ports = zip((url.host, url.port), *url.alternates, strict=True)
        options |= {"host": ",".join(hosts) or None, "port": ",".join(str(port or "") for port in ports)}
    query = dict(parse_qsl(url.query))
    if "," in query.get("host", options.get("host") or ""):
        options["target_session_attrs"] = "read-write"  # pass over the standbys
    options |= {
        "sslrootcert": remote.ca,
        "sslcert": remote.certificate,
        "sslkey": remote.key or remote.certificate,
        "sslpassword": remote.passphrase and remote.passphrase.get_secret_value(),
    }
    options |= query
    if remote.ca and options.get("sslmode") != "verify-ca":
        options["sslmode"] = "verify-full"
    return options


def _new_owner() -> str:
    return f"{socket.gethostname()} {secrets.token_hex(6)}"


@functools.lru_cache(maxsize=64)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
