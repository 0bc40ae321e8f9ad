"""`pump check`."""

import asyncio
import re
import time
from datetime import UTC, datetime
from typing import BinaryIO
from urllib.parse import quote, unquote

import click
import msgspec

from pump.announcement import Announcement, Message
from pump.announcement.limits import MAX_MESSAGE
from pump.announcement.model import Arrival
from pump.announcement.times import rfc3339
from pump.cli.common import (
    file_argument,
    flow_option,
    json_option,
    parse_pairs,
    print_json,
    print_table,
)
from pump.config.brokers import BrokerSettings
from pump.config.flow import Flow
from pump.config.maps import LARGEST_PAGE, CatalogueSettings
from pump.config.quantities import format_count
from pump.config.settings import Settings
from pump.errors import PermanentError, PumpError, printable
from pump.events import Kind
from pump.flow.stages.filter import Filter, FilterResult
from pump.routing.origins import Trust
from pump.service.checks.connectivity import try_servers
from pump.service.checks.preflight import load, preflight
from pump.service.checks.settings_warnings import warnings_of
from pump.sources.mapped import mappers

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*")


class Trial(msgspec.Struct, omit_defaults=True):
    """What a flow would do with an announcement."""

    flow: str
    verdict: Kind
    reason: str
    path: str | None
    url: str | None = None  # this and the rest only for a message, and if it gives them
    size: int | None = None
    checksum: str | None = None
    published: str | None = None


@click.command()
@file_argument
@click.option("--base-url", metavar="URL", help="The announced base URL. Default: the server of --path.")
@click.option(
    "--path", metavar="PATH", help="Show which mask takes this URL or announced path, and where it lands."
)
@click.option(
    "--message",
    type=click.File("rb"),
    metavar="FILE",
    help="Show what this message, or page of a catalogue, becomes. Exit 1 if every flow refuses it.",
)
@click.option("--query", default="", help="The URL's query that goes with --path, such as a=1&b=2.")
@click.option("--topic", default="", help="The topic that goes with --path or --message.")
@click.option(
    "--field", "fields", metavar="NAME=VALUE", multiple=True, help="A field of the message, such as source."
)
@click.option("--published", type=click.DateTime(), help="The publication time, in UTC. Default: now.")
@click.option("--connect", is_flag=True, help="Also log in to each server. Exit 1 if one fails.")
@flow_option
@json_option
def check(
    file: str,
    base_url: str | None,
    path: str | None,
    message: BinaryIO | None,
    query: str,
    topic: str,
    fields: tuple[str, ...],
    published: datetime | None,
    connect: bool,
    flow: str | None,
    as_json: bool,
) -> None:
    """Validate the settings, and try a path, a message or the servers."""
    settings, warnings = _checked(file)
    flows = [settings.find_flow(flow)] if flow else list(settings.flow)
    levels = tuple(filter(None, topic.split("/" if "/" in topic else ".")))
    trials = []
    if message:
        if path is not None:
            raise click.UsageError("give --path or --message, not both")
        if len(body := message.read(LARGEST_PAGE + 1)) > LARGEST_PAGE:
            raise PumpError(f"a message may have {MAX_MESSAGE:,} bytes, and a page {LARGEST_PAGE:,}")
        trials = [trial for each in flows for trial in _try_message(settings, each, Message(body, levels))]
    if path is not None:
        extra = parse_pairs(fields)
        if _URL.match(path):
            base_url, path, own_query = _split(path, base_url)
            query = query or own_query
        announcement = Announcement(
            base_url=base_url or "https://example.org/",
            rel_path=path.lstrip("/"),
            leading_slash=path.startswith("/"),
            retrieve_path=f"{quote(path.lstrip('/'))}?{query}" if query else None,
            published=published.replace(tzinfo=UTC).timestamp() if published else time.time(),
            topic=levels,
            rename=extra.pop("rename", None),
            extra=extra,
        )
        trials = [_try(settings, each, announcement) for each in flows]
    servers = asyncio.run(try_servers(settings, flows)) if connect else {}
    if as_json:
        lands = {"path": next((trial.path for trial in trials if trial.path), None), "flows": trials}
        print_json(
            {"valid": True}
            | ({"warnings": warnings} if warnings else {})
            | (lands if trials or message else {})
            | ({"servers": servers} if connect else {})
        )
    else:
        files = f" in {len(settings.files):,} files" if settings.include else ""
        click.echo(f"{settings.file} is valid: {format_count(len(settings.flow), 'flow')}{files}.")
        _print_trials(trials, in_full=message is not None)
        if servers:
            print_table(("server", "answer"), ((name, error or "ok") for name, error in servers.items()))
    if failed := sum(error is not None for error in servers.values()):
        raise PumpError(f"{format_count(failed, 'server')} could not be used")
    refusing = {trial.flow for trial in trials if trial.verdict is Kind.REFUSED}
    if message and refusing and len(refusing) == len(flows):
        raise PumpError("the message would go to the dead list")


