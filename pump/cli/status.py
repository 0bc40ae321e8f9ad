"""`pump status` and `pump top`."""

import asyncio
import contextlib
import io
import sys
import time
from collections.abc import Iterator, Sequence

import click

from pump.cli.common import file_argument, json_option, print_json, print_table
from pump.config.quantities import format_duration
from pump.config.triggers import describe
from pump.errors import PumpError, SettingsError, printable
from pump.monitor.attention import concerns
from pump.monitor.log import timestamp
from pump.monitor.names import readable
from pump.monitor.status import FlowStatus, State, Status
from pump.processes.last_line import with_last_line
from pump.service.status_reader import read_status

ANSWER_WITHIN = 15.0

Table = tuple[Sequence[str], list[Sequence[object]]]


@click.command()
@file_argument
@click.option("-v", "--verbose", is_flag=True, help="Also show each flow's counts, servers and transfers.")
@click.option("--flow", metavar="NAME", help="Show all of that, for only this flow.")
@json_option
def status(file: str, verbose: bool, flow: str | None, as_json: bool) -> None:
    """Show how each flow is doing, whether pump is running or not.

    Exit 0 if pump is running and each flow is flowing, quiet or paused; else 1.
    """
    found = _read(file)
    if flow:
        if flow not in found.flows:
            raise SettingsError(f'there is no flow "{flow}", only {", ".join(found.flows) or "tasks"}')
        found.flows = {flow: found.flows[flow]}
    if as_json:
        print_json(found)
    else:
        _print(found, verbose=verbose or bool(flow))
    sys.exit(0 if found.healthy else 1)


@click.command()
@file_argument
@click.option("--interval", type=click.FloatRange(0.1), default=1.0, show_default=True, help="In seconds.")
def top(file: str, interval: float) -> None:
    """Keep the status on the screen, until Ctrl-C."""
    from rich.live import Live
    from rich.text import Text

    from pump.config.settings import Settings

    Settings.load(file)  # a mistake is an error now; after an edit it is only shown
    with contextlib.suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as live:
        if not live.console.is_terminal:
            raise PumpError("`pump top` needs a terminal: use `pump status`")
        while True:
            with contextlib.redirect_stdout(io.StringIO()) as screen:
                try:
                    _print(_read(file), verbose=True)
                except PumpError as error:
                    click.echo(printable(str(error)))
            text = Text(screen.getvalue(), no_wrap=True, overflow="ellipsis")
            text.highlight_regex(r"(?m)^[A-Z][A-Z /]+$", "bold reverse")
            text.highlight_regex(r"(?<=  )(stuck|disconnected|overdue|stopped|down)\b", "bold red")
            text.highlight_regex(r"(?<=  )(paused|starting)\b", "yellow")
            text.highlight_regex(r"(?<=  )(flowing|up)\b", "green")
            live.update(text, refresh=True)
            time.sleep(interval)


def _read(file: str) -> Status:
    try:
        return asyncio.run(read_status(file, ANSWER_WITHIN))
    except TimeoutError:
        raise PumpError(
            f"pump is stuck: it has not answered in {ANSWER_WITHIN:.0f} s. An async hook may be blocking it"
        ) from None


def _print(status: Status, *, verbose: bool) -> None:
    for line in (*_summary(status), *_troubles(status)):
        click.echo(printable(line))
    for headings, rows in (*(_flows_in_detail if verbose else _flows_in_brief)(status), *_workflow(status)):
        if rows:
            click.echo()
            print_table(headings, rows)
    jobs = sum(sum(counts.values()) for counts in status.job_counts.values())
    if jobs > len(status.jobs):
        click.echo(f"These are {len(status.jobs):,} of {jobs:,} unfinished jobs: see `pump task jobs`.")
    if (sets := status.set_counts.get("open", 0)) > len(status.sets):
        click.echo(f"These are {len(status.sets):,} of {sets:,} open sets: see `pump sets`.")


def _summary(status: Status) -> Iterator[str]:
    if not (status.running or status.absent):
        yield "pump is stopped: it is not running. These figures are from its journal."
    for pump in status.pumps:
        doing = "draining" if pump.draining else "running"
        yield f"pump is {doing}: process {pump.pid} on {pump.host}, started {_ago(pump.started_at, status)}."
        if pump.journal_trouble:
            yield f"Its journal cannot be written: {pump.journal_trouble}"
        if pump.reload_error:
            yield f"It has refused an edit of its settings: {pump.reload_error}"
    for advice in sorted({advice for pump in status.pumps for advice in pump.stranded_tasks.values()}):
        yield f"Jobs are stuck: {advice}"
    for number in status.absent:
        yield f"Instance {number} is starting, or does not answer: see the log."


