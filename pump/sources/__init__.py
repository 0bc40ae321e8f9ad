"""Where announcements come from: one adapter for each kind, behind the interface in `base`."""

from collections.abc import Callable

from pump.config.brokers import BrokerSource
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.events import Events
from pump.sources.base import Notebook, Source
from pump.sources.broker import BrokerFeedSource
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
    return [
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
