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
    origin: Literal["https", "sftp", "ftp", "s3", "tree"] = "https"
    """With "tree" there is no broker: pump watches a local directory."""
    destination: Literal["sftp", "s3"] | None = None
    speed_limit: str = ""
    """For each connection, as nginx takes it."""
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


MIB = 2**20
RCLONE = ("rclone", "pump")

WORKLOADS = {
    "near": Workload("9 kB files, HTTPS, loopback", 6000),
    "far": Workload("9 kB files, HTTPS, 50 ms round trip", 2000, round_trip=0.05, tuned_instances=16),
    "sftp": Workload("9 kB files from OpenSSH", 2000, origin="sftp", tuned_instances=8),
    "large": Workload("16 MiB files, sha512", 50, size=16 * MIB, tuned_instances=2),
    "one-file": Workload(
        "One 400 MiB file, 10 MiB/s for each connection",
        1,
        ("aria2c", "pump"),
        size=400 * MIB,
        speed_limit="10m",
    ),
    "curl-far": Workload("9 kB files, HTTPS, 50 ms away", 6000, ("curl", "pump"), round_trip=0.05),
    "curl-near": Workload("9 kB files, HTTPS, on loopback", 6000, ("curl", "pump")),
    "rclone-large": Workload("16 MiB files, HTTPS, sha512", 50, RCLONE, size=16 * MIB),
    "ftp": Workload("9 kB files, FTP", 3000, ("lftp", "pump"), origin="ftp"),
    "sftp-far": Workload("9 kB files from SFTP, 50 ms away", 1500, RCLONE, origin="sftp", round_trip=0.05),
    "sftp-send": Workload(
        "9 kB files to SFTP, 50 ms away", 1000, RCLONE, origin="tree", destination="sftp", round_trip=0.05
    ),
    "sftp-large": Workload("64 MiB files from SFTP", 8, RCLONE, origin="sftp", size=64 * MIB),
    "sftp-large-far": Workload(
        "64 MiB files from SFTP, 50 ms away", 8, RCLONE, origin="sftp", size=64 * MIB, round_trip=0.05
    ),
    "tree": Workload("First copy of a watched tree", 15_000, RCLONE, origin="tree"),
    "s3": Workload("9 kB files from S3", 3000, RCLONE, origin="s3"),
    "s3-large": Workload("64 MiB files from S3", 8, RCLONE, origin="s3", size=64 * MIB),
    "s3-send": Workload("9 kB files to S3", 3000, RCLONE, origin="tree", destination="s3"),
    "s3-send-large": Workload(
        "64 MiB files to S3", 8, RCLONE, origin="tree", destination="s3", size=64 * MIB
    ),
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
