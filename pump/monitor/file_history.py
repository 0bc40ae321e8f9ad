"""What became of a file, in words."""

from contextlib import aclosing

import msgspec

from pump.config.quantities import format_duration
from pump.events import Event, Kind
from pump.journal import Journal
from pump.journal.items.admin import ListedItem, Selection
from pump.journal.items.survey import MOST_IDS, TimeLimit, survey
from pump.monitor.history import DAMAGED, PASSED, TAKEN, History
from pump.monitor.log import timestamp
from pump.monitor.names import readable
from pump.monitor.status import Status
from pump.monitor.waiting import with_reason

MOST_FILES = 100
MOST_EVENTS = 200  # events; the middle of a longer one is left out
_ENDS = {Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED, Kind.DELETED}


class HistoryLine(msgspec.Struct, frozen=True):
    """One event in a file's history."""

    time: float
    kind: Kind
    step: str
    text: str
    last_line: str = ""  # of a job that has failed


class FileHistory(msgspec.Struct, kw_only=True):
    """One version of a file in one flow."""

    flow: str
    url: str
    path: str | None
    item: int | None
    outcome: str
    events: list[HistoryLine]
    reason: str = ""  # why it waits, or has died


class FoundFiles(msgspec.Struct):
    """Some stories of the files that match a search: the dead, then the waiting, then the newest."""

    stories: list[FileHistory]
    total: int
    complete: bool  # whether `total` is all of them
    dead: int = 0
    waiting: int = 0
    cut_short: bool = False  # by the time limit


async def find(
    history: History, journal: Journal, status: Status, wanted: Selection, page: range, limit: TimeLimit
) -> FoundFiles:
    """Search for `wanted.name` in URLs and paths. An item may wait for longer than the history remembers."""
    dead, waiting = [
        await survey(journal.database, msgspec.structs.replace(wanted, state=state), limit)
        for state in ("dead", "waiting")
    ]
    told = await _latest(history, TAKEN, wanted, limit) | await _latest(history, PASSED, wanted, limit)
    newest = sorted(told, key=lambda key: -told[key][0].time)
    keys = list(dict.fromkeys([*dead.ids, *reversed(waiting.ids), *newest]))
    shown = keys[page.start : page.stop]
    of_items = await of_ids(history, journal, status, [key for key in shown if isinstance(key, int)])
    stories = [of_items.get(key) if isinstance(key, int) else _file_history(told[key], None) for key in shown]
    complete = not limit.cut_short and max(dead.count, waiting.count, len(told)) < MOST_IDS
    total = max(len(keys), dead.count + waiting.count)
    return FoundFiles(
        list(filter(None, stories)), total, complete, dead.count, waiting.count, limit.cut_short
    )


async def of_ids(
    history: History, journal: Journal, status: Status, ids: list[int]
) -> dict[int, FileHistory]:
    """The stories of those of these items that are known."""
    listed = await journal.admin.find(Selection(ids=tuple(ids)), len(ids)) if ids else []
    unfinished = {item.id: with_reason(item, status) for item in listed}
    told: dict[int, list[Event]] = {}
    for partition in (
        TAKEN,
        PASSED,
    ):  # only now, so that an item that has just left the journal shows its end
        async for event in history.about(partition, set(ids)):
            if event.item:
                _add(told.setdefault(event.item, []), event)
    return {number: _without_history(item) for number, item in unfinished.items()} | {
        number: _file_history(events, unfinished.get(number)) for number, events in told.items()
    }


async def _latest(
    history: History, partition: str, wanted: Selection, limit: TimeLimit
) -> dict[int | tuple[str, str], list[Event]]:
    """By item, with its last event. What has no item goes by its flow and subject, with all its events."""
    found: dict[int | tuple[str, str], list[Event]] = {}
    async with aclosing(history.naming(partition, wanted.name, limit)) as events:
        async for event in events:
            if wanted.flow in (None, event.flow) or event.subject == DAMAGED:
                key = event.item or (event.flow, event.subject)
                if key not in found and len(found) == MOST_IDS:
                    break
                story = found.setdefault(key, [])
                if not (event.item and story):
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
        events=[
            HistoryLine(event.time, event.kind, event.step, _words(event), event.last_line)
            for event in events
        ],
        reason=listed.reason or listed.error if listed and not ends else "",
    )


def _without_history(listed: ListedItem) -> FileHistory:
    kind = Kind.DEAD if listed.state == "dead" else Kind.RETRY
    text = f"{listed.attempts} attempts failed, the last at {listed.step}: {listed.error}"
    lines = [HistoryLine(listed.failing_since, kind, listed.step, text)] if listed.failing_since else []
    return FileHistory(
        flow=listed.flow,
        url=listed.url,
        path=listed.path,
        item=listed.id,
        outcome=listed.state,
        events=lines,
        reason=listed.reason or listed.error,
    )


def _words(event: Event) -> str:
    lag = format_duration(event.time - event.published)
    match event.kind:
        case Kind.DUPLICATE:
            return f"{readable(event.subject)} has the same content as item {event.item}; {_arrival(event)}"
        case Kind.STALE:
            return f"{readable(event.subject)} is older than item {event.item}; {_arrival(event)}"
        case Kind.ACCEPTED | Kind.REJECTED | Kind.SKIPPED | Kind.REFUSED:
            return f"{event.detail}; {_arrival(event)}"
        case Kind.LANDED:
            return (
                f"{event.size:,} bytes from {readable(event.subject)}"
                if event.size
                else "nothing had to be fetched"
            )
        case Kind.RETRY | Kind.DEAD:
            return f"attempt {event.attempts} failed at {event.step}: {event.detail}"
        case Kind.DELIVERED:
            return "; ".join(filter(None, (f"{lag} after it was announced", event.detail)))
        case Kind.SUPERSEDED:
            return event.detail or "a newer version has landed in its place"
        case _:
            return ": ".join(filter(None, (event.step, event.detail)))


def _arrival(event: Event) -> str:
    when = f"announced {timestamp(event.published)}, " if event.published else ""
    return f"{when}from {event.source}" + (f", topic {event.topic}" if event.topic else "")
