"""Keeps a flow from feeding on what it writes."""

import dataclasses
import os
from pathlib import Path

from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.errors import SettingsError


def outputs_in(flow: Flow, place: Endpoint) -> tuple[str, ...]:
    """The directories below a watched or polled place that the flow writes in. Each ends with a slash."""
    place = _real(place)
    inside = (output.path for output in _outputs(flow) if place.covers(output))
    return tuple(f"{os.path.relpath(path or '/', place.path or '/')}/" for path in inside)


def refuse_loops(flow: Flow, place: Endpoint, state: Path) -> None:
    """Raise SettingsError where leaving a subdirectory out is no cure."""
    for output in _outputs(flow):
        if output.covers(_real(place)):
            raise SettingsError(
                f"it would write its files to {output}, and so over those that it reads from {place}: "
                "give it another directory, or set download = false to use them where they are"
            )
    if _real(place).covers(_real(Endpoint("file", path=str(state)))):
        raise SettingsError(
            f"it would announce pump's own state ({state}) from {place}: "
            'give the files a directory of their own, such as "outgoing"'
        )


def _outputs(flow: Flow) -> list[Endpoint]:
    roots = (Endpoint("file", path=str(root)) for root in flow.roots)
    return [_real(output) for output in (*roots, *(send.url for send in flow.send))]


def _real(url: Endpoint) -> Endpoint:
    return dataclasses.replace(url, host="", path=os.path.realpath(url.path)) if url.scheme == "file" else url
