"""Transactions, committed in groups on a thread of their own, whatever the engine."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeVar

from pump.background import Batcher, Thread
from pump.errors import PumpError, UnavailableError
from pump.events import Event, Events, Kind
from pump.journal.errors import DisconnectedError, DiskFullError, UnusableJournalError
from pump.journal.guard import Header, require_same
from pump.retry import backoff, keep_trying

T = TypeVar("T")
Row = tuple[Any, ...]

ROWS_PER_STATEMENT = 500

_EVERYONES = (DisconnectedError, UnusableJournalError)  # no member of a group would fare better alone


class Transaction(Protocol):
    """Takes SQL that SQLite and PostgreSQL both understand, with `?` for parameters."""

    last_id: int  # the highest id that this transaction has taken, or 0

    @property
    def skip_locked(self) -> str:
        """The end of a SELECT that picks rows for one pump alone. `{}` stands for the table."""

    @property
    def for_update(self) -> str:
        """The end of a SELECT whose rows nobody else may change before the commit."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...


class Connection(Protocol):
    """One connection to the journal, used from one thread. An error that may pass is an UnavailableError."""

    def transaction(self, locks: Sequence[str]) -> AbstractContextManager[Transaction]:
        """Take the locks in this order. The transaction is on disk when the block ends."""

    def close(self) -> None: ...


class Engine(Connection, Protocol):
    """The connection that writes, with all that differs between SQLite and PostgreSQL."""

    name: str  # for messages
    dialect: str  # the suffix of the migration files that are for this engine alone
    freeing_flows: set[str]  # those that may take new items while the disk is full, since they delete files

    @property
    def owner(self) -> str:
        """The name under which this process claims things."""

    def open_reader(self) -> Connection:
        """Open a second connection, for reads alone."""

    def has_tables(self) -> bool:
        """Within a transaction: whether there is a journal here."""

    def header(self) -> Header | None:
        """Within a transaction: the journal's own row. If it is None, the transaction cannot go on."""

    def damaged(self, cause: str) -> UnusableJournalError:
        """The error for a journal that cannot be used, with the next step."""

    def begin_upgrade(self, found: int) -> None:
        """Within a transaction: keep other pumps out until the commit. `found` is the present format."""

    def make_room(self, attempt: int) -> bool:
        """After a DiskFullError: free some space, and return whether it is worth trying again."""

    def create(self, script: str) -> None:
        """Within a transaction: run a file of the schema."""


Work = Callable[[Transaction], T]


class Database:
    """Runs each piece of work as one transaction. Those that wait together share one commit."""

    def __init__(self, engine: Engine, thread: Thread, events: Events | None) -> None:
        self._engine = engine
        self._events = events
        self._thread = thread
        self._batcher: Batcher[tuple[Work[Any], str], Any] = Batcher(self._handle, limit=1000)
        self._reader: tuple[Connection, Thread] | None = None
        self._stalled = 0
        self._header: Header | None = None  # as this process last committed it
        self._unusable = ""  # why, once that is so
        self._became_unusable = asyncio.Event()
        self.serve = self._batcher.serve
        self.error = ""  # why the journal cannot be written, while that lasts

    @property
    def owner(self) -> str:
        return self._engine.owner

    def expect(self, header: Header) -> None:
        """From now on, let each transaction check that this is still the journal."""
        self._header = header

    def exempt(self, flow: str, *, frees_space: bool) -> None:
        """Say whether a flow may take new items while the journal's disk is full."""
        flows = self._engine.freeing_flows
        (flows.add if frees_space else flows.discard)(flow)

    async def fail_when_unusable(self) -> None:
        """Raise UnusableJournalError as soon as any transaction has, whatever its caller made of that."""
        await self._became_unusable.wait()
        raise UnusableJournalError(self._unusable)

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

    async def try_run(self, work: Work[T]) -> T:
        """Like `run`, but raise UnavailableError rather than wait for the journal."""
        return await self._submit(work, "")

    async def read(self, work: Work[T]) -> T:
        """Run work that changes nothing, or raise UnavailableError. No write waits for it."""
        if self._reader is None:  # a command, which has the journal to itself
            return await self.try_run(work)
        connection, thread = self._reader

        def read() -> T:
            with connection.transaction(()) as transaction:
                return work(transaction)

        try:
            return await thread.call(read)
        except DisconnectedError:  # the connection may have been idle since before the server restarted
            return await thread.call(read)

    def read_with(self, connection: Connection, thread: Thread) -> None:
        self._reader = connection, thread

    def _submit(self, work: Work[T], lock: str) -> asyncio.Future[T]:
        return self._batcher.submit((work, lock))

    async def _persist(self, work: Work[T], lock: str, events: Events, cause: str) -> T:
        """Wait out an outage of the journal. Its beginning and end are reported once, for all who wait."""

        def on_failure(error: PumpError, delay: float) -> None:
            self.error = str(error)

        if not self.error:
            events.emit(Event(Kind.JOURNAL_FAILED, detail=cause))
        self.error = cause
        self._stalled += 1
        try:
            await asyncio.sleep(backoff(1))
            attempt = partial(self._submit, work, lock)
            result = await keep_trying(attempt, on=UnavailableError, longest=2, on_failure=on_failure)
        finally:
            self._stalled -= 1
            if not self._stalled:
                self.error = ""
        if not self._stalled:
            events.emit(Event(Kind.JOURNAL_RECOVERED))
        return result

    async def _handle(self, group: list[tuple[Work[Any], str]]) -> list[Any]:
        if self._unusable:
            return [UnusableJournalError(self._unusable) for _ in group]
        results = await self._thread.call(self._commit, group)
        if isinstance(results[-1], UnusableJournalError):
            self._unusable = str(results[-1])
            self._became_unusable.set()
        return results

    def _commit(self, group: list[tuple[Work[Any], str]]) -> list[Any]:
        try:
            return self._transact_with_room(group)
        except Exception as error:
            if len(group) == 1 or isinstance(error, _EVERYONES):
                return [error] * len(group)
        results: list[Any] = []
        for member in group:  # so that one failure is not everyone's
            hopeless = results and isinstance(results[-1], _EVERYONES)
            results += results[-1:] if hopeless else self._commit([member])
        return results

    def _transact_with_room(self, group: list[tuple[Work[Any], str]]) -> list[Any]:
        attempts = itertools.count()
        while True:
            try:
                return self._transact(group)
            except DiskFullError:
                if not self._engine.make_room(next(attempts)):
                    raise

    def _transact(self, group: list[tuple[Work[Any], str]]) -> list[Any]:
        engine, header = self._engine, None
        with engine.transaction(sorted({lock for _, lock in group if lock})) as transaction:
            if self._header:
                require_same(engine.name, self._header, header := engine.header())
            transaction.last_id = 0
            # A claim, which takes no lock, may also lock rows that another pump has just claimed. Work that
            # waits for rows goes before it, or two pumps could each wait for the rows that the other holds.
            order = sorted(range(len(group)), key=lambda n: bool(transaction.skip_locked) and not group[n][1])
            done = {number: group[number][0](transaction) for number in order}
            results = [done[number] for number in range(len(group))]
        if header:
            self._header = header._replace(last_item=max(header.last_item, transaction.last_id))
        return results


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