def _troubles(status: Status) -> Iterator[str]:
    for name, flow in status.flows.items():
        if flow.reason and flow.state is not State.PAUSED:
            yield f"{name} is {flow.state}: {flow.reason}"
    for concern in concerns(status):
        if concern.kind == "dead":
            yield f"{concern.name} has {concern.detail}: see `pump retry list`"
        elif concern.kind in ("task", "run", "set") and concern.state != "stuck":
            yield f"{concern.name} ({concern.state}): {concern.detail}"


def _flows_in_brief(status: Status) -> Iterator[Table]:
    """One line for each flow, and one for each server that is in trouble."""
    yield (
        ("flow", "state", "backlog", "waiting", "dead", "delivered", "MB/s", "lag", "last file"),
        [
            (
                name,
                f.state,
                *map(_number, (f.backlog, f.waiting, f.dead, f.delivered)),
                *_pace(f)[2:],
                _latest(f, status),
            )
            for name, f in status.flows.items()
        ],
    )
    yield _servers(status, ("down", "paused"))


def _flows_in_detail(status: Status) -> Iterator[Table]:
    flows = status.flows.items()
    yield (
        ("flow", "state", "backlog", "waiting", "dead", "in/s", "files/s", "MB/s", "lag"),
        [
            (name, f.state, _number(f.backlog), f"{f.waiting:,}", f"{f.dead:,}", *_pace(f))
            for name, f in flows
        ],
    )
    counted = ("received", "rejected", "duplicate", "delivered")
    yield (
        ("flow", *counted, "last file"),
        [
            (name, *(_number(getattr(flow, each)) for each in counted), _last_file(flow, status))
            for name, flow in flows
        ],
    )
    yield _servers(status, None)
    yield (
        ("flow", "MB", "of", "MB/s", "longest transfers"),
        [
            (
                name,
                _megabytes(t.received),
                _megabytes(t.size),
                _megabytes(t.bytes_per_second),
                readable(t.url),
            )
            for name, flow in flows
            for t in flow.transfers[:5]
            if t.seconds >= 1
        ],
    )


def _servers(status: Status, states: Sequence[str] | None) -> Table:
    return (
        ("flow", "role", "state", "server", "detail"),
        [
            (
                name,
                role,
                peer.state,
                peer.name,
                peer.trouble or (f"{peer.transfers} transfers" if peer.transfers else ""),
            )
            for name, flow in status.flows.items()
            for role, peers in (("source", flow.sources), ("origin", flow.origins), ("output", flow.outputs))
            for peer in peers
            if states is None or peer.state in states
        ],
    )


def _workflow(status: Status) -> Iterator[Table]:
    yield (
        ("set", "key", "members", "deadline"),
        [
            (
                each.name,
                describe(each.key),
                f"{each.have:,} of {each.required:,}",
                timestamp(each.deadline) if each.deadline else "-",
            )
            for each in status.sets
        ],
    )
    yield (
        ("job", "task", "state", "since", "for", "error"),
        [
            (j.id, j.task, j.state, _ago(j.changed, status), j.subject, with_last_line(j.error, j.last_line))
            for j in status.jobs
        ],
    )


def _pace(flow: FlowStatus) -> Sequence[str]:
    if flow.state is State.STOPPED:
        return ("-",) * 4
    rates = (flow.received_per_second, flow.delivered_per_second, flow.bytes_per_second / 1e6)
    return (*(f"{rate:,.1f}" for rate in rates), "-" if flow.lag is None else format_duration(flow.lag))


def _latest(flow: FlowStatus, status: Status) -> str:
    """The longest download that is under way, or else the last file."""
    if not (flow.transfers and (longest := flow.transfers[0]).seconds >= 1):
        return _last_file(flow, status)
    whole = "" if longest.size is None else f" of {_megabytes(longest.size)}"
    return f"{_megabytes(longest.received)}{whole} MB so far: {readable(longest.url)}"


def _last_file(flow: FlowStatus, status: Status) -> str:
    return f"{_ago(flow.last_delivered_at, status)}: {flow.last_file}" if flow.last_delivered_at else "-"


def _megabytes(size: float | None) -> str:
    return "-" if size is None else f"{size / 1e6:,.1f}"


def _number(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def _ago(when: float, status: Status) -> str:
    return f"{format_duration(max(1, round(status.time - when)))} ago"
