"""One flow's rates, state and alarms, from a look at it each second. It is told the time."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.events import Event, Kind
from pump.flow.snapshot import PipelineSnapshot
from pump.journal.items.admin import Counts
from pump.monitor.counters import FlowCounters
from pump.monitor.status import COUNTED, FlowStatus, Peer, State, TransferStatus

RATE_SAMPLES = 30
MANY_FAILURES = 10  # files in a row; fewer may be those files' own fault
MOST_ORIGINS = 100
MOST_TRANSFERS = 50
UNREACHABLE_AFTER = 15.0  # long enough for a server to restart
_PROGRESS = (Kind.LANDED, Kind.STEP_DONE, Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED, Kind.JOB_STARTED)


class Sample(NamedTuple):
    """A flow's counters at one moment."""

    time: float
    received: int
    delivered: int
    transferred: int
    lag_sum: float
    lag_count: int


class Rates(NamedTuple):
    """A flow's rates. Between two samples: so many a second, and the mean lag."""

    time: float
    received: float
    delivered: float
    transferred: float
    lag: float | None

    @classmethod
    def between(cls, then: Sample, now: Sample) -> "Rates":
        seconds = max(now.time - then.time, 1.0)
        timed = now.lag_count - then.lag_count
        return cls(
            round(now.time, 1),
            round((now.received - then.received) / seconds, 2),
            round((now.delivered - then.delivered) / seconds, 2),
            round((now.transferred - then.transferred) / seconds),
            round((now.lag_sum - then.lag_sum) / timed, 3) if timed else None,
        )


class FlowHealth:
    """Works out one flow's state and rates from its snapshots and counters."""

    def __init__(self, name: str, counters: FlowCounters, before: FlowStatus, now: float) -> None:
        self.name = name
        self.counters = counters  # of this run
        self.samples = deque([self._sample(now)], maxlen=RATE_SAMPLES)
        self.expect_every: float | None = None
        self._before = before  # where earlier runs left the counts
        self._received_at = before.last_received_at
        self._expected_from = now
        self._delay = 0.0
        self._progress = 0
        self._moved_at = self._failing_from = now  # each keeps up with the clock while all is well
        self._alarmed = ""
        self._streamed = 0  # as the pipeline last said
        self._lag: float | None = None

    def _sample(self, now: float) -> Sample:
        counters = self.counters
        delivered = counters.counts[Kind.DELIVERED]
        return Sample(
            now, counters.received, delivered, counters.streamed, counters.lag_sum, counters.lag_count
        )

    def _rates(self, sample: Sample) -> Rates:
        return Rates.between(self.samples[0], sample)

    def _latest_lag(self, sample: Sample) -> float | None:
        """The mean over the time that ends with the last delivery, so that no one file stands for all."""
        return self._rates(sample).lag if sample.lag_count > self.samples[-1].lag_count else self._lag

    def look(self, pipeline: PipelineSnapshot | None, now: float, *, in_a_job: bool) -> None:
        """Take a sample. A job has a time limit of its own, so a flow that is `in_a_job` is not stuck."""
        self._expected_from, self._moved_at, self._failing_from = (
            min(since, now) for since in (self._expected_from, self._moved_at, self._failing_from)
        )  # the clock may have stepped back
        if pipeline:  # after a reload, it counts from 0 again
            gain = pipeline.received - self._streamed
            self.counters.streamed += gain if gain >= 0 else pipeline.received
            self._streamed = pipeline.received
        sample = self._sample(now)
        arrived = sample.received > self.samples[-1].received
        self._lag = self._latest_lag(sample)
        self.samples.append(sample)
        if arrived:
            self._received_at = now
        paused = pipeline is None or pipeline.paused
        if arrived or paused:
            self._expected_from = now
        progress = sum(self.counters.counts[kind] for kind in _PROGRESS)
        moved = in_a_job or progress > self._progress
        if paused or moved or not (pipeline and _is_held_up(pipeline, arrived)):
            self._progress, self._moved_at = progress, now
        if paused or self.counters.failed_in_a_row < MANY_FAILURES:
            self._failing_from = now

    def share(self, heard: float, delay: float) -> None:
        """When another pump last received something, and how long such news may take to come."""
        self._expected_from, self._delay = max(self._expected_from, heard), delay

    def status(
        self, pipeline: PipelineSnapshot | None, journal_error: str, stuck_after: float, now: float
    ) -> FlowStatus:
        counters, before, sample = self.counters, self._before, self._sample(now)
        rates = self._rates(sample)
        last = counters.last_delivered
        flow = FlowStatus(
            state=State.STARTING,
            received=before.received + sample.received,
            retries=before.retries + counters.counts[Kind.RETRY],
            bytes=before.bytes + counters.transferred,
            received_per_second=rates.received,
            delivered_per_second=rates.delivered,
            bytes_per_second=rates.transferred,
            lag=self._latest_lag(sample),
            last_received_at=now if sample.received > self.samples[-1].received else self._received_at,
            last_delivered_at=last.time if last else before.last_delivered_at,
            last_file=last.path or last.subject if last else before.last_file,
        )
        for name in COUNTED:
            setattr(flow, name, getattr(before, name) + counters.counts[Kind(name)])
        if pipeline:
            flow.paused = pipeline.paused
            _describe_peers(flow, pipeline)
            flow.state, flow.reason = self._state(flow, pipeline, journal_error, stuck_after, now)
        return flow

    def _state(
        self, flow: FlowStatus, pipeline: PipelineSnapshot, journal_error: str, stuck_after: float, now: float
    ) -> tuple[State, str]:
        if pipeline.stopping:
            return State.QUIET, "it has done its max_messages" if pipeline.reached_limit else "stopping"
        if blocked := journal_error or pipeline.blocked:
            return State.STUCK, blocked
        if pipeline.paused:
            return State.PAUSED, "paused by an operator"
        if away := [peer for peer in (*flow.sources, *flow.outputs) if peer.trouble]:
            return State.DISCONNECTED, _trouble_of(away[0])
        if pipeline.starting:
            return State.STARTING, "connecting"
        if stall := self._stall(flow, pipeline, stuck_after, now):
            return State.STUCK, stall
        if (silence := self._silence(now)) and flow.last_received_at != now:
            return State.OVERDUE, silence
        busy = flow.received_per_second or flow.delivered_per_second or pipeline.claimed
        return State.FLOWING if busy else State.QUIET, ""

    def _silence(self, now: float) -> str:
        """Say so if nothing has come for longer than `expect_every`."""
        overdue = self.expect_every and now - self._expected_from > self.expect_every + self._delay
        return f"nothing received for over {format_duration(self.expect_every or 0)}" if overdue else ""

    def _stall(self, flow: FlowStatus, pipeline: PipelineSnapshot, stuck_after: float, now: float) -> str:
        """Say why the flow is stuck, if it is."""
        failed, failure = self.counters.failed_in_a_row, self.counters.last_failure
        if failure and failed >= MANY_FAILURES and now - self._failing_from > stuck_after:
            return f"the last {failed:,} files all failed: {failure.detail}"
        if now - self._moved_at > UNREACHABLE_AFTER and self._has_no_origin(flow, now - stuck_after):
            return f"no origin answers: {_trouble_of(flow.origins[0])}"
        if now - self._moved_at <= stuck_after:
            return ""
        causes = [_trouble_of(origin) for origin in flow.origins if origin.trouble]
        if pipeline.oldest:
            causes.append(f"{pipeline.claimed:,} under way, the oldest being {pipeline.oldest}")
        causes.append("its backlog is not being taken")
        return f"no progress for over {format_duration(stuck_after)}: {causes[0]}"

    def _has_no_origin(self, flow: FlowStatus, lately: float) -> bool:
        """Whether each origin that has work is down, and no other has delivered lately."""
        down = {origin.name for origin in flow.origins if origin.state == "down"}
        if not down or any(origin.state == "up" for origin in flow.origins):
            return False
        last = self.counters.last_delivered
        try:
            return not last or last.time < lately or Endpoint.parse(last.subject).server in down
        except ValueError:  # an item that needed no server may have any URL
            return True

    def alarms(self, pipeline: PipelineSnapshot, flow: FlowStatus, now: float) -> Iterator[Event]:
        """Yield one alarm for each incident. A disk that is full or away has an alarm of its own."""
        incident = ""
        if flow.state is State.STUCK and not (pipeline.blocked or pipeline.paused):
            incident, detail = "stuck", flow.reason
        elif silence := self._silence(now):
            incident, detail = "quiet", f"{silence} (expect_every)"
        if incident and incident != self._alarmed:
            yield Event(Kind.ALARM, self.name, incident, detail)
        self._alarmed = incident

    def recount(self, counts: Counts) -> None:
        """Once the failed items have been dealt with, the run of failures is over."""
        if not any(counts):
            self.counters.failed_in_a_row = 0


