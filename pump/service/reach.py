"""Trying every server that the settings name, without changing anything on it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from pump.config.brokers import BrokerSource
from pump.config.flow import Flow
from pump.config.places import PollSource
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.config.types import TRANSFER_SCHEMES
from pump.errors import PumpError
from pump.events import Events
from pump.flow.publish import Output
from pump.journal import open_journal
from pump.sources.broker import BrokerFeedSource
from pump.transfer import Clients

Probe = Callable[[], Awaitable[None]]


async def try_servers(settings: Settings, flows: Sequence[Flow]) -> dict[str, str | None]:
    """What went wrong at each, or None."""
    remotes = Remotes(settings.remote)
    clients = Clients(remotes)
    probes: dict[str, Probe] = {}
    urls = [remote.url for remote in settings.remote if remote.url.scheme in TRANSFER_SCHEMES]
    for flow in flows:
        for source in taps(flow, remotes):
            probes[f"source {source.name} of {flow.name}"] = partial(_subscribe, source)
        for output in (Output(publish, flow, remotes) for publish in flow.publish):
            probes[output.name] = partial(_connect, output)
        urls += [source.poll for source in flow.source if isinstance(source, PollSource)]
        urls += [*flow.origins, *(send.url for send in flow.send)]
    probes |= {str(url): clients.get(url).probe for url in urls}
    if settings.journal:
        probes[f"journal {settings.journal}"] = partial(_open, settings)
    try:
        return dict(zip(probes, await asyncio.gather(*map(_trouble, probes.values())), strict=True))
    finally:
        await clients.close()


def taps(flow: Flow, remotes: Remotes) -> list[BrokerFeedSource]:
    """The flow's broker sources, fit only for `tap`: they have no journal."""
    brokers = [source for source in flow.source if isinstance(source, BrokerSource)]
    return [
        BrokerFeedSource(
            source,
            flow=flow.name,
            prefetch=flow.batch,
            remotes=remotes,
            notebook=_Blank(),
            events=Events(),
            journal_id="tap",
            instance=0,
            siblings=brokers,
        )
        for source in brokers
    ]


class _Blank:
    async def read(self) -> dict[str, bytes]:
        return {}

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """A tap remembers nothing."""


async def _trouble(probe: Probe) -> str | None:
    try:
        await probe()
    except PumpError as error:
        return str(error)
    return None


async def _subscribe(source: BrokerFeedSource) -> None:
    async with source.tap():
        pass


async def _connect(output: Output) -> None:
    try:
        await output.probe()
    finally:
        await output.close()


async def _open(settings: Settings) -> None:
    async with open_journal(settings):
        pass