def _checked(file: str) -> tuple[Settings, list[str]]:
    settings = load(file)
    warnings = list(warnings_of(settings))
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    preflight(settings)
    return settings, warnings


def _split(url: str, base_url: str | None) -> tuple[str, str, str]:
    """Take a URL apart into the base URL, the path and the query that would announce it."""
    place, _, query = url.partition("#")[0].partition("?")
    server = _URL.match(place)
    assert server
    base_url = base_url or f"{server[0]}/"
    if not place.startswith(base := base_url.removesuffix("/") + "/"):
        raise click.UsageError("the URL of --path must name a file below --base-url, or below its server")
    return base_url, unquote(place.removeprefix(base), errors="surrogateescape"), query


def _print_trials(trials: list[Trial], *, in_full: bool) -> None:
    headings = ("flow", "verdict", "by", "lands at", "url", "size", "checksum", "published")
    rows = [msgspec.structs.astuple(trial) for trial in trials]
    shown = slice(None if in_full else 4)
    if rows:
        print_table(headings[shown], (["-" if cell is None else cell for cell in row[shown]] for row in rows))
    elif in_full:
        click.echo("The message announces no file.")


def _try_message(settings: Settings, flow: Flow, message: Message) -> list[Trial]:
    """Read a message as each of the flow's sources would. Those that can read it speak for the flow."""
    judge, now = Filter(flow, settings.workflow_of(flow)).judge, time.time()
    readings: list[list[Arrival]] = []
    for source, mapper in mappers(flow).values():
        if isinstance(source, CatalogueSettings):
            try:
                readings.append(list(mapper.page(message.body, source.between(now, now), now).found.values()))
            except PermanentError as error:
                readings.append([mapper.misfit(message, str(error))])
        else:
            readings.append(mapper.message(message, now))
    if not readings or any(isinstance(source, BrokerSettings) and not source.map for source in flow.source):
        readings.append([message])
    judged = [[_in_full(flow, judge(each, Trust.PRIVATE, now)) for each in reading] for reading in readings]
    readable = [trials for trials in judged if not trials or any(trial.url for trial in trials)]
    different = {msgspec.json.encode(trials): trials for trials in readable or judged}
    return [trial for trials in different.values() for trial in trials]


def _in_full(flow: Flow, filtered: FilterResult) -> Trial:
    trial = _trial(flow, filtered)
    if announcement := filtered.announcement:
        checksum = announcement.checksum
        trial.url, trial.size = filtered.subject, announcement.size
        trial.checksum = f"{checksum.method}:{checksum.digest.hex()}" if checksum else None
        trial.published = rfc3339(round(announcement.published, 3))
    return trial


def _try(settings: Settings, flow: Flow, announcement: Announcement) -> Trial:
    filtered = Filter(flow, settings.workflow_of(flow)).judge(announcement, Trust.PRIVATE, time.time())
    return _trial(flow, filtered)


def _trial(flow: Flow, filtered: FilterResult) -> Trial:
    location = filtered.candidates[0].item.location if filtered.candidates else ""
    return Trial(flow.name, filtered.kind, filtered.detail, location or None)
