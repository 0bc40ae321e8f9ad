"""How far each running transfer has come."""

import time

from pump.config.endpoint import redact
from pump.flow.snapshot import TransferSnapshot
from pump.item import WorkItem


class Transfers:
    """The running transfers of one flow, and the bytes that all of its transfers have received."""

    def __init__(self) -> None:
        self.running: dict[Progress, None] = {}  # oldest first
        self.received = 0

    def snapshot(self) -> list[TransferSnapshot]:
        return [progress.snapshot() for progress in self.running if not progress.is_waiting]


class Progress:
    """One transfer's counts. It shows in its flow's snapshots for the length of a `with` block."""

    __slots__ = ("_began", "_fetched", "_item", "_transfers", "connections", "is_waiting", "received", "size")

    def __init__(self, transfers: Transfers, item: WorkItem, size: int | None) -> None:
        self.size = size
        self.received = 0  # what is there of the file, from earlier claims too
        self.connections = 1
        self.is_waiting = False  # for its first turn at the remote
        self._transfers = transfers
        self._item = item
        self._began = time.monotonic()
        self._fetched = 0

    def __enter__(self) -> "Progress":
        self._transfers.running[self] = None
        return self

    def __exit__(self, *exception: object) -> None:
        del self._transfers.running[self]

    def on_turn(self) -> None:
        if self.is_waiting:
            self.is_waiting, self._began = False, time.monotonic()

    def add(self, n_bytes: int) -> None:
        self.received += n_bytes
        self._fetched += n_bytes
        self._transfers.received += n_bytes

    def snapshot(self) -> TransferSnapshot:
        item, seconds = self._item, time.monotonic() - self._began
        speed = self._fetched / seconds if seconds else 0.0
        return TransferSnapshot(
            item.id,
            item.local_path,
            redact(item.url),
            self.received,
            self.size,
            speed,
            seconds,
            self.connections,
        )
