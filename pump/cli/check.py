"""`pump check`."""

import asyncio
import time
from datetime import UTC, datetime
from urllib.parse import quote

import click
import msgspec

from pump.announcement import Announcement
from pump.cli.common import (
    count,
    flow_option,
    json_option,
    parse_pairs,
    print_json,
    print_table,
    settings_argument,
)
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.events import Kind
from pump.flow.stages.filter import Filter
from pump.routing.origins import Trust
from pump.service.connectivity import try_servers
from pump.service.preflight import preflight


class Trial(msgspec.Struct):
    """What a flow would do with an announcement."""

    flow: str
    verdict: Kind
    reason: str
    path: str | None


@click.command()
@settings_argument
@click.option(
    "--base-url", metavar="URL", default="https://example.org/", help="The base URL that goes with --path."
)
@click.option("--path", metavar="PATH", help="Show which mask takes this announced path, and where it lands.")
@click.option("--query", default="", help="The URL's query that goes with --path, such as a=1&b=2.")
@click.option("--topic", default="", help="The topic that goes with --path.")
@click.option(
    "--field", "fields", metavar="NAME=VALUE", multiple=True, help="A field of the message, such as source."
)
@click.option("--published", type=click.DateTime(), help="The publication time, in UTC. Default: now.")
@click.option("--connect", is_flag=True, help="Also log in to each server. Exit 1 if one fails.")
@flow_option
@json_option
def check(
    settings: Settings,
    base_url: str,
    path: str | None,
    query: str,
    topic: str,
    fields: tuple[str, ...],
    published: datetime | None,
    connect: bool,
    flow: str | None,
    as_json: bool,
) -> None:
    """Validate the settings, and try a path or the servers."""
    preflight(settings)
    flows = [settings.find_flow(flow)] if flow else list(settings.flow)
    trials = []
    if path is not None:
        extra = parse_pairs(fields)
        announcement = Announcement(
            base_url=base_url,
            rel_path=path.lstrip("/"),
            leading_slash=path.startswith("/"),
            retrieve_path=f"{quote(path.lstrip('/'))}?{query}" if query else None,
            published=published.replace(tzinfo=UTC).timestamp() if published else time.time(),
            topic=tuple(filter(None, topic.split("/" if "/" in topic else "."))),
            rename=extra.pop("rename", None),
            extra=extra,
        )
        trials = [_try(settings, each, announcement) for each in flows]
    servers = asyncio.run(try_servers(settings, flows)) if connect else {}
    if as_json:
        lands = {"path": next((trial.path for trial in trials if trial.path), None), "flows": trials}
        print_json({"valid": True} | (lands if trials else {}) | ({"servers": servers} if connect else {}))
    else:
        click.echo(f"{settings.file} is valid: {count(len(settings.flow), 'flow')}.")
        if trials:
            print_table(
                ("flow", "verdict", "by", "lands at"),
                ((t.flow, t.verdict, t.reason, t.path or "-") for t in trials),
            )
        if servers:
            print_table(("server", "answer"), ((name, error or "ok") for name, error in servers.items()))
    if failed := sum(error is not None for error in servers.values()):
        raise PumpError(f"{count(failed, 'server')} could not be used")


def _try(settings: Settings, flow: Flow, announcement: Announcement) -> Trial:
    filtered = Filter(flow, settings.workflow_of(flow)).judge(announcement, Trust.PRIVATE, time.time())
    location = filtered.candidates[0].item.location if filtered.candidates else ""
    return Trial(flow.name, filtered.kind, filtered.detail, location or None)
