"""What needs an operator's attention, the worst first."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from pump.config.quantities import format_duration
from pump.config.triggers import describe
from pump.monitor.status import FlowStatus, State, Status


class Concern(msgspec.Struct, frozen=True):
    """One thing that needs attention."""

    kind: Literal["pump", "flow", "origin", "dead", "task", "run", "set"]
    name: str  # of the flow, origin, task or set
    state: str
    detail: str
    flow: str = ""
    key: dict[str, str] = {}
    urgent: bool = True  # False for what an operator has chosen, and for what passes by itself


def concerns(status: Status) -> list[Concern]:
    flows = sorted(status.flows.items(), key=lambda pair: list(State).index(pair[1].state))
    found = [
        *_of_pumps(status),
        *(
            Concern("flow", name, flow.state, flow.reason, name, urgent=flow.state not in _HARMLESS)
            for name, flow in flows
            if flow.state not in (State.FLOWING, State.QUIET)
        ),
        *_of_workflow(status),
        *(
            Concern("dead", name, "dead", f"{flow.dead:,} dead item{'s' * (flow.dead > 1)}", name)
            for name, flow in sorted(flows, key=lambda pair: -pair[1].dead)
            if flow.dead
        ),
        *(concern for name, flow in flows for concern in _of_origins(name, flow)),
    ]
    return sorted(found, key=lambda concern: not concern.urgent)


_HARMLESS = (State.PAUSED, State.STARTING, State.STOPPED)


def _of_pumps(status: Status) -> Iterator[Concern]:
    for number in status.absent:
        yield Concern(
            "pump", f"instance {number}", "down", "It is starting, or does not answer: see the log."
        )
    for pump in status.pumps:
        name = f"{pump.host}, process {pump.pid}"
        if pump.journal_trouble:
            yield Concern("pump", name, "stuck", f"The journal cannot be written: {pump.journal_trouble}")
        if pump.reload_error:
            yield Concern(
                "pump", name, "refused", f"An edit of the settings was refused: {pump.reload_error}"
            )
        for task, advice in pump.stranded_tasks.items():
            yield Concern("task", task, "stuck", advice)


def _of_workflow(status: Status) -> Iterator[Concern]:
    errors = {job.task: job.error for job in status.jobs if job.state == "dead"}
    for task, counts in status.job_counts.items():
        if dead := counts["dead"]:
            detail = ": ".join(filter(None, (f"{dead:,} dead job{'s' * (dead > 1)}", errors.get(task))))
            yield Concern("task", task, "failed", detail)
    for late in status.late:
        detail = f"{describe(late.key)} was due {format_duration(max(1, round(status.time - late.due)))} ago"
        yield Concern("run", late.task, "late", detail.strip(), key=late.key)
    for task in status.paused_tasks:
        yield Concern("task", task, "paused", "paused by an operator", urgent=False)
    for each in status.expired_sets:
        detail = f"{describe(each.key)} has {each.have:,} of {each.required:,} members"
        yield Concern("set", each.name, "expired", detail, key=each.key)


def _of_origins(name: str, flow: FlowStatus) -> Iterator[Concern]:
    for origin in flow.origins:
        if origin.state == "paused":
            yield Concern("origin", origin.name, "paused", "paused by an operator", name, urgent=False)
        elif origin.state == "down" and origin.name not in flow.reason:
            yield Concern("origin", origin.name, "down", origin.trouble, name)
