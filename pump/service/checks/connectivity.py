"""Trying every server that the settings name, without changing anything on it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from pump import registry
from pump.config.flow import Flow
from pump.config.maps import CatalogueSettings
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.config.sources import PollSettings
from pump.errors import PumpError
from pump.events import Events
from pump.flow.steps.destinations import Destination, added_destination
from pump.flow.steps.publish import PublishOutput
from pump.journal import open_journal
from pump.sources.base import SourceContext
from pump.sources.broker.source import BrokerSource, broker_sources
from pump.transfer import Clients

Probe = Callable[[], Awaitable[None]]


async def try_servers(settings: Settings, flows: Sequence[Flow]) -> dict[str, str | None]:
    """What went wrong at each, or None."""
    remotes = Remotes(settings.remote)
    clients = Clients(remotes)
    probes: dict[str, Probe] = {}
    urls = [remote.url for remote in settings.remote if remote.url.scheme in registry.TRANSFERS]
    for flow in flows:
        for source in taps(flow, remotes):
            probes[f"source {source.name} of {flow.name}"] = partial(_subscribe, source)
        for output in (PublishOutput(publish, flow, remotes) for publish in flow.publish):
            probes[output.name] = partial(_connect, output)
        urls += [source.poll for source in flow.source if isinstance(source, PollSettings)]
        urls += [source.urls[0] for source in flow.source if isinstance(source, CatalogueSettings)]
        urls += flow.origins
        for send in flow.send:
            if destination := added_destination(send, remotes):
                probes[str(send.url)] = partial(_connect, destination)
            else:
                urls.append(send.url)
    probes |= {str(url): clients.get(url).probe for url in urls}
    if settings.journal:
        probes[f"journal {settings.journal}"] = partial(_open, settings)
    try:
        return dict(zip(probes, await asyncio.gather(*map(_error_of, probes.values())), strict=True))
    finally:
        await clients.close()


def taps(flow: Flow, remotes: Remotes) -> list[BrokerSource]:
    """The flow's broker sources, fit only for `tap`: they have no journal."""
    context = SourceContext(
        flow=flow,
        remotes=remotes,
        clients=Clients(remotes),
        store=lambda _: _EmptyStore(),
        events=Events(),
        journal_id="tap",
    )
    return broker_sources(context)


class _EmptyStore:
    """A source's store that keeps nothing, for a check that must change nothing."""

    async def read(self) -> dict[str, bytes]:
        return {}

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """A tap remembers nothing."""


async def _error_of(probe: Probe) -> str | None:
    try:
        await probe()
    except PumpError as error:
        return str(error)
    return None


async def _subscribe(source: BrokerSource) -> None:
    async with source.tap():
        pass


async def _connect(output: PublishOutput | Destination) -> None:
    try:
        await output.probe()
    finally:
        await output.close()


async def _open(settings: Settings) -> None:
    async with open_journal(settings):
        pass
