"""Transactions, committed in groups on a thread of their own, whatever the engine."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from pump.background import Batcher, Thread
from pump.errors import UnavailableError
from pump.events import Event, Events, Kind
from pump.retry import backoff

T = TypeVar("T")
Row = tuple[Any, ...]

ROWS_PER_STATEMENT = 500


class Transaction(Protocol):
    """Takes SQL that SQLite and PostgreSQL both understand, with `?` for parameters."""

    @property
    def skip_locked(self) -> str:
        """The end of a SELECT that picks rows for one pump alone. `{}` stands for the table."""

    @property
    def for_update(self) -> str:
        """The end of a SELECT whose rows nobody else may change before the commit."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...


class Engine(Protocol):
    """One connection, used from one thread. Trouble that may pass is an UnavailableError."""

    @property
    def owner(self) -> str:
        """The name under which this process claims things."""

    def transaction(self, locks: Sequence[str]) -> AbstractContextManager[Transaction]:
        """Take the locks in this order. The transaction is on disk when the block ends."""

    def has_tables(self) -> bool:
        """Within a transaction: whether there is a journal here."""

    def create(self, script: str) -> None:
        """Within a transaction: run a file of the schema."""

    def close(self) -> None: ...


Work = Callable[[Transaction], T]


class Database:
    """Runs each piece of work as one transaction. Those that wait together share one commit."""

    def __init__(self, engine: Engine, thread: Thread, events: Events | None) -> None:
        self._engine = engine
        self._events = events
        self._batcher: Batcher[tuple[Work[Any], str], Any] = Batcher(
            lambda group: thread.call(self._commit, group), limit=1000
        )
        self._stalled = 0
        self.serve = self._batcher.serve
        self.trouble = ""  # why the journal cannot be written, while that lasts

    @property
    def owner(self) -> str:
        return self._engine.owner

    async def run(self, work: Work[T], *, lock: str = "") -> T:
        """Return what `work` returns, once it is committed. No two with the same `lock` overlap.

        `work` runs on another thread, perhaps more than once: it must change nothing but the database.
        A running pump waits out a full disk or an absent server; a command gets an UnavailableError.
        """
        try:
            return await self._submit(work, lock)
        except UnavailableError as error:
            if self._events is None:
                raise
            return await self._persist(work, lock, self._events, str(error))

    async def read(self, work: Work[T]) -> T:
        """The same for someone who would rather hear of trouble than wait."""
        return await self._submit(work, "")

    def _submit(self, work: Work[T], lock: str) -> asyncio.Future[T]:
        return self._batcher.submit((work, lock))

    async def _persist(self, work: Work[T], lock: str, events: Events, trouble: str) -> T:
        if not self.trouble:
            events.emit(Event(Kind.JOURNAL_FAILED, detail=trouble))
        self.trouble = trouble
        self._stalled += 1
        try:
            for failures in itertools.count(1):
                await asyncio.sleep(backoff(failures, longest=2))
                try:
                    result = await self._submit(work, lock)
                    break
                except UnavailableError as error:
                    self.trouble = str(error)
        finally:
            self._stalled -= 1
            if not self._stalled:
                self.trouble = ""
        if not self._stalled:
            events.emit(Event(Kind.JOURNAL_RECOVERED))
        return result

    def _commit(self, group: list[tuple[Work[Any], str]]) -> list[Any]:
        try:
            with self._engine.transaction(sorted({lock for _, lock in group if lock})) as transaction:
                return [work(transaction) for work, _ in group]
        except Exception as error:
            if len(group) == 1:
                return [error]
        return [self._commit([member])[0] for member in group]  # so that one failure is not everyone's


# A statement for each row would cost a round trip, or with SQLite a wait for the interpreter's lock.


def for_all(transaction: Transaction, sql: str, keys: Sequence[object], *before: object) -> list[Row]:
    """Run a statement that has `IN ({})` after its other parameters."""
    return [
        row
        for some in _chunks(keys)
        for row in transaction.execute(sql.format(",".join("?" * len(some))), (*before, *some))
    ]


def insert_all(transaction: Transaction, sql: str, rows: Sequence[Row]) -> None:
    """Run a statement that has `VALUES {}`."""
    for some in _chunks(rows):
        values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        transaction.execute(sql.format(values), [value for row in some for value in row])


def _chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + ROWS_PER_STATEMENT] for start in range(0, len(values), ROWS_PER_STATEMENT))
