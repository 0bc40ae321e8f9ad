"""The checks of settings that need more than their text: imports, and files that must be there."""

import contextlib

from pump import registry, workflow
from pump.background import Thread
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.config.sources import PollSettings, WatchSettings
from pump.errors import SettingsError
from pump.hooks.runner import find_hook
from pump.journal import require_engine
from pump.plugins import importable
from pump.service.shared_directories import refuse_shared_deletions
from pump.sources.directory.loops import refuse_loops


def preflight(settings: Settings, *, programs: bool = True) -> None:
    """Raise SettingsError. Nothing is connected to, and nothing is written.

    A pump that is to run leaves out the tasks' `programs`: a broken one must not stop the downloads.
    """
    _check_flows(settings)
    _check_slowly(settings, programs)


async def preflight_on_loop(settings: Settings) -> None:
    """The same for a pump that is to run, without holding up the loop."""
    _check_flows(settings)  # hooks are imported on this thread, as they would be by any other import
    with contextlib.closing(Thread("pump preflight")) as thread:
        await thread.call(_check_slowly, settings, False)


def _check_slowly(settings: Settings, programs: bool) -> None:
    """Make the checks that may block: they follow links, and import workers."""
    try:
        refuse_shared_deletions(settings.flow)
        workflow.preflight(settings, programs=programs)
    except SettingsError as error:
        raise SettingsError(f"{settings.file or 'settings'}: {error}") from None


def _check_flows(settings: Settings) -> None:
    place = ""
    try:
        if settings.file and not (settings.flow or settings.task):  # as a failed copy leaves it
            raise SettingsError("there is nothing to run: add a [[flow]] or a [[task]]")
        require_engine(settings)
        with importable(settings.plugins):
            for flow in settings.flow:
                place = f'flow "{flow.name}": '
                for spec in flow.hooks:
                    find_hook(spec)
                _check_adapters(flow, settings)
    except SettingsError as error:
        raise SettingsError(f"{settings.file or 'settings'}: {place}{error}") from None


def _check_adapters(flow: Flow, settings: Settings) -> None:
    urls = [*flow.origins, *(send.url for send in flow.send), *(publish.url for publish in flow.publish)]
    for source in flow.source:
        registry.SOURCES.get(source.kind).require(f'a source with "{source.kind}"')
        urls += source.urls
        if isinstance(source, PollSettings | WatchSettings):
            refuse_loops(flow, source.url, settings.state)
    for url in urls:
        if adapter := registry.of_scheme(url.scheme):
            adapter.require(f"{url.scheme}://")
