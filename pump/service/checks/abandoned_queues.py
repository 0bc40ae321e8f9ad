"""Queues that pump has read, and that an edit of the settings has left without a reader."""

from pump.events import Event, Kind
from pump.flow.context import Context
from pump.journal.kv import namespaces_starting_with
from pump.sources.broker.source import BROKER_NAMESPACE, Used, broker_sources, used_queues

REPORTED = "abandoned queues"  # the book of those that have had their alarm


async def report_abandoned_queues(context: Context) -> None:
    """Raise an alarm for each queue that no source reads or drains, once for each time that it is left."""
    journal, read = context.journal, await _queues_read(context)
    abandoned: dict[str, tuple[str, list[Used]]] = {}
    for namespace in await namespaces_starting_with(journal.database, BROKER_NAMESPACE):
        for queue in used_queues(await journal.store(namespace).read()):
            if queue.key not in read:
                abandoned.setdefault(queue.key, (namespace.removeprefix(BROKER_NAMESPACE), []))[1].append(
                    queue
                )
    reported = await journal.store(REPORTED).read()
    for key in sorted(abandoned.keys() - reported.keys()):
        flow, sessions = abandoned[key]
        context.events.emit(
            Event(Kind.ALARM, subject=f"queue {sessions[0].name}", detail=_advice(flow, sessions))
        )
    if changed := abandoned.keys() ^ reported.keys():
        await journal.store(REPORTED).write({key: b"" if key in abandoned else None for key in changed})


async def _queues_read(context: Context) -> set[str]:
    journal, flows, read = context.journal, context.settings.flow, set[str]()
    for flow in flows:
        notes = await journal.store(BROKER_NAMESPACE + flow.name).read()
        for source in broker_sources(context.for_sources(flow)):
            read |= source.queues(notes)
    return read


def _advice(flow: str, sessions: list[Used]) -> str:
    settings = ", and one with ".join(sorted({f'queue = "{session.name}"' for session in sessions}))
    return (
        f'no source reads this queue on {sessions[0].broker} any more; flow "{flow}" did. It may hold a '
        f"backlog, which is lost when it expires. To take that, add a source with {settings} and "
        "topics = [], and remove it once it is empty"
    )
