"""Which queue each of a flow's broker sources uses, and which of its bindings have gone stale."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import msgspec

from pump.brokers.base import Binding


@dataclass(frozen=True, slots=True)
class Wish:
    """What one source asks of a broker."""

    queue: str | None
    bindings: frozenset[Binding]


class Record(msgspec.Struct, frozen=True):
    """What is remembered of a queue."""

    wanted: frozenset[Binding] = frozenset()
    stale: frozenset[Binding] = frozenset()


def name_queues(wishes: Sequence[Wish], records: Mapping[str, Record], default: str) -> list[str]:
    """A queue for each wish. The default ones are `default`, `default.2` and so on.

    A source keeps the queue that has its topics, and so its backlog, when others are added, removed or moved.
    """
    names = {at: wish.queue for at, wish in enumerate(wishes) if wish.queue}
    likeness = sorted(
        (wish.bindings != record.wanted, -len(wish.bindings & record.wanted), at, name)
        for at, wish in enumerate(wishes)
        for name, record in records.items()
        if _is_default(name, default)
    )
    for _, _, at, name in likeness:
        if at not in names and name not in names.values():
            names[at] = name
    fresh = (default if number == 1 else f"{default}.{number}" for number in count(1))
    unused = (name for name in fresh if name not in names.values())
    return [names.get(at) or next(unused) for at in range(len(wishes))]


def heirs(
    wishes: Sequence[Wish], in_use: Collection[str], records: Mapping[str, Record], default: str
) -> dict[str, int]:
    """The queues that are no longer in use and may be drained, each with the wish that takes its backlog.

    Only a default name shows that nobody else reads a queue, and only a source with all of its topics is
    sure to want what it holds.
    """
    return {
        name: at
        for name, record in records.items()
        if name not in in_use and _is_default(name, default)
        for at, wish in reversed(list(enumerate(wishes)))
        if record.wanted <= wish.bindings
    }


def _is_default(name: str, default: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(default)}(\.\d+)?", name))


def revise(wishes: Sequence[Wish], names: Sequence[str], records: Mapping[str, Record]) -> dict[str, Record]:
    """The records of these queues, once what nobody wishes for any more is marked stale."""
    wanted: dict[str, frozenset[Binding]] = {}
    for wish, name in zip(wishes, names, strict=True):
        wanted[name] = wanted.get(name, frozenset()) | wish.bindings
    revised = {}
    for name, bindings in wanted.items():
        before = records.get(name, Record())
        revised[name] = Record(bindings, (before.wanted | before.stale) - bindings)
    return revised
