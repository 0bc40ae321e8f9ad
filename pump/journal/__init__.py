"""The store of unfinished items, versions, sets, jobs and history.

Reading it needs none of the settings' models, which take longer to import than all of `pump status`.
"""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pump.background import Thread, at_most, running
from pump.errors import missing_extra
from pump.events import Events
from pump.journal import migrations
from pump.journal.database import Connection, Database, Engine
from pump.journal.engines.sqlite import SQLite, require_version
from pump.journal.items.admin import ItemAdmin
from pump.journal.kv import KeyValueStore
from pump.journal.leases import RELEASE_TIMEOUT, Lease
from pump.journal.state_lock import lock_state

if TYPE_CHECKING:
    from pump.config.flow import Flow
    from pump.config.settings import Settings
    from pump.journal.items.store import ItemStore

__all__ = ["Journal", "open_journal", "open_local_journal", "require_engine"]

C = TypeVar("C", bound=Connection)


class Journal:
    """An open journal."""

    def __init__(self, database: Database, identity: str, *, shared: bool, lease: Lease | None) -> None:
        self.database = database
        self.id = identity
        self.shared = shared  # whether other pumps may be using it too
        self.admin = ItemAdmin(database)
        self._lease = lease

    def items(self, flow: Flow) -> ItemStore:
        from pump.journal.items.store import ItemStore

        self.database.exempt(flow.name, frees_space=flow.discard)
        return ItemStore(self.database, flow, paced=self.shared)

    def store(self, namespace: str) -> KeyValueStore:
        return KeyValueStore(self.database, namespace)

    def leader_lock(self, lock_name: str) -> AbstractAsyncContextManager[None]:
        """Wait to be the only pump of this journal that has a duty, such as a poll."""
        return self._lease.leader_lock(lock_name) if self._lease else nullcontext()


def require_engine(settings: Settings) -> None:
    """Raise an error unless the library that the journal needs is there."""
    if settings.journal is None:
        require_version()
    elif find_spec("psycopg") is None:
        raise missing_extra("postgres", "a PostgreSQL journal")


def open_journal(
    settings: Settings, events: Events | None = None, instance: int = 0
) -> AbstractAsyncContextManager[Journal]:
    """Open the journal, or create it. One that will claim work gives `events`, and waits out outages."""
    require_engine(settings)
    shared = settings.journal is not None
    return _open(partial(_engine, settings), settings.state_of(instance), events, shared=shared)


def open_local_journal(state: Path) -> AbstractAsyncContextManager[Journal]:
    """Open the SQLite journal of a state directory, for a command."""
    return _open(lambda _place: SQLite(state, verify=False), state, None, shared=False)


@asynccontextmanager
async def _open(
    open_engine: Callable[[str], Engine], state: Path, events: Events | None, *, shared: bool
) -> AsyncIterator[Journal]:
    async with AsyncExitStack() as stack:
        place = f"{socket.gethostname()} {state}" if events else ""
        if events or not shared:
            stack.enter_context(lock_state(state))
        engine, thread = await _connect(partial(open_engine, place), stack, shared=shared)
        database = Database(engine, thread, events)
        await stack.enter_async_context(running(database.serve(), "pump journal"))
        header = await database.run(
            lambda transaction: migrations.prepare(engine, transaction), lock="schema"
        )
        database.expect(header)
        if events:
            database.read_with(*await _connect(engine.open_reader, stack, shared=shared))
        lease = Lease(database, place) if shared and events else None
        if lease:
            await stack.enter_async_context(lease.held())
        yield Journal(database, header.id, shared=shared, lease=lease)


def _engine(settings: Settings, place: str) -> Engine:
    """`place` is the host and state directory of a pump that will claim work, and empty for a command."""
    if settings.journal is None:
        return SQLite(settings.state, verify=bool(place))
    from pump.config.remote import Remotes
    from pump.journal.engines.postgres import Postgres

    return Postgres(settings.journal, Remotes(settings.remote).find(settings.journal), place)


async def _connect(open_one: Callable[[], C], stack: AsyncExitStack, *, shared: bool) -> tuple[C, Thread]:
    """Open a connection on a thread of its own, until the stack is closed."""

    async def close() -> None:
        async with at_most(
            RELEASE_TIMEOUT if shared else None
        ):  # it may be waiting for a server that is silent
            await thread.call(connection.close)

    thread = stack.enter_context(closing(Thread("pump journal")))
    connection = await thread.call(open_one)
    stack.push_async_callback(close)
    return connection, thread
