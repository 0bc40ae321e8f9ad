"""Telling a file's story, and taking a delivered file through its steps again."""

import time
from contextlib import aclosing
from pathlib import Path

import msgspec

from pump.config.endpoint import hide_secrets
from pump.config.flow import Flow
from pump.errors import PumpError
from pump.events import Kind
from pump.item import LAND, WorkItem
from pump.journal.decoding import Undecodable, decode
from pump.journal.items.admin import Selection
from pump.journal.items.admission import Candidate
from pump.journal.items.survey import TimeLimit
from pump.monitor import file_history
from pump.monitor.file_history import FileHistory, FoundFiles
from pump.monitor.history import TAKEN, History, StoredEvent
from pump.service.commands.status import flow_status
from pump.service.control import CommandContext, action, command

MOST_REPLAYED = 10_000
_AT_ONCE = 500


def _history(context: CommandContext) -> History:
    return context.runtime.monitor.history if context.runtime else History(context.journal, context.settings)


@command
async def search_files(
    context: CommandContext,
    *,
    text: str,
    flow: str | None,
    limit: int,
    offset: int = 0,
    seconds: float | None = None,
) -> FoundFiles:
    wanted, page = Selection(flow=flow, name=hide_secrets(text)), range(offset, offset + limit)
    status = await flow_status(context)
    return await file_history.find(
        _history(context), context.journal, status, wanted, page, TimeLimit(seconds)
    )


@command
async def file_histories(
    context: CommandContext, *, text: str, flow: str | None, limit: int
) -> list[FileHistory]:
    """The stories that a search finds first, oldest first."""
    return in_order((await search_files(context, text=text, flow=flow, limit=limit)).stories)


def in_order(stories: list[FileHistory]) -> list[FileHistory]:
    return sorted(stories, key=lambda story: story.events[-1].time if story.events else 0)


@command
async def item_history(context: CommandContext, *, item: int) -> FileHistory | None:
    found = await file_history.of_ids(_history(context), context.journal, await flow_status(context), [item])
    return found.get(item)


async def _deliveries(
    context: CommandContext, text: str, flow: str | None, item: int
) -> dict[tuple[str, str], StoredEvent]:
    """The latest delivery of each matching file, or that of one item."""
    history = _history(context)
    flows = {each.name for each in context.settings.flow if flow in (None, each.name)}
    latest: dict[tuple[str, str], StoredEvent] = {}
    async with aclosing(history.about(TAKEN, [item]) if item else history.naming(TAKEN, text)) as events:
        async for event in events:
            if event.kind is Kind.DELIVERED and event.flow in flows:
                latest.setdefault((event.flow, event.path or event.subject), event)
            if len(latest) > MOST_REPLAYED:
                raise PumpError(f"over {MOST_REPLAYED:,} delivered files match, and none was replayed")
    if not latest:
        raise PumpError(f'the history has no delivered file that matches "{item or text}"')
    return latest


@command
async def count_replays(context: CommandContext, *, text: str, flow: str | None, item: int = 0) -> int:
    return len(await _deliveries(context, text, flow, item))


@action
async def replay_files(
    context: CommandContext, *, text: str, flow: str | None, several: bool, item: int = 0
) -> list[str]:
    """Queue the latest delivery of each matching file, and return the files."""
    history, flows = _history(context), {each.name: each for each in context.settings.flow}
    latest = await _deliveries(context, text, flow, item)
    if len(latest) > 1 and not several:
        raise PumpError(f"{len(latest):,} delivered files match: narrow the text, or give --all")
    records = [(file, decode(WorkItem, event.record)) for (_, file), event in reversed(latest.items())]
    items = [_again(item, flows[item.flow]) for _, item in records if isinstance(item, WorkItem)]
    for each in flows.values():
        own = [item for item in items if item.flow == each.name]
        for start in range(0, len(own), _AT_ONCE):
            await _queue(context, history, each, own[start : start + _AT_ONCE])
    await history.flush()
    if damaged := [f"{file}: {record}" for file, record in records if isinstance(record, Undecodable)]:
        raise PumpError("\n".join([f"{len(items):,} were queued. Announce these again instead:", *damaged]))
    return [file for file, _ in records]


def _again(item: WorkItem, flow: Flow) -> WorkItem:
    """It has landed, and has all later steps before it. Without a key, it is no duplicate of itself."""
    if item.root and Path(item.root) not in flow.roots:
        raise PumpError(f'{item.location} is no longer in a directory of flow "{flow.name}"')
    done = {step for step in item.done if step == LAND or step.startswith("after_accept ")}
    return msgspec.structs.replace(item, key=None, identity=item.file_id, done=done, cleaned_claim=0)


async def _queue(context: CommandContext, history: History, flow: Flow, items: list[WorkItem]) -> None:
    now = time.time()
    verdicts, _ = await context.journal.items(flow).admit([Candidate(item, now) for item in items], [], now)
    for item, verdict in zip(items, verdicts, strict=True):
        event = item.event(Kind.ACCEPTED, f"a replay of item {item.id}")
        history.note(
            msgspec.structs.replace(event, item=verdict.item, attempts=0, source="an operator", time=now)
        )
