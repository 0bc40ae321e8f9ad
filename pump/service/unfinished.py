"""What a drain has left for a retry."""

from pump.config.settings import Settings
from pump.service.commands.status import read_status
from pump.service.commands.workflow import list_jobs
from pump.service.control import run_command


async def unfinished(settings: Settings) -> int:
    """Count the waiting items, and the jobs that no item stands for."""
    flows, jobs = (
        (await run_command(settings, read_status)).flows,
        await run_command(settings, list_jobs, limit=100_000),
    )
    return sum(flow.waiting for flow in flows.values()) + sum(
        j.state == "waiting" and not j.item for j in jobs
    )
