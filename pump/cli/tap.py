"""`pump tap`."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import click
import msgspec

from pump.cli.common import flow_option, settings_argument
from pump.config.brokers import BrokerSettings
from pump.config.flow import Flow
from pump.config.remote import Remotes
from pump.config.settings import Settings
from pump.errors import PumpError, printable
from pump.events import Kind
from pump.flow.stages.filter import Filter
from pump.monitor.log import timestamp
from pump.service.checks.connectivity import taps
from pump.sources.broker.source import BrokerSource


class TapLine(msgspec.Struct):
    """One line of `pump tap`: an announcement, and what the flow would do with it."""

    time: float
    flow: str
    topic: str
    verdict: Kind
    reason: str
    url: str
    path: str | None


@click.command()
@settings_argument
@flow_option
@click.option("--topic", "topics", multiple=True, help="Listen to this, not the flow's topics. '#' is all.")
@click.option("--count", "limit", type=click.IntRange(1), help="Stop after this many announcements.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
def tap(
    settings: Settings, flow: str | None, topics: tuple[str, ...], limit: int | None, as_json: bool
) -> None:
    """Show live announcements, with their topics and what the masks say, until Ctrl-C.

    It listens on a temporary queue of its own, so it takes nothing from a flow, and pump need not be running.
    """
    remotes = Remotes(settings.remote)
    flows = [settings.find_flow(flow)] if flow else settings.flow
    sources = [(each, source) for each in flows for source in taps(_with_topics(each, topics), remotes)]
    if not sources:
        raise PumpError("there is no broker among the sources: `pump run -v` logs every verdict")
    shown = 0

    def show(seen: TapLine) -> bool:
        nonlocal shown
        shown += 1
        if limit is None or shown <= limit:
            click.echo(msgspec.json.encode(seen) if as_json else _line(seen))
        return limit is None or shown < limit

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_listen_to_all(sources, show))


def _with_topics(flow: Flow, topics: tuple[str, ...]) -> Flow:
    brokers = [source for source in flow.source if isinstance(source, BrokerSettings)]
    sources = [source.model_copy(update={"topics": topics or source.topics}) for source in brokers]
    return flow.model_copy(update={"source": tuple(sources)})


def _line(seen: TapLine) -> str:
    lands = f" -> {seen.path}" if seen.path else ""
    when = timestamp(seen.time)[11:]
    return printable(
        f"{when}  {seen.flow}  {seen.verdict:8}  {seen.topic}  {seen.url}{lands}  ({seen.reason})"
    )


async def _listen_to_all(sources: list[tuple[Flow, BrokerSource]], show: Callable[[TapLine], bool]) -> None:
    tasks = [asyncio.create_task(_listen(flow, source, show), name=source.name) for flow, source in sources]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _listen(flow: Flow, source: BrokerSource, show: Callable[[TapLine], bool]) -> None:
    screen = Filter(flow)
    async with source.tap() as feed:
        click.echo(f"Listening to {source.name} for {flow.name}.", err=True)
        while True:
            for arrival in await feed.take(flow.batch):
                now = time.time()
                judged = screen.judge(arrival, feed.trust, now)
                path = judged.candidates[0].item.location if judged.candidates else ""
                topic = ".".join(arrival.topic)
                if not show(
                    TapLine(now, flow.name, topic, judged.kind, judged.detail, judged.subject, path or None)
                ):
                    return
            await feed.ack()
