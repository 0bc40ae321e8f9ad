"""The checks of settings that need more than their text: imports, and files that must be there."""

import contextlib
import logging
from collections.abc import Iterator

from pump import registry, workflow
from pump.background import Thread
from pump.config.flow import Flow
from pump.config.loader import joined
from pump.config.settings import InvalidSettings, Settings
from pump.config.sources import PollSettings, WatchSettings
from pump.errors import SettingsError
from pump.hooks.checks import hook_mistakes
from pump.journal import require_engine
from pump.plugins import importable
from pump.service.checks.settings_warnings import warnings_of
from pump.service.checks.shared_directories import refuse_shared_deletions
from pump.sources.directory.loops import refuse_loops

logger = logging.getLogger("pump")


def load(file: str) -> Settings:
    """Read a settings file. If it is not valid, the error also has what `preflight` finds in the rest."""
    try:
        return Settings.load(file)
    except InvalidSettings as error:
        if (rest := error.rest) is None:
            raise
        found = map(rest.with_file, (*_of_flows(rest), *_found_slowly(rest, programs=True)))
        warnings = (f"warning: {warning}" for warning in warnings_of(rest))
        raise SettingsError(joined((str(error), *found, *warnings))) from None


def preflight(settings: Settings, *, programs: bool = True) -> None:
    """Raise SettingsError, with a line for each mistake. Nothing is connected to, and nothing is written.

    A pump that is to run leaves out the tasks' `programs`: a broken one must not stop the downloads.
    """
    _refuse(settings, [*_of_flows(settings), *_found_slowly(settings, programs)])


async def preflight_on_loop(settings: Settings) -> None:
    """The same for a pump that is to run, without holding up the loop."""
    mistakes = _of_flows(settings)  # hooks are imported on this thread, as they would be by any other import
    with contextlib.closing(Thread("pump preflight")) as thread:
        _refuse(settings, mistakes + await thread.call(_found_slowly, settings, False))
    for warning in warnings_of(settings):
        logger.warning(warning)


def _refuse(settings: Settings, mistakes: list[str]) -> None:
    if settings.file and not (settings.flow or settings.task):  # as a failed copy leaves it
        mistakes.append("there is nothing to run: add a [[flow]] or a [[task]]")
    if mistakes:
        raise SettingsError("\n".join(map(settings.with_file, dict.fromkeys(mistakes))))


@contextlib.contextmanager
def _noted(mistakes: list[str], place: str = "") -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        mistakes += [place + line for line in str(error).split("\n")]


def _found_slowly(settings: Settings, programs: bool) -> list[str]:
    """Make the checks that may block: they follow links, and import workers."""
    mistakes: list[str] = []
    with _noted(mistakes):
        refuse_shared_deletions(settings.flow)
    with _noted(mistakes):
        workflow.preflight(settings, programs=programs)
    return mistakes


def _of_flows(settings: Settings) -> list[str]:
    mistakes: list[str] = []
    with _noted(mistakes):
        require_engine(settings)
    with importable(settings.plugins):
        for flow in settings.flow:
            found = hook_mistakes(flow) + _of_adapters(flow, settings)
            mistakes += [f'flow "{flow.name}": {mistake}' for mistake in dict.fromkeys(found)]
    return mistakes


def _of_adapters(flow: Flow, settings: Settings) -> list[str]:
    mistakes: list[str] = []
    urls = [*flow.origins, *(send.url for send in flow.send), *(publish.url for publish in flow.publish)]
    for source in flow.source:
        urls += source.urls
        with _noted(mistakes):
            registry.SOURCES.get(source.kind).require(f'a source with "{source.kind}"')
        with _noted(mistakes):
            if isinstance(source, PollSettings | WatchSettings):
                refuse_loops(flow, source.url, settings.state)
    for url in urls:
        with _noted(mistakes):
            if adapter := registry.of_scheme(url.scheme):
                adapter.require(f"{url.scheme}://")
    return mistakes
