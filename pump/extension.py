"""What a package needs in order to add a transfer scheme, a broker, a source or a destination to pump."""

from pump.adapters import FILE_SERVER
from pump.brokers.base import Binding, Broker, Publisher, Queue, Subscription
from pump.config.brokers import BrokerSettings, Publish
from pump.config.endpoint import Endpoint
from pump.config.outputs import Send
from pump.config.remote import Remote
from pump.config.sources import SourceSettings
from pump.config.types import Duration, LocalPath, Size
from pump.errors import CutError, PermanentError, ServerError, TransientError, UnavailableError
from pump.flow.steps.destinations import Destination
from pump.registry import BrokerType, DestinationType, SourceType, TransferType
from pump.routing.origins import Trust, UrlPolicy
from pump.sources.base import Feed, Source, SourceContext, Store
from pump.transfer import Client, Clients, Directories, Entry, Fence, Links, Sink, Throttle, Uploads

__all__ = [
    "FILE_SERVER",
    "Binding",
    "Broker",
    "BrokerSettings",
    "BrokerType",
    "Client",
    "Clients",
    "CutError",
    "Destination",
    "DestinationType",
    "Directories",
    "Duration",
    "Endpoint",
    "Entry",
    "Feed",
    "Fence",
    "Links",
    "LocalPath",
    "PermanentError",
    "Publish",
    "Publisher",
    "Queue",
    "Remote",
    "Send",
    "ServerError",
    "Sink",
    "Size",
    "Source",
    "SourceContext",
    "SourceSettings",
    "SourceType",
    "Store",
    "Subscription",
    "Throttle",
    "TransferType",
    "TransientError",
    "Trust",
    "UnavailableError",
    "Uploads",
    "UrlPolicy",
]
