"""Pausing, resuming and draining a running pump."""

import logging

from pump.config.endpoint import Endpoint
from pump.errors import PumpError, SettingsError
from pump.service.control import Desk, command

logger = logging.getLogger("pump")


@command
async def set_paused(desk: Desk, *, flow: str | None, origin: str | None, paused: bool) -> list[str]:
    """Return what has changed, in words. With no flow, all are meant."""
    runtime = desk.running
    flows = [desk.settings.find_flow(flow).name] if flow else [each.name for each in desk.settings.flow]
    if paused and runtime.watch.process.draining:
        raise PumpError("pump is draining, and a pause would keep it from ending")
    held = runtime.pauses.held
    if origin:
        meant = {(name, server) for name in flows for server in _servers(desk, name, origin)}
    else:
        meant = {(name, None) for name in flows} | {pause for pause in held if not (paused or flow)}
    changed = meant - held if paused else meant & held
    held ^= changed
    for pipeline in runtime.pipelines.values():
        runtime.pauses.apply(pipeline)
    words = sorted(f"{server} in flow {name}" if server else f"flow {name}" for name, server in changed)
    for each in words:
        logger.info("an operator has %s %s", "paused" if paused else "resumed", each)
    return words


def _servers(desk: Desk, flow: str, url: str) -> set[str | None]:
    """An origin's name includes the user that the feed gives, which an operator may leave out."""
    try:
        wanted = Endpoint.parse(Endpoint.parse(url).server)
    except ValueError as error:
        raise SettingsError(f"the origin is {error}") from None
    pipeline = desk.running.pipelines.get(flow)
    known = {*pipeline.lanes.by_origin, *pipeline.lanes.road.suspended} if pipeline else set()
    return {name for name in known if name and wanted.covers(Endpoint.parse(name))} or {wanted.server}


@command
async def begin_drain(desk: Desk) -> None:
    desk.running.drain()
