"""Which queue each of a flow's broker sources uses, and which of its bindings have gone stale."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import msgspec

from pump.brokers.base import Binding


@dataclass(frozen=True, slots=True)
class QueueRequest:
    """What one source asks of a broker."""

    queue: str | None
    bindings: frozenset[Binding]


class QueueRecord(msgspec.Struct, frozen=True):
    """What is remembered of a queue."""

    wanted: frozenset[Binding] = frozenset()
    stale: frozenset[Binding] = frozenset()


def name_queues(
    requests: Sequence[QueueRequest], records: Mapping[str, QueueRecord], default: str
) -> list[str]:
    """A queue for each request. The default ones are `default`, `default.2` and so on.

    A source keeps the queue that has its topics, and so its backlog, when others are added, removed or moved.
    """
    names = {at: request.queue for at, request in enumerate(requests) if request.queue}
    likeness = sorted(
        (request.bindings != record.wanted, -len(request.bindings & record.wanted), at, name)
        for at, request in enumerate(requests)
        for name, record in records.items()
        if _is_default(name, default)
    )
    for _, _, at, name in likeness:
        if at not in names and name not in names.values():
            names[at] = name
    fresh = (default if number == 1 else f"{default}.{number}" for number in count(1))
    unused = (name for name in fresh if name not in names.values())
    return [names.get(at) or next(unused) for at in range(len(requests))]


def drainable(
    requests: Sequence[QueueRequest],
    in_use: Collection[str],
    records: Mapping[str, QueueRecord],
    default: str,
) -> dict[str, int]:
    """The queues that are no longer in use and may be drained, each with the request that takes its backlog.

    Only a default name shows that nobody else reads a queue, and only a source with all of its topics is
    sure to want what it holds.
    """
    return {
        name: at
        for name, record in records.items()
        if name not in in_use and _is_default(name, default)
        for at, request in reversed(list(enumerate(requests)))
        if record.wanted <= request.bindings
    }


def _is_default(name: str, default: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(default)}(\.\d+)?", name))


def revise(
    requests: Sequence[QueueRequest], names: Sequence[str], records: Mapping[str, QueueRecord]
) -> dict[str, QueueRecord]:
    """The records of these queues, once what nobody asks for any more is marked stale."""
    wanted: dict[str, frozenset[Binding]] = {}
    for request, name in zip(requests, names, strict=True):
        wanted[name] = wanted.get(name, frozenset()) | request.bindings
    revised = {}
    for name, bindings in wanted.items():
        before = records.get(name, QueueRecord())
        revised[name] = QueueRecord(bindings, (before.wanted | before.stale) - bindings)
    return revised
