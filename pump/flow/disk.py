"""A full disk halts the flow's downloads, and the backlog stays with the sources until there is room."""

import contextlib
import os

from pump.errors import UnavailableError
from pump.events import Event, Kind
from pump.flow.lanes import Lanes
from pump.flow.outage import Outage

FULL = "the disk is full"
ROOM = 1024 * 1024


class Disk:
    def __init__(self, lanes: Lanes) -> None:
        self.outage = Outage(self._probe, self._resume, lanes.road.events, lanes.road.flow.name, "disk")
        self._lanes = lanes
        self._root = ""

    def ran_out(self, root: str) -> None:
        """A write found no space. If there is room now, that file alone was too large, and the rest go on."""
        if self.outage.cause or _has_room(root):
            return
        self._root, road = root, self._lanes.road
        self.outage.begin(FULL)
        self._lanes.halt(FULL)
        road.events.emit(
            Event(Kind.ALARM, road.flow.name, root, f"{FULL}: downloads wait until there is room")
        )

    async def _probe(self) -> None:
        if not _has_room(self._root):
            raise UnavailableError(FULL)

    async def _resume(self) -> None:
        self._lanes.halt(FULL, halted=False)
        await self._lanes.hurry()


def _has_room(directory: str) -> bool:
    with contextlib.suppress(OSError):
        disk = os.statvfs(directory)
        return disk.f_bavail * disk.f_frsize >= min(ROOM, disk.f_blocks * disk.f_frsize // 10) and (
            disk.f_favail > 0 or disk.f_files == 0
        )
    return True
