"""Settings for places that have no broker: those that pump watches or polls, and those it sends to."""

from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, Field, field_validator

from pump.config.endpoint import Endpoint
from pump.config.template import Template
from pump.config.types import (
    TRANSFER_SCHEMES,
    Cron,
    Duration,
    LocalPath,
    Model,
    Period,
    TextTemplate,
    TransferUrl,
)
from pump.errors import PermanentError

Suffix = Annotated[str, Field(pattern=r"^[^/]+$")]


def _directory(url: Endpoint) -> Endpoint:
    if url.query:
        raise ValueError('the URL of a directory cannot have a query ("?...")')
    if url.scheme == "file" and (url.host not in ("", "localhost") or not url.path.startswith("/")):
        raise ValueError("a file: URL must hold an absolute path, like file:///data")
    return url


DirectoryUrl = Annotated[TransferUrl, AfterValidator(_directory)]


def with_password(url: str, password: str | None) -> str:
    """For a request alone: `url` is quoted, and names its user."""
    return url.replace("@", f":{quote(password, safe='')}@", 1) if password else url


class WatchSource(Model):
    """A local directory whose files are announced as they appear."""

    watch: LocalPath
    """The directory. Announced paths are relative to it."""
    recursive: bool = True
    """Watch its subdirectories too."""
    settle: Period = 2
    """How long a file must stay unchanged before it counts as written."""
    marker: Suffix | None = None
    """Instead, wait for a file with this suffix beside it, such as `".done"`. Markers are not announced."""
    rescan: Period = 60
    """The longest time between readings of the whole tree, for changes that go unreported, as on NFS."""

    @property
    def url(self) -> Endpoint:
        return Endpoint("file", path=str(self.watch))

    @property
    def base_url(self) -> str:
        return f"file://{self.watch}"


class PollSource(Model):
    """A remote directory that is listed again and again."""

    poll: DirectoryUrl
    """The directory, by SFTP, FTP(S), S3 or an HTTP index page. Announced paths are relative to it."""
    recursive: bool = True
    """List its subdirectories too."""
    every: Period = 60
    """The time between listings."""
    settle: Duration | None = None
    """How long a file must look the same to count as written. Default: `every`, kept within 2s to 30s."""
    marker: Suffix | None = None
    """Also wait for a file with this suffix beside it, such as `".done"`. Markers are not announced."""

    @property
    def url(self) -> Endpoint:
        return self.poll

    @property
    def base_url(self) -> str:
        return self.poll.server + self.poll.path


class ScheduleSource(Model):
    """A URL that is fetched at set times."""

    url: TextTemplate
    """The URL, with the scheduled time as in `{time:%Y%m%d}`. Paths start at its first part that varies."""
    schedule: Cron
    """When, as a cron expression in UTC."""
    delay: Duration = 0
    """Fetch this long after each scheduled time, for a file that is named after a time before it exists."""
    catch_up: Duration = 86_400
    """How far back to make up for times that passed while pump was down. The latest always is."""

    def at(self, seconds: float) -> Endpoint:
        """The URL for a scheduled time."""
        return Endpoint.parse(self.url.fill({"time": datetime.fromtimestamp(seconds, UTC)}))

    @field_validator("url")
    @classmethod
    def _names_a_file(cls, url: Template) -> Template:
        if url.fields - {"time"}:
            raise ValueError("the only field that the URL can have is {time}, as in {time:%Y%m%d}")
        try:
            example = Endpoint.parse(url.fill({"time": datetime.fromtimestamp(0, UTC)}))
        except PermanentError:
            raise ValueError("write the time in the URL like {time:%Y%m%d}") from None
        if example.scheme not in TRANSFER_SCHEMES:
            raise ValueError(f"the URL must start with one of {'://, '.join(TRANSFER_SCHEMES)}://")
        if not example.path.rpartition("/")[2]:
            raise ValueError("the URL must end in a file's name; to fetch a directory, use poll")
        return url


class Send(Model):
    """A place to which each file is uploaded."""

    url: DirectoryUrl
    """The directory, by SFTP, FTP(S), S3 or `file:`. Files keep their path below the flow's directory."""

    @field_validator("url")
    @classmethod
    def _can_be_written(cls, url: Endpoint) -> Endpoint:
        if url.scheme in ("http", "https"):
            raise ValueError("files can be sent to sftp://, ftp://, ftps://, s3:// and file:// URLs")
        return url
