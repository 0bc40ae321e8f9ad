"""The status in Prometheus's format. Every label's values come from the settings, none from a feed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from pump.events import VERDICTS, Kind
from pump.monitor.counters import FlowCounters
from pump.monitor.status import FlowStatus, State, Status

_ENDINGS = (Kind.DELIVERED, Kind.DECLINED, Kind.SUPERSEDED, Kind.DEAD)
_JOB_ENDINGS = {"done": Kind.JOB_DONE, "retry": Kind.JOB_RETRY, "dead": Kind.JOB_DEAD}
_GAUGES: dict[str, tuple[str, Callable[[FlowStatus], float | None]]] = {
    "flow_healthy": ("1 if the flow is flowing, quiet or paused.", lambda flow: flow.state.healthy),
    "flow_connected": ("1 if each of the flow's sources is connected.", lambda flow: flow.connected),
    "backlog_messages": ("Announcements that wait at the sources that tell.", lambda flow: flow.backlog),
    "waiting_items": ("Unfinished items in the journal.", lambda flow: flow.waiting),
    "dead_items": ("Items in the dead list.", lambda flow: flow.dead),
    "origins_down": ("Origins that fail as a whole.", lambda f: sum(o.state == "down" for o in f.origins)),
    "last_received_timestamp_seconds": ("When an announcement last came.", lambda f: f.last_received_at),
    "last_delivered_timestamp_seconds": ("When a file was last delivered.", lambda f: f.last_delivered_at),
}


def exposition(status: Status, counters: Mapping[str, FlowCounters], pids: Mapping[int, int]) -> bytes:
    """Counters are of this run, as Prometheus expects. `pids` are by instance."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(status, counters, pids))
    return generate_latest(registry)


@dataclass(eq=False)
class _Collector(Collector):
    """Turns the status and the counters into Prometheus metrics."""

    status: Status
    counters: Mapping[str, FlowCounters]
    pids: Mapping[int, int]

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()
        yield from self._processes()

    def _processes(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for instance, pid in self.pids.items():
            labels = {"pump_instance": str(instance)} if instance else {}
            for found in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                family = families.setdefault(found.name, Metric(found.name, found.documentation, found.type))
                family.samples += [sample._replace(labels=labels) for sample in found.samples]
        yield from families.values()

    def _counters(self) -> Iterator[Metric]:
        def family(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"pump_{name}", text, labels=["flow", *labels])

        verdicts = family("announcements", "Announcements received, by verdict.", "verdict")
        endings = family("items", "Items that have ended, by outcome.", "outcome")
        retries = family("retries", "Failed attempts that will be made again.")
        transferred = family("transferred_bytes", "Bytes of the files that were fetched.")
        streamed = family("received_bytes", "Bytes from origins as they come, of failed transfers too.")
        lost = family("queues_lost", "Queues that had to be created anew.")
        lag = SummaryMetricFamily(
            "pump_lag_seconds", "From publication to delivery, with any retries.", labels=["flow"]
        )
        for name in self.status.flows:
            counters = self.counters.get(name) or FlowCounters()
            for kind in sorted(VERDICTS):
                verdicts.add_metric([name, kind.value], counters.counts[kind])
            for kind in _ENDINGS:
                endings.add_metric([name, kind.value], counters.counts[kind])
            retries.add_metric([name], counters.counts[Kind.RETRY])
            transferred.add_metric([name], counters.transferred)
            streamed.add_metric([name], counters.streamed)
            lost.add_metric([name], counters.counts[Kind.QUEUE_LOST])
            lag.add_metric([name], counters.lag_count, counters.lag_sum)
        jobs = CounterMetricFamily("pump_jobs", "Runs of tasks, by outcome.", labels=["outcome"])
        for outcome, kind in _JOB_ENDINGS.items():
            jobs.add_metric([outcome], self._total(kind))
        expired = CounterMetricFamily(
            "pump_sets_expired", "Sets that missed their deadline.", self._total(Kind.SET_EXPIRED)
        )
        yield from (verdicts, endings, retries, transferred, streamed, lost, lag, jobs, expired)

    def _total(self, kind: Kind) -> int:
        return sum(counters.counts[kind] for counters in self.counters.values())

    def _gauges(self) -> Iterator[Metric]:
        flows, pumps = self.status.flows, self.status.pumps
        states = GaugeMetricFamily("pump_flow_state", "1 for the flow's state.", labels=["flow", "state"])
        for name, flow in flows.items():
            for state in State:
                states.add_metric([name, state.value], flow.state is state)
        yield states
        for metric, (text, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"pump_{metric}", text, labels=["flow"])
            for name, flow in flows.items():
                if (value := read(flow)) is not None:
                    gauge.add_metric([name], value)
            yield gauge
        yield GaugeMetricFamily("pump_late_runs", "Runs past their deadline.", len(self.status.late))
        writable = not any(pump.journal_trouble for pump in pumps)
        yield GaugeMetricFamily("pump_journal_writable", "0 while the journal cannot be written.", writable)
        reloaded = not any(pump.reload_error for pump in pumps)
        yield GaugeMetricFamily("pump_last_reload_successful", "0 if the last reload was refused.", reloaded)
