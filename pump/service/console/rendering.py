"""Templates, and the functions that they format with. Every value is escaped, so a feed's text stays text."""

import functools
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
import msgspec

from pump.config.triggers import describe
from pump.monitor.charts import Point
from pump.monitor.names import readable

_TONES = {
    "good": ("flowing", "up", "delivered", "complete", "done"),
    "busy": ("running", "under way", "queued", "open"),
    "warn": ("paused", "starting", "draining", "failing", "held", "cancelled", "stopped"),
    "bad": ("stuck", "disconnected", "overdue", "down", "dead", "refused", "expired", "failed", "late"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


class Plot(NamedTuple):
    """The lines of a chart as SVG paths, in a square of 100, and the value at its top."""

    top: float
    lines: dict[str, str]


def render(template: str, values: Mapping[str, object]) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pump.monitor", "page/templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"link": _link, "plot": _plot}
    environment.filters |= {
        "number": _number,
        "size": _size,
        "duration": _duration,
        "clock": _clock,
        "readable": readable,
        "describe": describe,
        "tone": lambda word: _TONE_OF.get(word, ""),
        "plain": msgspec.to_builtins,
    }
    return environment


def _link(page: str, key: Mapping[str, str] | None = None, **parameters: object) -> str:
    """A relative address, so that the console also works below a proxy's path."""
    pairs = [(name, value) for name, value in parameters.items() if value]
    pairs += [("key", f"{field}={value}") for field, value in (key or {}).items()]
    return f"{page}?{urlencode(pairs)}" if pairs else page


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}"
        if value >= 100 or value == int(value)
        else f"{value:.3g}"
        if value >= 1
        else f"{value:.2g}"
    )


def _size(value: float) -> str:
    power = min(4, int(math.log10(max(1, value)) // 3))
    return f"{_number(value / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1:
        return f"{max(0, seconds) * 1000:.0f} ms"
    size, unit = next((u for u in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * u[0]), (1, "s"))
    return f"{_number(round(seconds / size, 1 if seconds / size < 10 else 0))} {unit}"


def _clock(when: float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(when, UTC).strftime(form) if when else "-"


def _plot(points: Sequence[Point], fields: Sequence[str], least: float) -> Plot:
    columns = {field: [getattr(point, field) for point in points] for field in fields}
    highest = max([least, *(value for column in columns.values() for value in column if value)])
    magnitude = 10 ** math.floor(math.log10(highest))
    top = next(step * magnitude for step in (1, 2, 4, 6, 8, 10) if step * magnitude >= highest)
    return Plot(top, {field: _path(column, top) for field, column in columns.items()})


def _path(values: Sequence[float | None], top: float) -> str:
    """The line has a gap where there is no value, and a lone value is a dot."""
    parts = []
    for place, value in enumerate(values):
        if value is not None:
            spot = f"{100 * place / (len(values) - 1):.2f},{100 - 100 * value / top:.1f}"
            parts.append(f"L{spot}" if place and values[place - 1] is not None else f"M{spot}h0")
    return "".join(parts)
