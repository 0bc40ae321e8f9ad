"""Why an item waits, in words."""

import msgspec

from pump.config.quantities import format_duration
from pump.item import LOCAL, ORDER, TURN
from pump.journal.items.admin import ListedItem
from pump.monitor.status import FlowStatus, State, Status


def with_reason(item: ListedItem, status: Status) -> ListedItem:
    if item.state == "dead" or not item.flow:
        return item
    reason = _reason(item, status.flows.get(item.flow, FlowStatus()), status)
    return msgspec.structs.replace(item, reason=reason)


def _reason(item: ListedItem, flow: FlowStatus, status: Status) -> str:
    if not status.running:
        return "pump is not running"
    if item.running:
        return "it is under way" + _progress(item, flow)
    if flow.state in (State.PAUSED, State.STOPPED):
        return (
            f"its flow is {flow.reason or flow.state}"
            if flow.state is State.PAUSED
            else "no pump runs its flow"
        )
    if held := _held_by_servers(item, flow):
        return held
    if item.step in (ORDER, TURN):
        return "an earlier file at the same path, or a related one, goes first"
    if flow.state is State.STUCK:
        return f"its flow is stuck: {flow.reason}"
    if item.next_try and (wait := item.next_try - status.time) > 0:
        return f"its next attempt is in {format_duration(max(1, round(wait)))}"
    return "it is in the queue, behind other files"


def _progress(item: ListedItem, flow: FlowStatus) -> str:
    for transfer in flow.transfers:
        if transfer.item == item.id:
            whole = "" if transfer.size is None else f" of {transfer.size:,}"
            return f": {transfer.received:,}{whole} bytes so far"
    return ""


def _held_by_servers(item: ListedItem, flow: FlowStatus) -> str:
    held = {
        origin.name: "paused by an operator" if origin.state == "paused" else f"down: {origin.trouble}"
        for origin in flow.origins
        if origin.state != "up"
    }
    if item.origins and all(name in held for name in item.origins):
        return "; ".join(f"its origin {name} is {held[name]}" for name in item.origins)
    away = [output for output in flow.outputs if output.trouble and LOCAL in item.origins]
    return "; ".join(f"the output {output.name} is down: {output.trouble}" for output in away)
