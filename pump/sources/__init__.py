"""Where announcements come from: one adapter for each kind, behind the interface in `base`."""

from collections.abc import Callable

from pump.config.brokers import BrokerSource
from pump.config.flow import Flow
from pump.config.places import PollSource, ScheduleSource, WatchSource
from pump.config.remote import Remotes
from pump.events import Events
from pump.sources.base import Notebook, Source
from pump.sources.broker import BrokerFeedSource
from pump.sources.comparison import Alarms, Comparison
from pump.sources.outputs import outputs_in
from pump.sources.poll import Polled
from pump.sources.schedule import Scheduled, name_of
from pump.sources.watch import Watched
from pump.transfer import Clients


def sources_of(
    flow: Flow,
    *,
    remotes: Remotes,
    clients: Clients,
    notebook: Callable[[str], Notebook],
    events: Events,
    journal_id: str,
    instance: int,
) -> list[Source]:
    """The flow's sources, none of them connected yet. `notebook` gives the book of a name."""
    brokers = [source for source in flow.source if isinstance(source, BrokerSource)]
    sources: list[Source] = [
        BrokerFeedSource(
            source,
            flow=flow.name,
            prefetch=flow.batch,
            remotes=remotes,
            notebook=notebook(f"brokers {flow.name}"),
            events=events,
            journal_id=journal_id,
            instance=instance,
            siblings=brokers,
        )
        for source in brokers
    ]
    for source in flow.source:
        alarms = Alarms(flow, events)
        if isinstance(source, WatchSource):
            book = notebook(f"watch {flow.name} {source.watch}")
            watched = Watched(source, flow, outputs_in(flow, source.url), book, alarms)
            sources.append(Comparison(watched, flow, book, alarms))
        elif isinstance(source, PollSource):
            polled = Polled(source, flow, outputs_in(flow, source.poll), clients, alarms)
            sources.append(Comparison(polled, flow, notebook(f"poll {flow.name} {source.poll}"), alarms))
        elif isinstance(source, ScheduleSource):
            sources.append(Scheduled(source, notebook(f"schedule {flow.name} {name_of(source)}")))
    return sources
