"""What a waiting command asks before it gives a pump work."""

from pump.service.control import CommandContext, command


@command
async def pump_id(context: CommandContext) -> str:
    """Text that no other pump gives: empty unless this one has started its flows and is not stopping."""
    runtime = context.runtime
    return repr(runtime.monitor.process.started_at) if runtime and runtime.is_up else ""
