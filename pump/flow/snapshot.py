"""The state of a running flow at one moment, as plain values. Status and metrics read nothing else of it."""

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

    @property
    def starting(self) -> bool:
        return any(source.starting for source in self.sources)
