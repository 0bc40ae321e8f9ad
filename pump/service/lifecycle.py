"""What is opened around a runtime, in order."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pump.background import running
from pump.config.settings import Settings
from pump.events import Events
from pump.flow.steps.file_iterator import FileIterator
from pump.journal import open_journal
from pump.journal.clock import Clock
from pump.monitor.log import log
from pump.periodic import Periodic
from pump.plugins import importable
from pump.service import commands, control
from pump.service.instances import LocalPump
from pump.service.runtime import Runtime
from pump.service.stand_in import handover

PRUNE_INTERVAL = 600.0

logger = logging.getLogger("pump")


@asynccontextmanager
async def opened(
    settings: Settings, events: Events, *, file_iterator: FileIterator | None, instance: int, service: bool
) -> AsyncIterator[Runtime]:
    """A runtime that answers commands, and is ready to run."""
    async with AsyncExitStack() as stack:
        stack.enter_context(events.listening(log))
        stack.enter_context(importable(settings.plugins))
        journal = await handover.take(
            settings.state_of(instance),
            lambda: stack.enter_async_context(open_journal(settings, events, instance)),
            service=service,
        )
        clock = Clock(journal.database)
        if await clock.begin():
            logger.info("starting afresh, with a new journal in %s", settings.journal or settings.state)
        await stack.enter_async_context(running(clock.follow(), "clock"))
        await stack.enter_async_context(running(journal.database.fail_when_unusable(), "journal guard"))
        runtime = Runtime(settings, journal, events, file_iterator=file_iterator, instance=instance)
        await stack.enter_async_context(runtime.monitor.watching())
        pruning = Periodic(runtime.prune, lambda: PRUNE_INTERVAL)
        pruning.soon()
        await stack.enter_async_context(running(pruning.run(), "pruning"))

        def context() -> control.CommandContext:
            return control.CommandContext(runtime.context.settings, journal, runtime)

        commands.offer_all()
        await stack.enter_async_context(
            control.serving(settings.state_of(instance), control.local_handler(context))
        )
        if settings.monitor and not instance:
            from pump.service.console import server  # aiohttp and Prometheus's client cost time and memory

            runtime.monitor_url = await stack.enter_async_context(
                server.serving(settings.monitor, LocalPump(context))
            )
        yield runtime
