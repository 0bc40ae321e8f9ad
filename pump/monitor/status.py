"""How a pump is doing, as values: one snapshot for each pump, and the status that they add up to."""

import functools
import logging
from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec

from pump.events import VERDICTS, Kind
from pump.journal import Journal
from pump.journal.items.admin import Counts
from pump.journal.workflow.deadlines import Deadline
from pump.journal.workflow.job_admin import JobView

NAMESPACE = "status"  # the journal's notes that hold the snapshots, by pump
SAVE_INTERVAL = 3.0
PRESUMED_GONE = 20.0  # a pump that shares the journal, and has saved no snapshot for this long

logger = logging.getLogger("pump")


class State(StrEnum):
    """A flow's state, in one word. From the worst to the best."""

    STUCK = "stuck"  # it has work and makes no progress
    DISCONNECTED = "disconnected"  # a source or an output is away
    OVERDUE = "overdue"  # quiet for longer than `expect_every`, or a run is past its `deadline`
    STARTING = "starting"
    STOPPED = "stopped"
    PAUSED = "paused"
    FLOWING = "flowing"
    QUIET = "quiet"

    @property
    def healthy(self) -> bool:
        return self in (State.PAUSED, State.FLOWING, State.QUIET)


class Peer(msgspec.Struct, frozen=True):
    """A source, an origin or an output."""

    name: str
    state: str  # "up", "down", "paused" or "standby"
    trouble: str = ""
    backlog: int | None = None  # of a source that tells
    transfers: int = 0  # from an origin, under way


class TransferStatus(msgspec.Struct, frozen=True):
    """A download that is under way."""

    item: int
    url: str
    received: int
    size: int | None
    bytes_per_second: float
    seconds: float


class FlowStatus(msgspec.Struct, kw_only=True):
    """How one flow stands."""

    state: State = State.STOPPED
    reason: str = ""
    connected: bool = False
    paused: bool = False  # by an operator, even if its state is a worse one
    backlog: int | None = None
    waiting: int = 0
    dead: int = 0

    # Since the journal was created.
    received: int = 0
    accepted: int = 0
    rejected: int = 0
    skipped: int = 0
    duplicate: int = 0
    stale: int = 0
    refused: int = 0
    delivered: int = 0
    declined: int = 0
    superseded: int = 0
    retries: int = 0
    bytes: int = 0

    received_per_second: float = 0.0
    delivered_per_second: float = 0.0
    bytes_per_second: float = 0.0
    lag: float | None = None
    last_received_at: float | None = None
    last_delivered_at: float | None = None
    last_file: str | None = None

    sources: list[Peer] = []
    origins: list[Peer] = []
    outputs: list[Peer] = []
    origins_left_out: int = 0  # those in trouble are listed first
    transfers: list[TransferStatus] = []  # the longest


COUNTED = tuple(kind.value for kind in (*VERDICTS, Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED))
_TOTALS = (*COUNTED, "received", "retries", "bytes")
_RATES = ("received_per_second", "delivered_per_second", "bytes_per_second")


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """One running pump process."""

    host: str
    pid: int
    started_at: float
    draining: bool = False
    journal_trouble: str = ""
    reload_error: str = ""  # why the settings file is not what is running
    flows: tuple[str, ...] = ()  # those of its settings
    tasks: tuple[str, ...] = ()
    stranded_flows: dict[str, str] = {}  # those with waiting items that no running pump has, and what to do
    stranded_tasks: dict[str, str] = {}  # the same for tasks and their jobs
    late: list[Deadline] = []  # the runs that have missed their deadline


class Snapshot(msgspec.Struct, frozen=True):
    """One pump's part of the status. One pump's own share."""

    process: Process | None  # None once it has stopped
    flows: dict[str, FlowStatus]
    time: float = 0.0


class OpenSet(msgspec.Struct, frozen=True):
    """A set that still lacks files."""

    name: str
    key: dict[str, str]
    have: int
    required: int
    deadline: float | None


class Status(msgspec.Struct, kw_only=True):
    """How all of a pump's flows, tasks and processes stand."""

    running: bool
    healthy: bool
    state: State  # the worst of the flows'
    time: float
    pumps: list[Process]
    flows: dict[str, FlowStatus]
    absent: list[int] = []  # the instances of this `pump run` that do not answer
    sets: list[OpenSet] = []
    jobs: list[JobView] = []  # the running, then the dead, then the waiting
    job_counts: dict[str, dict[str, int]] = {}  # by task and state, of all: `jobs` has only the first
    set_counts: dict[str, int] = {}  # by state
    expired_sets: list[OpenSet] = []  # of the last two days
    late: list[Deadline] = []
    paused_tasks: list[str] = []

    def lacking(self, absent: list[int]) -> "Status":
        """A pump is not healthy while one of its instances is away."""
        if not absent:
            return self
        state = State.STARTING if self.healthy or not self.running else self.state
        return msgspec.structs.replace(self, absent=absent, healthy=False, state=state)


