"""Four adapters for pump, each in one file, that keep files and messages in SQLite databases."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from pump.extension import Endpoint, LocalPath, Remote, UnavailableError

FILES = "CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, mtime REAL, data BLOB);"


class DatabaseRemote(Remote):
    """A [[remote]] that says which database a URL's host stands for."""

    database: LocalPath | None = None


def database_of(url: Endpoint, remote: DatabaseRemote) -> Path:
    if remote.database is None:
        raise UnavailableError(f"no [[remote]] gives a database for {url.server}")
    return remote.database


async def query(database: Path, schema: str, sql: str, *parameters: object) -> list[Any]:
    """Run one statement in a thread, so that the event loop never waits for the disk."""

    def run() -> list[Any]:
        with contextlib.closing(sqlite3.connect(database)) as connection, connection:
            return connection.executescript(schema).execute(sql, parameters).fetchall()

    try:
        return await asyncio.to_thread(run)
    except sqlite3.OperationalError as error:
        raise UnavailableError(f"{database}: {error}") from None
