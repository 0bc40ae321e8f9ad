"""Pausing, resuming and draining a running pump."""

import asyncio
import time

from pump.config.endpoint import Endpoint
from pump.errors import PumpError, SettingsError
from pump.flow.download.disk import mount_store
from pump.fs.mounts import accept_changes
from pump.monitor.status import saved_snapshots
from pump.service.control import CommandContext, action
from pump.service.pauses import FOLLOW_INTERVAL, Pause, in_words, read_pauses, write_pauses


@action
async def set_paused(
    context: CommandContext, *, flow: str | None, origin: str | None, paused: bool
) -> list[str]:
    """Return what has changed, in words. With no flow, all are meant."""
    held, flows = await _held(context), _flows(context, flow)
    if paused and context.runtime and context.runtime.monitor.process.draining:
        raise PumpError("pump is draining, and a pause would keep it from ending")
    if not flows:
        raise PumpError("the settings have no flow: for tasks, use `pump task pause` or `pump task resume`")
    if origin:
        meant = {(name, server) for name in flows for server in await _servers(context, name, origin, held)}
    else:
        meant = {(name, None) for name in flows} | {pause for pause in held if not (paused or flow)}
    changed = meant - held if paused else meant & held
    if context.journal.shared:
        await write_pauses(context.journal, changed, paused=paused)
        await asyncio.sleep(2 * FOLLOW_INTERVAL)  # by then each pump has read it
    else:
        context.running.pauses.change(held ^ changed, context.running.pipelines.values())
    return in_words(changed)


@action
async def accept_mounts(context: CommandContext, *, flow: str | None) -> list[str]:
    """Let flows write where a mount has gone, and return those mount points."""
    gone = [await accept_changes(mount_store(context.journal, name)) for name in _flows(context, flow)]
    return sorted({point for points in gone for point in points})


def _flows(context: CommandContext, flow: str | None) -> list[str]:
    return [context.settings.find_flow(flow).name] if flow else [each.name for each in context.settings.flow]


async def _held(context: CommandContext) -> set[Pause]:
    if not context.journal.shared:
        return context.running.pauses.held
    if error := context.journal.database.error:
        raise PumpError(error)
    return await read_pauses(context.journal, [flow.name for flow in context.settings.flow])


async def _servers(context: CommandContext, flow: str, url: str, held: set[Pause]) -> set[str | None]:
    """An origin's name includes the user that the feed gives, which an operator may leave out."""
    try:
        wanted = Endpoint.parse(Endpoint.parse(url).server)
    except ValueError as error:
        raise SettingsError(f"the origin is {error}") from None
    known = {origin for name, origin in held if name == flow}
    if context.runtime and (pipeline := context.runtime.pipelines.get(flow)):
        known.update(origin.name for origin in pipeline.snapshot().origins)
    for snapshot in (await saved_snapshots(context.journal, time.time())).values():
        if snapshot.process and flow in snapshot.flows:
            known.update(peer.name for peer in snapshot.flows[flow].origins)
    return {name for name in known if name and wanted.covers(Endpoint.parse(name))} or {wanted.server}


@action
async def begin_drain(context: CommandContext) -> None:
    context.running.drain()
