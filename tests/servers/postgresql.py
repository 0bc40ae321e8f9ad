"""A private PostgreSQL cluster, with a password login and durable commits.

with PostgreSQL() as postgresql, postgresql.database() as database:
    database.url
    database.address(port=relay.port)
    database.query("select count(*) from pg_stat_activity")
    postgresql.restart()             # or kill() and start(), which recovers as after a crash
"""

import contextlib
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import psycopg

from tests.servers.base import HOST, ROOT, Server, program
from tests.servers.tls import Certificates

USER = "pump"
PASSWORD = "postgres-secret"
UNPRIVILEGED = 65534  # "nobody": PostgreSQL refuses to run as root


def _installed(name):
    return program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


class PostgreSQL(Server):
    """One cluster. Tests share it, and each takes a database of its own."""

    user = USER
    password = PASSWORD
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave

    def __init__(self, *, tls=False):
        """With `tls`, a client needs TLS and a certificate from `self.certificates`."""
        super().__init__()
        self.certificates = Certificates(self.home) if tls else None
        self._maintenance = Database(self, "postgres")
        password_file = self.write("password", PASSWORD)
        if ROOT:
            for path in (self.home, *self.home.iterdir()):
                shutil.chown(path, UNPRIVILEGED, UNPRIVILEGED)
        create = [_installed("initdb"), "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        create += [f"--username={USER}", f"--pwfile={password_file}", "data"]
        subprocess.run(create, cwd=self.home, check=True, stdout=subprocess.DEVNULL, **self.options())
        if tls:
            self.certificates.key.chmod(0o600)
            rules = "local all all scram-sha-256\nhostssl all all all scram-sha-256 clientcert=verify-ca\n"
            self.write("data/pg_hba.conf", rules)

    def command(self):
        # With mmap, a killed server leaves nothing behind in /dev/shm.
        settings = [
            "--max_connections=200",
            f"--unix_socket_directories={self.home}",
            "--dynamic_shared_memory_type=mmap",
        ]
        if files := self.certificates:
            settings += ["--ssl=on", f"--ssl_ca_file={files.ca}"]
            settings += [f"--ssl_cert_file={files.certificate}", f"--ssl_key_file={files.key}"]
        return [_installed("postgres"), "-D", "data", "-h", HOST, "-p", self.port, *settings]

    def options(self):
        return {"user": UNPRIVILEGED, "group": UNPRIVILEGED, "extra_groups": []} if ROOT else {}

    def ready(self):
        with contextlib.suppress(psycopg.OperationalError):
            return self._maintenance.query("select true")
        return False

    def close(self):
        self._end(signal.SIGQUIT)  # at once, but giving back its shared memory
        super().close()

    @contextlib.contextmanager
    def database(self):
        self.start()
        database = Database(self, f"d{uuid.uuid4().hex[:12]}")
        self._maintenance.query(f"create database {database.name}")
        yield database
        if self.child is not None:
            self._maintenance.query(f"drop database {database.name} with (force)")


class Database:
    """An empty database that no other test sees."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = self.address()

    def address(self, *, password=PASSWORD, port=None):
        return f"postgresql://{USER}:{password}@{HOST}:{port or self.server.port}/{self.name}"

    def run(self, name, *arguments):
        """Run one of PostgreSQL's client programs on this database."""
        subprocess.run([_installed(name), f"--dbname={self.url}", *arguments], check=True)

    def query(self, statement, parameters=None):
        """Run one statement on a new connection, and return its rows."""
        with psycopg.connect(self.url, host=str(self.server.home), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []
