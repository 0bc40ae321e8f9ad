"""A data directory that is full, unmounted or read-only is an outage: downloads wait until it is over."""

import errno
import socket

from pump.background import in_thread
from pump.errors import DirectoryError, Interrupted, UnavailableError
from pump.events import Event, Kind
from pump.flow.lane import FULL
from pump.flow.lanes import Lanes
from pump.flow.outage import Outage
from pump.journal import Journal
from pump.journal.notes import Notes
from pump.mounts import Mounts, file_system_of, is_read_only, read_only

ROOM = 1024 * 1024


def mount_notes(journal: Journal, flow: str) -> Notes:
    """Where a flow's mounts on this host are remembered. A container with its own journal may be renamed."""
    return journal.notes(f"mounts {flow} {socket.gethostname() if journal.shared else ''}")


class Disk:
    """Halts a flow's lanes while its directory cannot be written to."""

    def __init__(self, lanes: Lanes, mounts: Mounts) -> None:
        self.outage = Outage(self._probe, self._resume, lanes.road.events, lanes.road.flow.name, "disk")
        self._lanes = lanes
        self._mounts = mounts
        self._directory = ""
        self._halts: set[str] = set()

    async def check_roots(self) -> None:
        """Learn the mounts of the flow's directories, and say at once if one has gone."""
        for root in map(str, self._lanes.road.flow.roots):
            try:
                await self._mounts.require(root)
            except DirectoryError as error:
                self._halt(root, str(error))

    async def on_error(self, directory: str, error: Exception) -> Exception:
        """Begin an outage if this error shows one. Return what the item fails with."""
        if is_read_only(error):
            error = read_only(directory)
        if isinstance(error, DirectoryError):
            self._halt(error.directory, str(error))
            return Interrupted()
        # If there is room now, that file alone was too large, and the rest go on.
        if isinstance(error, OSError) and error.errno == errno.ENOSPC and not await _has_room(directory):
            self._halt(directory, FULL)
        return error

    def _halt(self, directory: str, cause: str) -> None:
        if cause in self._halts or self._halts - {FULL}:
            return
        self._directory, road = directory, self._lanes.road
        self._halts.add(cause)
        self.outage.begin(cause)
        self._lanes.halt(cause)
        detail = f"{FULL}: downloads wait until there is room" if cause == FULL else f"files wait: {cause}"
        road.events.emit(Event(Kind.ALARM, road.flow.name, directory, detail))

    async def _probe(self) -> None:
        await self._mounts.load()
        await self._mounts.require(self._directory)
        if self._halts == {FULL} and not await _has_room(self._directory):
            raise UnavailableError(FULL)

    async def _resume(self) -> None:
        while self._halts:
            self._lanes.halt(self._halts.pop(), halted=False)
        await self._lanes.hurry()


async def _has_room(directory: str) -> bool:
    if not (disk := await in_thread(file_system_of, directory)):
        return True
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    return free >= min(ROOM, size // 10) and (disk.f_favail > 0 or disk.f_files == 0)
