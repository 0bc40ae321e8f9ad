"""The store of unfinished items, versions, sets, jobs and history."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pump.background import Thread, running
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.events import Events
from pump.journal import schema
from pump.journal.database import Database, Engine
from pump.journal.items import Items
from pump.journal.notes import Notes
from pump.journal.retries import Retries
from pump.journal.sqlite import SQLite

__all__ = ["Journal", "open_journal"]


class Journal:
    """An open journal."""

    def __init__(self, database: Database, identity: str) -> None:
        self.database = database
        self.id = identity
        self.shared = False  # whether other pumps may be using it too
        self.retries = Retries(database)

    def items(self, flow: Flow) -> Items:
        return Items(self.database, flow.name, flow.remember)

    def notes(self, book: str) -> Notes:
        return Notes(self.database, book)

    @asynccontextmanager
    async def lead(self, duty: str) -> AsyncIterator[None]:
        """Wait to be the only pump of this journal that has a duty, such as a poll or a schedule."""
        yield


@asynccontextmanager
async def open_journal(settings: Settings, events: Events | None = None) -> AsyncIterator[Journal]:
    """Open the journal, or create it. Only a running pump gives `events`: it then waits out trouble."""
    async with AsyncExitStack() as stack:
        thread = Thread("pump journal")
        stack.callback(thread.close)
        engine: Engine = await thread.call(SQLite, settings.state)
        stack.push_async_callback(thread.call, engine.close)
        identity = await thread.call(schema.prepare, engine)
        database = Database(engine, thread, events)
        await stack.enter_async_context(running(database.serve(), "pump journal"))
        yield Journal(database, identity)
