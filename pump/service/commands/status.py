"""The status, from the running pump or from what it has left in the journal."""

from pump.config.outline import Outline
from pump.monitor.monitor import if_answered
from pump.monitor.saved_status import add_workflow, saved_flows
from pump.monitor.status import Status
from pump.service.control import CommandContext, command


@command
async def read_status(context: CommandContext, *, fresh: bool = True) -> Status:
    """Unless it is to be `fresh`, no source is asked for its backlog, and a long queue is not counted."""
    monitor = context.runtime.monitor if context.runtime else None
    status = await (monitor.status() if monitor and fresh else flow_status(context))
    async with if_answered():
        if monitor and not fresh:
            await monitor.count_if_cheap()
            status = monitor.latest_status()
        await add_workflow(context.journal, Outline.of(context.settings), status)
    return status


async def flow_status(context: CommandContext) -> Status:
    """The status without jobs and sets. A running pump gives it at once."""
    if context.runtime:
        return context.runtime.monitor.latest_status()
    return await saved_flows(context.journal, [flow.name for flow in context.settings.flow])
