"""Settings for places that have no broker: those that pump watches or polls, and those it sends to."""

from pump.config.types import Cron, LocalPath, Model, Period, TextTemplate, TransferUrl


class WatchSource(Model):
    """A local directory whose files are announced as they appear."""

    watch: LocalPath
    """The directory. Announced paths are relative to it."""
    settle: Period = 2
    """How long a file must stay unchanged before it counts as written."""
    marker: str | None = None
    """Instead, wait for a file with this suffix beside it, such as `".done"`."""
    rescan: Period = 300
    """How often the whole tree is compared with what was announced."""


class PollSource(Model):
    """A remote directory that is listed again and again."""

    poll: TransferUrl
    """The directory, by SFTP, FTP, S3 or an HTTP index page. Announced paths are relative to it."""
    every: Period = 60
    """The time between listings."""
    recursive: bool = True
    """List its subdirectories too."""


class ScheduleSource(Model):
    """A URL that is fetched at set times."""

    url: TextTemplate
    """The URL, in which `{time:%Y%m%d}` is the scheduled time."""
    schedule: Cron
    """When, as a cron expression in UTC."""


class Send(Model):
    """A place to which each file is uploaded."""

    url: TransferUrl
    """The directory, by SFTP, FTP(S), S3 or `file:`. Files keep their path below the flow's directory."""
