"""Durations, sizes and counts, as people write them."""

import re
from datetime import timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES = {"b": 1} | {
    f"{prefix}{binary}b": (1024 if binary else 1000) ** power
    for power, prefix in enumerate("kmgt", start=1)
    for binary in ("", "i")
}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def parse_duration(value: object) -> float:
    """Seconds, from "90s", "1h30m", a number of seconds or a timedelta."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}"
    text = str(value).lower()
    parts = _QUANTITY.findall(text)
    if not parts or _QUANTITY.sub("", text) or any((unit or "s") not in _SECONDS for _, unit in parts):
        raise ValueError(f'"{value}" is not a duration: write it like "90s", "10m", "24h" or "7d"')
    return sum(float(number) * _SECONDS[unit or "s"] for number, unit in parts)


def parse_shift(text: str) -> timedelta:
    """How far a template moves a time, from "-1d", "+6h" or "6h"."""
    shift = timedelta(seconds=parse_duration(text.lstrip("+-")))
    return -shift if text.startswith("-") else shift


def format_duration(seconds: float) -> str:
    """A duration for people, in the largest unit that suits it."""
    for unit in ("d", "h", "m"):
        if abs(seconds) >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.3g}{unit}"
    return f"{seconds:.3g}s" if abs(seconds) >= 1 else f"{seconds * 1000:.0f}ms"


def parse_size(value: object) -> int:
    """Bytes, from "2GiB", "500kB" or a number of bytes."""
    found = _QUANTITY.fullmatch(str(value).lower())
    if not found or (found[2] or "b") not in _BYTES:
        raise ValueError(f'"{value}" is not a size: write it like "500kB" or "2GiB"')
    return int(float(found[1]) * _BYTES[found[2] or "b"])


def format_count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 file" and "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
