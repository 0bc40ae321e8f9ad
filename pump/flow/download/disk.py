"""A data directory that is full, unmounted or read-only is an outage: downloads wait until it is over."""

import errno
import socket

from pump.background import in_thread
from pump.config.flow import Flow
from pump.errors import DirectoryError, Interrupted, UnavailableError
from pump.events import Event, Events, Kind
from pump.flow.breaker import CircuitBreaker
from pump.flow.origins.policy import FULL
from pump.flow.origins.scheduler import OriginScheduler
from pump.fs.mounts import Mounts, file_system_of, is_read_only, read_only
from pump.journal import Journal
from pump.journal.kv import KeyValueStore, namespaces_starting_with

ROOM = 1024 * 1024


def mount_store(journal: Journal, flow: str) -> KeyValueStore:
    """Return where a flow's mounts on this host are remembered. A lone pump's host may change its name."""
    return journal.store(f"mounts {flow} {_host(journal)}")


async def inherit_mounts(journal: Journal, flow: str) -> None:
    """Let a new flow know the mounts that others have written to. It may be one of them, renamed."""
    for namespace in await namespaces_starting_with(journal.database, "mounts "):
        if namespace.endswith(f" {_host(journal)}"):
            await mount_store(journal, flow).write(await journal.store(namespace).read())


def _host(journal: Journal) -> str:
    return socket.gethostname() if journal.shared else ""


class Disk:
    """Halts a flow while its directory cannot be written to."""

    def __init__(self, flow: Flow, events: Events, scheduler: OriginScheduler, mounts: Mounts) -> None:
        self._flow = flow
        self._events = events
        self._scheduler = scheduler
        self._mounts = mounts
        self._breaker = CircuitBreaker(self._probe, self._resume, events, flow.name, "disk")
        self._directory = ""
        self._halts: set[str] = set()

    async def run(self) -> None:
        """Learn the mounts of the flow's directories, then wait out each outage."""
        for root in map(str, self._flow.roots):
            try:
                await self._mounts.require(root)
            except DirectoryError as error:
                self._halt(root, str(error))
        await self._breaker.run()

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
        self._directory = directory
        self._halts.add(cause)
        self._breaker.open(cause)
        self._scheduler.halt(cause)
        detail = f"{FULL}: downloads wait until there is room" if cause == FULL else f"files wait: {cause}"
        self._events.emit(Event(Kind.ALARM, self._flow.name, directory, detail))

    async def _probe(self) -> None:
        await self._mounts.load()
        await self._mounts.require(self._directory)
        if self._halts == {FULL} and not await _has_room(self._directory):
            raise UnavailableError(FULL)

    async def _resume(self) -> None:
        while self._halts:
            self._scheduler.halt(self._halts.pop(), halted=False)
        await self._scheduler.retry_now()


async def _has_room(directory: str) -> bool:
    if not (disk := await in_thread(file_system_of, directory)):
        return True
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    return free >= min(ROOM, size // 10) and (disk.f_favail > 0 or disk.f_files == 0)
