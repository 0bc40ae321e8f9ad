"""What is measured, and who takes part."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Workload:
    """A feed and what is to be done with it. The first subject is the one that the others are held to."""

    title: str
    messages: int
    subjects: tuple[str, ...] = ("sr3", "sr3-tuned", "pump")
    measure: Literal["rate", "latency", "journal"] = "rate"
    broker: Literal["amqp", "mqtt"] = "amqp"
    origin: Literal["https", "sftp"] = "https"
    size: int = 9300
    round_trip: float = 0.0
    download: bool = True
    accept_one_in: int = 1
    backlog: int = 0
    """Items that wait in the journal for an origin that is down."""
    tuned_instances: int = 4

    def scaled(self, factor: float) -> "Workload":
        accepted = max(1, round(self.messages * factor / self.accept_one_in))
        return replace(self, messages=accepted * self.accept_one_in, backlog=round(self.backlog * factor))


WORKLOADS = {
    "near": Workload("9 kB files, HTTPS, loopback", 6000),
    "far": Workload("9 kB files, HTTPS, 50 ms round trip", 2000, round_trip=0.05, tuned_instances=16),
    "sftp": Workload("9 kB files from OpenSSH", 2000, origin="sftp", tuned_instances=8),
    "large": Workload("16 MiB files, sha512", 50, size=16 * 2**20, tuned_instances=2),
    "relay": Workload("Relay with no download", 15_000, download=False),
    "rejected": Workload("A feed that is 99% rejected", 30_000, accept_one_in=100),
    "idle": Workload("Announcement to file, after idling", 3, ("sr3", "pump"), "latency"),
    "backlog-100k": Workload("9 kB files beside 100,000 waiting items", 6000, ("pump",), backlog=100_000),
    "backlog-1m": Workload("9 kB files beside 1,000,000 waiting items", 6000, ("pump",), backlog=1_000_000),
    "mqtt": Workload(
        "9 kB files, MQTT, 50 ms round trip", 2000, ("pywis", "pump"), broker="mqtt", round_trip=0.05
    ),
    "scale": Workload(
        "Pumps that share PostgreSQL, 50 ms round trip",
        4000,
        ("pump-pg1", "pump-pg2", "pump-pg4"),
        round_trip=0.05,
    ),
    "journal": Workload("The journal alone", 20_000, ("sqlite", "postgresql"), "journal"),
}
