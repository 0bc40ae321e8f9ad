"""What all of a pump's flows share."""

from dataclasses import dataclass

from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.events import Events
from pump.journal import Journal
from pump.transfer import Clients


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    journal: Journal
    events: Events
    remotes: Remotes
    clients: Clients
    instance: int = 0  # 1 to N under `instances = N`
