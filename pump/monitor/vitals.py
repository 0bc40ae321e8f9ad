"""One flow's rates, state and alarms, from a look at it each second. It is told the time."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pump.config.types import format_duration
from pump.events import Event, Kind
from pump.flow.lanes import BY_OPERATOR
from pump.flow.pipeline import Pipeline
from pump.journal.retries import Counts
from pump.monitor.status import COUNTED, FlowStatus, Peer, State
from pump.monitor.tally import Figures
from pump.routing.origins import Trust

SAMPLES = 900
RATE_SAMPLES = 30
MANY_FAILURES = 10  # files in a row; fewer may be those files' own trouble
MOST_ORIGINS = 100
_PROGRESS = (Kind.LANDED, Kind.STEP_DONE, Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED, Kind.JOB_STARTED)


class Sample(NamedTuple):
    time: float
    received: int
    delivered: int
    transferred: int
    lag_sum: float
    lag_count: int


class Pace(NamedTuple):
    """Between two samples: so many a second, and the mean lag."""

    time: float
    received: float
    delivered: float
    transferred: float
    lag: float | None

    @classmethod
    def between(cls, then: Sample, now: Sample) -> "Pace":
        seconds = max(now.time - then.time, 1.0)
        timed = now.lag_count - then.lag_count
        return cls(
            round(now.time, 1),
            round((now.received - then.received) / seconds, 2),
            round((now.delivered - then.delivered) / seconds, 2),
            round((now.transferred - then.transferred) / seconds),
            round((now.lag_sum - then.lag_sum) / timed, 3) if timed else None,
        )


class Vitals:
    def __init__(self, name: str, figures: Figures, before: FlowStatus, now: float) -> None:
        self.name = name
        self.figures = figures  # of this run
        self.samples = deque([self._sample(now)], maxlen=SAMPLES)
        self.backlogs: dict[str, int | None] = {}  # by source
        self._before = before  # where earlier runs left the counts
        self._received_at = before.last_received_at
        self._expected_from = now
        self._delay = 0.0
        self._progress = 0
        self._moved_at = self._failing_from = now  # each keeps up with the clock while all is well
        self._alarmed = ""

    def _sample(self, now: float) -> Sample:
        figures = self.figures
        delivered = figures.counts[Kind.DELIVERED]
        return Sample(
            now, figures.received, delivered, figures.transferred, figures.lag_sum, figures.lag_count
        )

    def look(self, pipeline: Pipeline | None, now: float, *, in_a_job: bool) -> None:
        """A job has a time limit of its own, so a flow that waits for one is not stuck."""
        self._expected_from, self._moved_at, self._failing_from = (
            min(since, now) for since in (self._expected_from, self._moved_at, self._failing_from)
        )  # the clock may have stepped back
        sample = self._sample(now)
        arrived = sample.received > self.samples[-1].received
        self.samples.append(sample)
        if arrived:
            self._received_at = now
        paused = pipeline is None or BY_OPERATOR in pipeline.lanes.road.halts
        if arrived or paused:
            self._expected_from = now
        progress = sum(self.figures.counts[kind] for kind in _PROGRESS)
        moved = in_a_job or progress > self._progress
        if paused or moved or not (pipeline and self._is_held_up(pipeline, arrived)):
            self._progress, self._moved_at = progress, now
        if paused or self.figures.failed_in_a_row < MANY_FAILURES:
            self._failing_from = now

    def share(self, heard: float, delay: float) -> None:
        """When another pump last received something, and how long such news may take to come."""
        self._expected_from, self._delay = max(self._expected_from, heard), delay

    def _is_held_up(self, pipeline: Pipeline, arrived: bool) -> bool:
        """Whether it has work, and not even the bytes of a long download are coming in."""
        suspended = pipeline.lanes.road.suspended
        healths = [health for name, health in pipeline.lanes.healths().items() if name not in suspended]
        lately = time.monotonic() - 2
        if any(
            health.open_requests and not health.trouble and health.heard_at > lately for health in healths
        ):
            return False
        backlog = any(
            self.backlogs.get(inlet.source.name)
            for inlet in pipeline.intake.inlets
            # The backlog of a folder that is being asked is the files that are still being written.
            if inlet.feed and not (inlet.feed.trust is Trust.OWN and inlet.asking_since)
        )
        untouched = (backlog or pipeline.intake.busy.locked()) and not arrived and not suspended
        return bool(pipeline.endings.unsettled or untouched or any(health.trouble for health in healths))

    def status(self, pipeline: Pipeline | None, trouble: str, stuck_after: float, now: float) -> FlowStatus:
        """`trouble` is the journal's."""
        figures, before, sample = self.figures, self._before, self._sample(now)
        pace = Pace.between(self.samples[-min(RATE_SAMPLES, len(self.samples))], sample)
        last = figures.last_delivered
        flow = FlowStatus(
            state=State.STARTING,
            received=before.received + sample.received,
            retries=before.retries + figures.counts[Kind.RETRY],
            bytes=before.bytes + figures.transferred,
            received_per_second=pace.received,
            delivered_per_second=pace.delivered,
            bytes_per_second=pace.transferred,
            lag=round(last.time - last.published, 3) if last and pace.lag is None else pace.lag,
            last_received_at=now if sample.received > self.samples[-1].received else self._received_at,
            last_delivered_at=last.time if last else before.last_delivered_at,
            last_file=last.path or last.subject if last else before.last_file,
        )
        for name in COUNTED:
            setattr(flow, name, getattr(before, name) + figures.counts[Kind(name)])
        if pipeline:
            self._describe_peers(flow, pipeline)
            flow.state, flow.reason = self._state(flow, pipeline, trouble, stuck_after, now)
        return flow

    def _describe_peers(self, flow: FlowStatus, pipeline: Pipeline) -> None:
        for inlet in pipeline.intake.inlets:
            name, state = inlet.source.name, "up" if inlet.feed else "standby" if inlet.standby else "down"
            flow.sources.append(
                Peer(name, state, inlet.trouble, self.backlogs.get(name) if inlet.feed else None)
            )
        backlogs = [source.backlog for source in flow.sources if source.backlog is not None]
        flow.backlog = sum(backlogs) if backlogs else None
        flow.connected = all(source.state != "down" for source in flow.sources)
        flow.outputs = [
            Peer(name, "down" if outage.cause else "up", outage.cause)
            for name, outage in pipeline.outages.items()
        ]
        suspended = pipeline.lanes.road.suspended
        origins = [Peer(name, "paused") for name in sorted(suspended)]
        for name, health in pipeline.lanes.healths().items():
            if name and name not in suspended:
                state = "down" if health.trouble else "up"
                origins.append(Peer(name, state, health.trouble, transfers=health.open_requests))
        flow.origins = sorted(origins, key=lambda peer: (peer.state == "up", peer.name))[:MOST_ORIGINS]

    def _state(
        self, flow: FlowStatus, pipeline: Pipeline, trouble: str, stuck_after: float, now: float
    ) -> tuple[State, str]:
        halts, expected = pipeline.lanes.road.halts, pipeline.flow.expect_every
        if "stopping" in halts:
            return (
                State.QUIET,
                "it has done its max_messages" if pipeline.intake.reached_limit else "stopping",
            )
        if blocked := trouble or min(halts - {BY_OPERATOR}, default=""):
            return State.STUCK, blocked
        if halts:
            return State.PAUSED, BY_OPERATOR
        if away := [peer for peer in (*flow.sources, *flow.outputs) if peer.trouble]:
            return State.DISCONNECTED, f"{away[0].name}: {away[0].trouble}"
        if not all(inlet.tried or inlet.standby for inlet in pipeline.intake.inlets):
            return State.STARTING, "connecting"
        if stall := self._stall(flow, pipeline, stuck_after, now):
            return State.STUCK, stall
        if expected and now - self._expected_from > expected + self._delay and flow.last_received_at != now:
            return State.OVERDUE, f"nothing received for over {format_duration(expected)}"
        busy = flow.received_per_second or flow.delivered_per_second or pipeline.endings.unsettled
        return State.FLOWING if busy else State.QUIET, ""

    def _stall(self, flow: FlowStatus, pipeline: Pipeline, stuck_after: float, now: float) -> str:
        failed, failure = self.figures.failed_in_a_row, self.figures.last_failure
        if failure and failed >= MANY_FAILURES and now - self._failing_from > stuck_after:
            return f"the last {failed:,} files all failed: {failure.detail}"
        if now - self._moved_at <= stuck_after:
            return ""
        causes = [f"{origin.name}: {origin.trouble}" for origin in flow.origins if origin.trouble]
        if in_hand := pipeline.endings.in_hand:
            causes.append(
                f"{len(in_hand):,} under way, the oldest being {min(in_hand, key=lambda i: i.id).rel_path}"
            )
        causes.append("its backlog is not being taken")
        return f"no progress for over {format_duration(stuck_after)}: {causes[0]}"

    def alarms(self, pipeline: Pipeline, flow: FlowStatus, now: float) -> Iterator[Event]:
        """One for each incident. A full disk has an alarm of its own."""
        expected, incident = pipeline.flow.expect_every, ""
        if flow.state is State.STUCK and not pipeline.lanes.road.halts:
            incident, detail = "stuck", flow.reason
        elif expected and now - self._expected_from > expected + self._delay:
            incident, detail = (
                "quiet",
                f"nothing received for over {format_duration(expected)} (expect_every)",
            )
        if incident and incident != self._alarmed:
            yield Event(Kind.ALARM, self.name, incident, detail)
        self._alarmed = incident

    def take_stock(self, counts: Counts) -> None:
        """Once the failed items have been dealt with, the run of failures is over."""
        if not any(counts):
            self.figures.failed_in_a_row = 0
