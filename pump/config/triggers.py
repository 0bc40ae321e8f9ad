"""The keys of tasks and sets, and lists of values for their fields."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

Key = dict[str, str]

MOST_COMBINATIONS = 100_000
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})(?:/([1-9]\d*))?")


def expand(values: object) -> tuple[str, ...]:
    """A list as texts, with each "001..048" or "0..240/6" written out."""
    texts: list[str] = []
    for value in values if isinstance(values, list | tuple) else [values]:
        if not isinstance(value, str | int | float):
            raise ValueError('expected a list of texts or numbers, or a range such as "001..048"')
        if found := _RANGE.fullmatch(str(value)):
            numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
            if not 0 < len(numbers) <= MOST_COMBINATIONS:
                raise ValueError(
                    f'the range "{value}" must rise, and hold at most {MOST_COMBINATIONS:,} values'
                )
            texts += [str(number).zfill(len(found[1])) for number in numbers]
        else:
            texts.append(str(value))
    if not texts:
        raise ValueError("the list is empty")
    return tuple(dict.fromkeys(texts))


def combinations(axes: Mapping[str, Sequence[str]]) -> list[Key]:
    """Every way to give each field one of its values."""
    if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
        raise ValueError(f"these values make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def comparable(key: Mapping[str, str]) -> Key:
    """A key as joins see it: 2025-01-31 and 20250131 are one date."""
    return {name: value.replace("-", "") if name == "date" else value for name, value in sorted(key.items())}


def agree(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether two keys are alike in the fields that they share."""
    one, other = comparable(one), comparable(other)
    return all(other.get(name, value) == value for name, value in one.items())


def describe(key: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in key.items())
