"""The state of a running flow at one moment, as plain values. Status and metrics read nothing else of it."""

from collections.abc import Sequence
from typing import NamedTuple


class SourceSnapshot(NamedTuple):
    """One of a flow's sources."""

    name: str
    connected: bool
    standby: bool  # another pump reads it
    starting: bool  # its first attempt to connect is not over
    error: str  # why it is not connected
    backlog: int | None  # as it was last counted, if the source tells
    settling: bool  # its backlog is files that are still being written, so that nothing is overdue


class OriginSnapshot(NamedTuple):
    """An origin that has work, or that an operator has paused."""

    name: str  # empty for the items that need no server
    paused: bool = False  # by an operator
    error: str = ""  # why its circuit breaker is open
    transfers: int = 0
    receiving: bool = False  # whether bytes have come in the last moments


class TransferSnapshot(NamedTuple):
    """A download that is under way."""

    item: int
    path: str  # below the flow's directory
    url: str  # without secrets
    received: int  # bytes of the file, with those of an earlier try that it goes on from
    size: int | None
    speed: float  # bytes a second, since it began
    seconds: float
    connections: int


class PipelineSnapshot(NamedTuple):
    """A whole flow."""

    stopping: bool
    reached_limit: bool  # it has admitted its `max_messages`
    paused: bool  # by an operator
    blocked: str  # why it can start nothing, such as a full disk
    admitting: bool  # intake is between a take and its ack
    sources: list[SourceSnapshot]
    origins: list[OriginSnapshot]
    outputs: dict[str, str]  # by name: why it is away, or nothing
    claimed: int  # items under way
    oldest: str | None  # the announced path of the oldest of them
    transfers: Sequence[TransferSnapshot] = ()  # oldest first
    received: int = 0  # bytes from origins since the flow started, counted as they come

    @property
    def starting(self) -> bool:
        return any(source.starting for source in self.sources)
