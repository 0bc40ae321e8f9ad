"""Pausing, resuming and draining a running pump."""

import asyncio
import time

from pump.config.endpoint import Endpoint
from pump.errors import PumpError, SettingsError
from pump.flow.disk import mount_notes
from pump.monitor.status import saved_snapshots
from pump.mounts import accept_changes
from pump.service.control import Desk, command
from pump.service.steering import FOLLOW_INTERVAL, Pause, in_words, read_pauses, write_pauses


@command
async def set_paused(desk: Desk, *, flow: str | None, origin: str | None, paused: bool) -> list[str]:
    """Return what has changed, in words. With no flow, all are meant."""
    held, flows = await _held(desk), _flows(desk, flow)
    if paused and desk.runtime and desk.runtime.watch.process.draining:
        raise PumpError("pump is draining, and a pause would keep it from ending")
    if origin:
        meant = {(name, server) for name in flows for server in await _servers(desk, name, origin, held)}
    else:
        meant = {(name, None) for name in flows} | {pause for pause in held if not (paused or flow)}
    changed = meant - held if paused else meant & held
    if desk.journal.shared:
        await write_pauses(desk.journal, changed, paused=paused)
        await asyncio.sleep(2 * FOLLOW_INTERVAL)  # by then each pump has read it
    else:
        desk.running.pauses.change(held ^ changed, desk.running.pipelines.values())
    return in_words(changed)


@command
async def accept_mounts(desk: Desk, *, flow: str | None) -> list[str]:
    """Let flows write where a mount has gone, and return those mount points."""
    gone = [await accept_changes(mount_notes(desk.journal, name)) for name in _flows(desk, flow)]
    return sorted({point for points in gone for point in points})


def _flows(desk: Desk, flow: str | None) -> list[str]:
    return [desk.settings.find_flow(flow).name] if flow else [each.name for each in desk.settings.flow]


async def _held(desk: Desk) -> set[Pause]:
    if not desk.journal.shared:
        return desk.running.pauses.held
    if trouble := desk.journal.database.trouble:
        raise PumpError(trouble)
    return await read_pauses(desk.journal, [flow.name for flow in desk.settings.flow])


async def _servers(desk: Desk, flow: str, url: str, held: set[Pause]) -> set[str | None]:
    """An origin's name includes the user that the feed gives, which an operator may leave out."""
    try:
        wanted = Endpoint.parse(Endpoint.parse(url).server)
    except ValueError as error:
        raise SettingsError(f"the origin is {error}") from None
    known = {origin for name, origin in held if name == flow}
    if desk.runtime and (pipeline := desk.runtime.pipelines.get(flow)):
        known.update(pipeline.lanes.healths())
    for snapshot in (await saved_snapshots(desk.journal, time.time())).values():
        if snapshot.process and flow in snapshot.flows:
            known.update(peer.name for peer in snapshot.flows[flow].origins)
    return {name for name in known if name and wanted.covers(Endpoint.parse(name))} or {wanted.server}


@command
async def begin_drain(desk: Desk) -> None:
    desk.running.drain()
