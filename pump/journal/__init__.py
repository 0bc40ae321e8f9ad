"""The store of unfinished items, versions, sets, jobs and history."""

import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from importlib.util import find_spec

from pump.background import Thread, at_most, running
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import missing_extra
from pump.events import Events
from pump.journal import schema
from pump.journal.database import Database, Engine
from pump.journal.items import Items
from pump.journal.leases import FAREWELL, Lease
from pump.journal.notes import Notes
from pump.journal.retries import Retries
from pump.journal.sqlite import SQLite
from pump.journal.state import own

__all__ = ["Journal", "open_journal", "require_engine"]


class Journal:
    """An open journal."""

    def __init__(self, database: Database, identity: str, *, shared: bool, lease: Lease | None) -> None:
        self.database = database
        self.id = identity
        self.shared = shared  # whether other pumps may be using it too
        self.retries = Retries(database)
        self._lease = lease

    def items(self, flow: Flow) -> Items:
        return Items(self.database, flow, paced=self.shared)

    def notes(self, book: str) -> Notes:
        return Notes(self.database, book)

    def lead(self, duty: str) -> AbstractAsyncContextManager[None]:
        """Wait to be the only pump of this journal that has a duty, such as a poll."""
        return self._lease.lead(duty) if self._lease else nullcontext()


def require_engine(settings: Settings) -> None:
    if settings.journal and find_spec("psycopg") is None:
        raise missing_extra("postgres", "a PostgreSQL journal")


@asynccontextmanager
async def open_journal(
    settings: Settings, events: Events | None = None, instance: int = 0
) -> AsyncIterator[Journal]:
    """Open the journal, or create it. One that will claim work gives `events`, and waits out trouble."""
    require_engine(settings)
    shared, state = settings.journal is not None, settings.state_of(instance)
    async with AsyncExitStack() as stack:
        if events or not shared:
            stack.enter_context(own(state))
        thread = Thread("pump journal")
        stack.callback(thread.close)
        engine = await thread.call(_engine, settings)
        stack.push_async_callback(_close, engine, thread, FAREWELL if shared else None)
        database = Database(engine, thread, events)
        await stack.enter_async_context(running(database.serve(), "pump journal"))
        identity = await database.run(lambda transaction: schema.prepare(engine, transaction), lock="schema")
        lease = Lease(database, f"{socket.gethostname()} {state}") if shared and events else None
        if lease:
            await stack.enter_async_context(lease.held())
        yield Journal(database, identity, shared=shared, lease=lease)


def _engine(settings: Settings) -> Engine:
    if settings.journal is None:
        return SQLite(settings.state)
    from pump.journal.postgres import Postgres

    return Postgres(settings.journal, Remotes(settings.remote).find(settings.journal))


async def _close(engine: Engine, thread: Thread, patience: float | None) -> None:
    async with at_most(patience):  # its thread may be waiting for a server that is silent
        await thread.call(engine.close)
