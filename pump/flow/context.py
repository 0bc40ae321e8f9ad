"""What all of a pump's flows share."""

from dataclasses import dataclass

from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.events import Events
from pump.journal import Journal
from pump.sources.base import SourceContext
from pump.transfer import Clients


@dataclass(frozen=True, slots=True)
class Context:
    """The settings, journal, events and connections of a running pump."""

    settings: Settings
    journal: Journal
    events: Events
    remotes: Remotes
    clients: Clients
    instance: int = 0  # 1 to N under `instances = N`
    listening: bool = True  # whether the flows' sources are read

    def for_sources(self, flow: Flow) -> SourceContext:
        return SourceContext(
            flow=flow,
            flows=self.settings.flow,
            remotes=self.remotes,
            clients=self.clients,
            store=self.journal.store,
            events=self.events,
            journal_id=self.journal.id,
            instance=self.instance,
        )