async def saved_snapshots(journal: Journal, now: float) -> dict[str, Snapshot]:
    """By pump. One that was killed could not say that it has stopped."""
    snapshots = {}
    for pump, note in (await journal.store(NAMESPACE).read()).items():
        try:
            saved = msgspec.json.decode(note, type=Snapshot)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:
            _warn_once(f"the saved counters of {pump} cannot be decoded, and are left out ({error})")
            continue
        alive = journal.shared and now - saved.time < PRESUMED_GONE
        snapshots[pump] = saved if alive else Snapshot(None, saved.flows, saved.time)
    return snapshots


@functools.cache
def _warn_once(text: str) -> None:
    logger.warning(text)


def merge(
    snapshots: Sequence[Snapshot], names: Sequence[str], counts: Mapping[str, Counts], now: float
) -> Status:
    """The status of these flows, and of any other that has left items in the journal."""
    pumps = [snapshot.process for snapshot in snapshots if snapshot.process]
    stranded = {name: reason for pump in pumps for name, reason in pump.stranded_flows.items()}
    flows = {}
    for name in dict.fromkeys([*names, *counts]):
        having = [snapshot for snapshot in snapshots if name in snapshot.flows]
        shares = [each.flows[name] for each in having if each.process]
        flow = flows[name] = _present([share for share in shares if share.state is not State.STOPPED])
        _add_past(flow, [each.flows[name] for each in having])
        flow.waiting, flow.dead = counts.get(name, Counts())
        if name in stranded and flow.waiting:
            flow.state, flow.reason = State.STUCK, stranded[name]
        elif name not in names and flow.state is State.STOPPED:
            flow.reason = "it is not in the settings, but the journal has items of it"
    states = [flows[name].state for name in names] or [State.QUIET]
    if any(pump.journal_trouble or pump.stranded_tasks for pump in pumps) or any(
        flows[name].waiting for name in stranded.keys() & flows.keys()
    ):
        states.append(State.STUCK)
    if late := next((pump.late for pump in pumps if pump.late), []):
        states.append(State.OVERDUE)
    state = min(states, key=list(State).index) if pumps else State.STOPPED
    return Status(
        running=bool(pumps), healthy=state.healthy, state=state, time=now, pumps=pumps, flows=flows, late=late
    )


def _present(shares: Sequence[FlowStatus]) -> FlowStatus:
    """What only running pumps can tell."""
    if not shares:
        return FlowStatus()
    worst = min(shares, key=lambda share: list(State).index(share.state))
    flow = FlowStatus(
        state=worst.state,
        reason=worst.reason,
        connected=all(share.connected for share in shares),
        paused=any(share.paused for share in shares),
        backlog=max((share.backlog for share in shares if share.backlog is not None), default=None),
        lag=max((share.lag for share in shares if share.lag is not None), default=None),
        sources=_peers([peer for share in shares for peer in share.sources]),
        origins=_peers([peer for share in shares for peer in share.origins]),
        origins_left_out=max(share.origins_left_out for share in shares),
        transfers=sorted((t for share in shares for t in share.transfers), key=lambda t: -t.seconds),
        outputs=_peers([peer for share in shares for peer in share.outputs]),
    )
    for rate in _RATES:
        setattr(flow, rate, sum(getattr(share, rate) for share in shares))
    return flow


def _add_past(flow: FlowStatus, shares: Sequence[FlowStatus]) -> None:
    for total in _TOTALS:
        setattr(flow, total, sum(getattr(share, total) for share in shares))
    flow.last_received_at = max(filter(None, (share.last_received_at for share in shares)), default=None)
    latest = max(shares, key=lambda share: share.last_delivered_at or 0, default=flow)
    flow.last_delivered_at, flow.last_file = latest.last_delivered_at, latest.last_file


def _peers(peers: Sequence[Peer]) -> list[Peer]:
    """Each once, as the pump that has the most trouble with it sees it."""
    merged: dict[str, Peer] = {}
    for peer in sorted(peers, key=lambda peer: ("down", "paused", "up", "standby").index(peer.state)):
        first = merged.get(peer.name)
        merged[peer.name] = (
            msgspec.structs.replace(first, transfers=first.transfers + peer.transfers) if first else peer
        )
    return list(merged.values())
