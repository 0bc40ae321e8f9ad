"""Uploading a delivered file."""

from pump.config.flow import Flow
from pump.flow.outlet import Outlet
from pump.transfer import Clients


def destinations(flow: Flow, clients: Clients) -> list[Outlet]:
    return []
