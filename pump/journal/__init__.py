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
from pump.journal.sqlite import SQLite, require_version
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
        self.database.exempt(flow.name, frees_space=flow.discard)
        return Items(self.database, flow, paced=self.shared)

    def notes(self, book: str) -> Notes:
        return Notes(self.database, book)

    def lead(self, duty: str) -> AbstractAsyncContextManager[None]:
        """Wait to be the only pump of this journal that has a duty, such as a poll."""
        return self._lease.lead(duty) if self._lease else nullcontext()


def require_engine(settings: Settings) -> None:
    """Raise an error unless the library that the journal needs is there."""
    if settings.journal is None:
        require_version()
    elif find_spec("psycopg") is None:
        raise missing_extra("postgres", "a PostgreSQL journal")


@asynccontextmanager
async def open_journal(
    settings: Settings, events: Events | None = None, instance: int = 0
) -> AsyncIterator[Journal]:
    """Open the journal, or create it. One that will claim work gives `events`, and waits out trouble."""
    require_engine(settings)
    shared, state = settings.journal is not None, settings.state_of(instance)
    async with AsyncExitStack() as stack:
        place = f"{socket.gethostname()} {state}" if events else ""
        if events or not shared:
            stack.enter_context(own(state))
        thread = Thread("pump journal")
        stack.callback(thread.close)
        engine = await thread.call(_engine, settings, place)
        stack.push_async_callback(_close, engine, thread, FAREWELL if shared else None)
        database = Database(engine, thread, events)
        await stack.enter_async_context(running(database.serve(), "pump journal"))
        header = await database.run(lambda transaction: schema.prepare(engine, transaction), lock="schema")
        database.expect(header)
        lease = Lease(database, place) if shared and events else None
        if lease:
            await stack.enter_async_context(lease.held())
        yield Journal(database, header.id, shared=shared, lease=lease)


def _engine(settings: Settings, place: str) -> Engine:
    """`place` is the host and state directory of a pump that will claim work, and empty for a command."""
    if settings.journal is None:
        return SQLite(settings.state, verify=bool(place))
    from pump.journal.postgres import Postgres

    return Postgres(settings.journal, Remotes(settings.remote).find(settings.journal), place)


async def _close(engine: Engine, thread: Thread, patience: float | None) -> None:
    async with at_most(patience):  # its thread may be waiting for a server that is silent
        await thread.call(engine.close)
