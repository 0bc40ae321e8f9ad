"""What became of a file, in words."""

from contextlib import aclosing

import msgspec

from pump.config.types import format_duration
from pump.events import Event, Kind
from pump.journal import Journal
from pump.journal.items.admin import ListedItem, Selection
from pump.monitor.history import DAMAGED, PASSED, TAKEN, History
from pump.monitor.log import timestamp

MOST_FILES = 100
MOST_EVENTS = 200  # events; the middle of a longer one is left out
_ENDS = {Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED}


class HistoryLine(msgspec.Struct, frozen=True):
    """One event in a file's history."""

    time: float
    kind: Kind
    step: str
    text: str


class FileHistory(msgspec.Struct, kw_only=True):
    """One version of a file in one flow."""

    flow: str
    url: str
    path: str | None
    item: int | None
    outcome: str
    events: list[HistoryLine]


async def find(
    history: History, journal: Journal, text: str, flow: str | None, limit: int
) -> list[FileHistory]:
    """The latest stories of files with this text in their URL or path, oldest first."""
    told = await _latest(history, TAKEN, text, flow, limit) | await _latest(
        history, PASSED, text, flow, limit
    )
    items = {item for _, item in told if isinstance(item, int)}
    # An item may wait, or lie in the dead list, for longer than the history remembers.
    selection = Selection(ids=tuple(items)) if items else Selection(flow=flow, text=text)
    unfinished = {listed.id: listed for listed in await journal.admin.find(selection, len(items) or limit)}
    for partition in (
        TAKEN,
        PASSED,
    ):  # only now, so that an item that has just left the journal shows its end
        async for event in history.about(partition, items):
            _add(told.get((event.flow, event.item), []), event)
    stories = [_file_history(each, unfinished.pop(each[0].item, None)) for each in told.values() if each]
    stories.sort(key=lambda story: story.events[-1].time)
    return [*map(_without_history, unfinished.values()), *stories][-limit:]


async def _latest(
    history: History, partition: str, text: str, flow: str | None, limit: int
) -> dict[tuple[str, int | str], list[Event]]:
    """By flow and item. What has no item goes by its subject, and comes with its events."""
    found: dict[tuple[str, int | str], list[Event]] = {}
    async with aclosing(history.naming(partition, text)) as events:
        async for event in events:
            if flow in (None, event.flow) or event.subject == DAMAGED:
                key = event.flow, event.item or event.subject
                if key not in found and len(found) == limit:
                    break
                story = found.setdefault(key, [])
                if not event.item:
                    _add(story, event)
    return found


def _add(story: list[Event], event: Event) -> None:
    story.append(event)
    if len(story) > MOST_EVENTS:
        del story[MOST_EVENTS // 2]


def _file_history(events: list[Event], listed: ListedItem | None) -> FileHistory:
    events.reverse()  # so that those of one instant keep their order
    events.sort(key=lambda event: event.time)
    first, last = events[0], events[-1]
    own = [event for event in events if event.kind not in (Kind.DUPLICATE, Kind.STALE)]
    ends = [event.kind.value for event in own if event.kind in _ENDS]
    if ends:
        outcome = ends[-1]
    elif listed:
        outcome = listed.state
    elif own and last.item:
        outcome = "no longer listed"  # dropped, or its last events were lost in a crash
    else:
        outcome = last.kind.replace("_", " ")
    return FileHistory(
        flow=first.flow,
        url=first.subject,
        path=next((event.path for event in reversed(own) if event.path), None),
        item=first.item or None,
        outcome=outcome,
        events=[HistoryLine(event.time, event.kind, event.step, _words(event)) for event in events],
    )


def _without_history(listed: ListedItem) -> FileHistory:
    kind = Kind.DEAD if listed.state == "dead" else Kind.RETRY
    text = f"{listed.attempts} attempts failed, the last at {listed.step}: {listed.error}"
    lines = [HistoryLine(listed.failing_since, kind, listed.step, text)] if listed.failing_since else []
    return FileHistory(
        flow=listed.flow, url=listed.url, path=listed.path, item=listed.id, outcome=listed.state, events=lines
    )


def _words(event: Event) -> str:
    lag = format_duration(event.time - event.published)
    match event.kind:
        case Kind.DUPLICATE:
            return f"{event.subject} has the same content as item {event.item}; {_arrival(event)}"
        case Kind.STALE:
            return f"{event.subject} is older than item {event.item}; {_arrival(event)}"
        case Kind.ACCEPTED | Kind.REJECTED | Kind.SKIPPED | Kind.REFUSED:
            return f"{event.detail}; {_arrival(event)}"
        case Kind.LANDED:
            return f"{event.size:,} bytes from {event.subject}" if event.size else "nothing had to be fetched"
        case Kind.RETRY | Kind.DEAD:
            return f"attempt {event.attempts} failed at {event.step}: {event.detail}"
        case Kind.DELIVERED:
            return f"{lag} after it was announced"
        case Kind.SUPERSEDED:
            return event.detail or "a newer version has landed in its place"
        case _:
            return ": ".join(filter(None, (event.step, event.detail)))


def _arrival(event: Event) -> str:
    when = f"announced {timestamp(event.published)}, " if event.published else ""
    return f"{when}from {event.source}" + (f", topic {event.topic}" if event.topic else "")
