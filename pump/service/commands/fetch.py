"""The steps of `pump fetch`: giving a flow some URLs, and asking how far their items have come."""

import msgspec

from pump.announcement import Announcement
from pump.events import Kind
from pump.flow.snapshot import TransferSnapshot
from pump.journal.items.admin import Selection
from pump.routing.origins import Trust
from pump.service.control import CommandContext, action, command

SOURCE = "pump fetch"


class Admission(msgspec.Struct, frozen=True):
    """What a flow has made of one URL."""

    kind: Kind
    item: int  # the one that brings its file, or 0
    detail: str


class Unfinished(msgspec.Struct, frozen=True):
    """An item that is not done."""

    item: int
    error: str
    is_dead: bool
    is_active: bool


class FlowProgress(msgspec.Struct, frozen=True):
    """How far some of a flow's items have come, and what holds them up."""

    unfinished: list[Unfinished]
    transfers: list[TransferSnapshot]
    troubles: dict[str, str]  # by origin, or under "" for the whole flow: why nothing comes


async def admit(
    context: CommandContext, flow: str, files: list[Announcement], trust: Trust
) -> list[Admission]:
    pipeline = context.running.pipelines[context.settings.find_flow(flow).name]
    return [
        Admission(each.kind, each.item, each.detail) for each in await pipeline.admit(files, trust, SOURCE)
    ]


@action
async def fetch_urls(context: CommandContext, *, flow: str, urls: list[str]) -> list[Admission]:
    """Announce URLs to a flow as an application would, so that its `origins` hold."""
    return await admit(context, flow, [Announcement.from_url(url) for url in urls], Trust.PRIVATE)


@command
async def fetch_progress(context: CommandContext, *, flow: str, items: list[int]) -> FlowProgress:
    listed = await context.journal.admin.find(Selection(ids=tuple(items)), len(items)) if items else []
    unfinished = [
        Unfinished(item.id, item.error, item.state == "dead", item.state != "dead" and item.next_try is None)
        for item in listed
    ]
    snapshot = context.running.pipelines[context.settings.find_flow(flow).name].snapshot()
    troubles = {
        origin.name: "it is paused" if origin.paused else origin.error or "it sends nothing"
        for origin in snapshot.origins
        if origin.name and (origin.paused or origin.error or (origin.transfers and not origin.receiving))
    }
    if snapshot.paused or snapshot.blocked:
        troubles[""] = snapshot.blocked or "the flow is paused"
    return FlowProgress(unfinished, list(snapshot.transfers), troubles)
