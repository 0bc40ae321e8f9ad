"""The checks of settings that need more than their text: imports, and files that must be there."""

import contextlib
import importlib.util

from pump import workflow
from pump.background import Thread
from pump.brokers import open_broker
from pump.config.brokers import BrokerSource
from pump.config.flow import Flow
from pump.config.places import PollSource, ScheduleSource, WatchSource
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import SettingsError, missing_extra
from pump.flow.hooks import find_hook
from pump.journal import require_engine
from pump.plugins import importable
from pump.sources.deletions import refuse_shared_deletions
from pump.sources.outputs import refuse_loops
from pump.transfer import require


def preflight(settings: Settings) -> None:
    """Raise SettingsError. Nothing is connected to, and nothing is written."""
    _check_flows(settings)
    _check_slowly(settings)


async def preflight_on_loop(settings: Settings) -> None:
    """The same, without holding up the loop: workers may take minutes to import."""
    _check_flows(settings)  # hooks are imported on this thread, as they would be by any other import
    with contextlib.closing(Thread("pump preflight")) as thread:
        await thread.call(_check_slowly, settings)


def _check_slowly(settings: Settings) -> None:
    """Make the checks that may block: they follow links, and import workers."""
    try:
        refuse_shared_deletions(settings.flow)
        workflow.preflight(settings)
    except SettingsError as error:
        raise SettingsError(f"{settings.file or 'settings'}: {error}") from None


def _check_flows(settings: Settings) -> None:
    remotes, place = Remotes(settings.remote), ""
    try:
        if settings.file and not (settings.flow or settings.task):  # as a failed copy leaves it
            raise SettingsError("there is nothing to run: add a [[flow]] or a [[task]]")
        require_engine(settings)
        with importable(settings.plugins):
            for flow in settings.flow:
                place = f'flow "{flow.name}": '
                for spec in flow.hooks:
                    find_hook(spec)
                subscribed = (source.url for source in flow.source if isinstance(source, BrokerSource))
                for url in (*subscribed, *(publish.url for publish in flow.publish)):
                    open_broker(url, remotes)
                _check_places(flow, settings)
    except SettingsError as error:
        raise SettingsError(f"{settings.file or 'settings'}: {place}{error}") from None


def _check_places(flow: Flow, settings: Settings) -> None:
    for url in (*flow.origins, *(send.url for send in flow.send)):
        require(url.scheme)
    for source in flow.source:
        if isinstance(source, ScheduleSource):
            require(source.at(0).scheme)
        elif isinstance(source, PollSource):
            require(source.poll.scheme)
            refuse_loops(flow, source.poll, settings.state)
        elif isinstance(source, WatchSource):
            if importlib.util.find_spec("watchfiles") is None:
                raise missing_extra("watch", "watching a directory")
            refuse_loops(flow, source.url, settings.state)
