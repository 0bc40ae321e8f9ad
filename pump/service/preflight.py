"""The checks of settings that need more than their text: imports, and files that must be there."""

from pump import workflow
from pump.brokers import open_broker
from pump.config.brokers import BrokerSource
from pump.config.places import PollSource
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import SettingsError
from pump.flow.hooks import find_hook
from pump.plugins import importable
from pump.transfer import require


def preflight(settings: Settings) -> None:
    """Raise SettingsError. Nothing is connected to, and nothing is written."""
    remotes, place = Remotes(settings.remote), ""
    try:
        with importable(settings.plugins):
            for flow in settings.flow:
                place = f'flow "{flow.name}": '
                for spec in flow.hooks:
                    find_hook(spec)
                subscribed = (source.url for source in flow.source if isinstance(source, BrokerSource))
                for url in (*subscribed, *(publish.url for publish in flow.publish)):
                    open_broker(url, remotes)
                polled = (source.poll for source in flow.source if isinstance(source, PollSource))
                for url in (*flow.origins, *polled, *(send.url for send in flow.send)):
                    require(url.scheme)
            place = ""
            workflow.preflight(settings)
    except SettingsError as error:
        raise SettingsError(f"{settings.file or 'settings'}: {place}{error}") from None
