"""Where announcements come from: one adapter for each kind, behind the interface in `base`."""

from collections.abc import Callable, Sequence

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

BROKER_BOOK = "brokers "  # and the flow's name


def broker_sources_of(
    flow: Flow,
    *,
    remotes: Remotes,
    notebook: Callable[[str], Notebook],
    events: Events,
    journal_id: str,
    instance: int,
    flows: Sequence[Flow],
) -> list[BrokerFeedSource]:
    """The flow's subscriptions. `flows` are all that run: a queue that one of them names is left to it."""
    brokers = [source for source in flow.source if isinstance(source, BrokerSource)]
    everyone = [source for each in flows for source in each.source if isinstance(source, BrokerSource)]
    return [
        BrokerFeedSource(
            source,
            flow=flow.name,
            prefetch=flow.batch,
            remotes=remotes,
            notebook=notebook(BROKER_BOOK + flow.name),
            events=events,
            journal_id=journal_id,
            instance=instance,
            siblings=brokers,
            everyone=everyone,
        )
        for source in brokers
    ]


def sources_of(
    flow: Flow,
    *,
    remotes: Remotes,
    clients: Clients,
    notebook: Callable[[str], Notebook],
    events: Events,
    journal_id: str,
    instance: int,
    flows: Sequence[Flow] = (),
) -> list[Source]:
    """The flow's sources, none of them connected yet. `notebook` gives the book of a name."""
    sources: list[Source] = [
        *broker_sources_of(
            flow,
            remotes=remotes,
            notebook=notebook,
            events=events,
            journal_id=journal_id,
            instance=instance,
            flows=flows,
        )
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
            name = name_of(source, flow.source)
            sources.append(Scheduled(source, notebook(f"schedule {flow.name} {name}"), name))
    return sources
