"""Settings for sources: what all kinds share, and the kinds that need no broker."""

import dataclasses
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pump import registry
from pump.config.dated import FIELD, DatedDirectories, quote_fields
from pump.config.endpoint import Endpoint
from pump.config.types import (
    Duration,
    LocalPath,
    Model,
    Period,
    TransferUrl,
)

Suffix = Annotated[str, Field(pattern=r"^[^/]+$")]


def require_directory(url: Endpoint) -> Endpoint:
    if url.query:
        raise ValueError('the URL of a directory cannot have a query ("?...")')
    if url.scheme == "file" and (url.host not in ("", "localhost") or not url.path.startswith("/")):
        raise ValueError("a file: URL must hold an absolute path, like file:///data")
    return url


DirectoryUrl = Annotated[TransferUrl, AfterValidator(require_directory)]


def with_password(url: str, password: str | None) -> str:
    """For a request alone: `url` is quoted, and names its user."""
    return url.replace("@", f":{quote(password, safe='')}@", 1) if password else url


class SourceSettings(Model):
    """The base of the model of each kind of [[flow.source]]."""

    kind: ClassVar[str]  # the name of its entry point, which is the key that only this kind has

    @property
    def urls(self) -> list[Endpoint]:
        """The servers that it talks to. An edit of their remotes starts the flow again."""
        return []


def source_model(table: dict[str, Any]) -> type[SourceSettings]:
    """Choose the model of a [[flow.source]], by its keys. One with nothing else to tell by is a broker's."""
    sources, keys = registry.SOURCES, [key for key in table if key != "url"]
    kind = next((key for key in keys if key in sources.built_in), None)
    if kind is None:
        unknown = (key for key in keys if key not in sources.get("url").settings.model_fields)
        kind = next((key for key in unknown if key in sources), "url")
    return sources.get("catalogue" if kind == "poll" and "map" in table else kind).settings


class WatchSettings(SourceSettings):
    """A local directory whose files are announced as they appear."""

    kind = "watch"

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

    def namespace(self, flow: str) -> str:
        """Where the journal has what this watch has announced."""
        return f"watch {flow} {self.watch}"


class PollSettings(SourceSettings):
    """A remote directory that is listed again and again."""

    kind = "poll"

    poll: Annotated[DirectoryUrl, BeforeValidator(quote_fields)]
    """The directory, by SFTP, FTP(S), S3 or an HTTP index page. It may hold `{time:%Y%m%d}`, in UTC."""
    look_back: Duration | None = None
    """With time fields, how long a past directory is still listed. Default: one day, hour or minute."""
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
        """The directory that announced paths are relative to: the last one before any time field."""
        fixed, field, _ = self.poll.path.partition(FIELD)
        return dataclasses.replace(self.poll, path=f"{fixed.rpartition('/')[0]}/") if field else self.poll

    @property
    def urls(self) -> list[Endpoint]:
        return [self.url]

    @property
    def base_url(self) -> str:
        return self.url.server + self.url.path

    @property
    def shown(self) -> str:
        """The URL for people, without its password."""
        return self.poll.server + self.poll.path if self.dated else str(self.poll)

    @property
    def settle_time(self) -> float:
        return min(max(self.every, 2), 30) if self.settle is None else self.settle

    @cached_property
    def dated(self) -> DatedDirectories | None:
        path = self.poll.path
        return DatedDirectories(path[len(self.url.path) :]) if FIELD in path else None

    def directories(self, since: float, now: float) -> list[str]:
        """The directories to list below `url`, if nothing is known of the time since then."""
        if not self.dated:
            return [""]
        return self.dated.between(
            since - (self.dated.step if self.look_back is None else self.look_back), now
        )

    @model_validator(mode="after")
    def _looks_back_in_time(self) -> Self:
        if not self.dated and self.look_back is not None:
            raise ValueError('"look_back" needs a time field in "poll", such as {time:%Y%m%d}')
        return self
