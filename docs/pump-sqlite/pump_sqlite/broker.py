"""A broker at `sqlq://NAME`: a log of messages in a database, in which each queue is a position.

A queue gets the messages whose topics start with its own, less the `#`.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from pump import Message
from pump.extension import BrokerSettings, BrokerType, Publish, Queue
from pump_sqlite import DatabaseRemote, database_of, query

SCHEMA = """
CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, exchange TEXT, topic TEXT, headers TEXT, body BLOB);
CREATE TABLE IF NOT EXISTS queues (name TEXT PRIMARY KEY, acked INTEGER);
"""
Query = Callable[..., Awaitable[list[Any]]]


class LogSubscription:
    """Reads the log from a queue's position."""

    found = 0
    clash = None
    public = False

    def __init__(self, run: Query, queue: Queue, position: int, created: bool) -> None:
        self._run, self._queue, self._taken, self.created = run, queue, position, created

    async def take(self, limit: int) -> list[Message]:
        prefixes = tuple(topic.rstrip("#.") for topic in self._queue.topics)
        sql = "SELECT id, topic, headers, body FROM log WHERE id > ? AND exchange IS ? ORDER BY id LIMIT ?"
        while True:
            if rows := await self._run(sql, self._taken, self._queue.exchange, limit):
                self._taken = rows[-1][0]
            else:
                await asyncio.sleep(0.05)
            if wanted := [row for row in rows if row[1].startswith(prefixes)]:
                return [
                    Message(body, tuple(topic.split(".")), json.loads(headers))
                    for _, topic, headers, body in wanted
                ]

    take_overdue = take

    async def keep_alive(self) -> bool:
        return False

    async def ack(self) -> None:
        await self._run("UPDATE queues SET acked = ? WHERE name = ?", self._taken, self._queue.name)

    async def backlog(self) -> None:
        return None


class LogPublisher:
    """Appends to the log, in the order of the calls."""

    def __init__(self, run: Query, exchange: str | None) -> None:
        self._run, self._exchange, self._lock = run, exchange, asyncio.Lock()

    async def connect(self) -> None:
        await self._run("SELECT 1")

    async def publish(self, message: Message) -> None:
        row = self._exchange, ".".join(message.topic), json.dumps(message.headers), message.body
        async with self._lock:
            await self._run("INSERT INTO log VALUES (NULL, ?, ?, ?, ?)", *row)

    async def close(self) -> None:
        """Nothing stays open between calls."""


class LogBroker:
    """One database."""

    def __init__(self, settings: BrokerSettings | Publish, remote: DatabaseRemote) -> None:
        self._url, self._remote = settings.url, remote

    async def _run(self, sql: str, *parameters: object) -> list[Any]:
        return await query(database_of(self._url, self._remote), SCHEMA, sql, *parameters)

    @contextlib.asynccontextmanager
    async def subscribe(self, queue: Queue) -> AsyncIterator[LogSubscription]:
        known = await self._run("SELECT acked FROM queues WHERE name = ?", queue.name)
        [(position,)] = known or await self._run("SELECT coalesce(max(id), 0) FROM log")
        if not known and not queue.temporary:
            await self._run("INSERT INTO queues VALUES (?, ?)", queue.name, position)
        yield LogSubscription(self._run, queue, position, created=not known)

    def publisher(self, exchange: str | None) -> LogPublisher:
        return LogPublisher(self._run, exchange)


SQLQ = BrokerType(open=LogBroker, remote=DatabaseRemote)
