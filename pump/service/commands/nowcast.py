"""Starting a worker of a NEMO_Nowcast system."""

from pump.errors import PumpError
from pump.service.commands.workflow import wake
from pump.service.control import CommandContext, command
from pump.workflow import nowcast
from pump.workflow.graph import TaskGraph


@command
async def launch_worker(context: CommandContext, *, launch: nowcast.Launch) -> int:
    """Return the root of the new chain."""
    if cause := nowcast.refusal(context.settings, launch):
        raise PumpError(cause)
    chain = TaskGraph(context.settings, context.journal.database)
    root = await chain.commit(lambda transaction: nowcast.start(transaction, chain, launch, None))
    if not root:
        raise PumpError(f"the task of {launch.module} has active = false")
    wake(context)
    return root