def _trouble_of(peer: Peer) -> str:
    return peer.trouble if peer.name in peer.trouble else f"{peer.name}: {peer.trouble}"


def _is_held_up(pipeline: PipelineSnapshot, arrived: bool) -> bool:
    """Whether a flow has work, and not even the bytes of a long download are coming in."""
    origins = pipeline.origins
    if any(origin.receiving for origin in origins):
        return False
    backlog = any(source.backlog and not source.settling for source in pipeline.sources)
    untouched = (backlog or pipeline.admitting) and not arrived and not any(each.paused for each in origins)
    return bool(pipeline.claimed or untouched or any(origin.error for origin in origins))


def _describe_peers(flow: FlowStatus, pipeline: PipelineSnapshot) -> None:
    flow.sources = [
        Peer(
            each.name,
            "up" if each.connected else "standby" if each.standby else "down",
            each.error,
            each.backlog,
        )
        for each in pipeline.sources
    ]
    backlogs = [source.backlog for source in flow.sources if source.backlog is not None]
    flow.backlog = sum(backlogs) if backlogs else None
    flow.connected = all(source.state != "down" for source in flow.sources)
    flow.outputs = [Peer(name, "down" if error else "up", error) for name, error in pipeline.outputs.items()]
    flow.transfers = [
        TransferStatus(
            each.item, each.url, each.received, each.size, round(each.speed), round(each.seconds, 1)
        )
        for each in pipeline.transfers[:MOST_TRANSFERS]
    ]
    origins = [
        Peer(
            each.name,
            "paused" if each.paused else "down" if each.error else "up",
            each.error,
            None,
            each.transfers,
        )
        for each in pipeline.origins
        if each.name
    ]
    origins.sort(key=lambda peer: (peer.state == "up", peer.state != "down", peer.name))
    flow.origins, flow.origins_left_out = origins[:MOST_ORIGINS], len(origins[MOST_ORIGINS:])
