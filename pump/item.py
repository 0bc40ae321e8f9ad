"""An accepted announcement on its way, and the steps that it passes through."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import msgspec

from pump.announcement import Announcement, Checksum, Message, Operation
from pump.config.endpoint import redact
from pump.events import Event, Kind
from pump.routing.origins import Trust
from pump.routing.versions import Fingerprint, Version

ADMIT = "admit"  # the step at which a refusal failed
ORDER = "order"  # the step at which an item waits for earlier ones at related paths
TURN = "turn"  # the step at which an item waits for another file with the same local path
LAND = "download"  # the step that gets the file and puts it in place
LOCAL = ""  # the origin of an item that needs no server


class DownloadUrl(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One URL from which an item's file can be had."""

    url: str
    origin: str
    trust: Trust


class FileStat(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A local file's identity, size and times. Changes whenever a local file does."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileStat":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def is_same_file(self, other: "FileStat") -> bool:
        """Whether both are of the same bytes. A chmod changes only the ctime, and a remount the inode."""
        replaced = self.inode != other.inode and self.ctime_ns != other.ctime_ns
        return (self.size, self.mtime_ns) == (other.size, other.mtime_ns) and not replaced


class HashedFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What was true of a local file when it was last read."""

    stamp: FileStat
    checksum: Checksum | None


_STORED_NAMES = {
    "landed_path": "target",
    "source_path": "watched",
    "cleaned_claim": "swept",
    "rename_partner": "follows",
}


class WorkItem(msgspec.Struct, eq=False, kw_only=True, omit_defaults=True, rename=_STORED_NAMES):
    """An accepted announcement, where its file goes, and how far it has come.

    The journal stores these by field name: a field may be added, and one that is renamed keeps its
    stored name. Users' code gets only an `Item`.
    """

    flow: str
    announcement: Announcement
    link: DownloadUrl  # the one being tried
    root: str = ""
    location: str = ""  # `path` as text; empty if the flow does not download
    old_location: str = ""  # where a renamed file may still be
    rename_partner: str = ""  # for each half of a rename, the URL of the other
    source_path: str = ""  # the source's own file, if the flow does not download it
    nominal_path: str = ""  # where `directory` would put the file, if the flow does not download it
    fetch_url: str = ""  # the URL that an sr3 callback has put in place of the announced one
    sr3_fields: dict[str, Any] = {}  # what sr3 callbacks have left in its message for their later calls
    landed_path: str = ""  # where it landed, even if a later step has moved it
    file: HashedFile | None = None  # as it landed
    key: bytes | None = None  # shared by all versions of the file; None if duplicates are kept
    identity: bytes | None = None  # what the key would be, if there is none
    content_key: bytes | None = None  # shared by its copies at other paths, with `duplicates_by`
    arrived: float = 0.0  # when pump put its file in place; 0 if it found the file there
    rank: float | None = None
    is_update: bool = False  # whether an earlier version of the file was known when this one came
    saved: FileStat | None = None  # of the local file, when its progress was last saved
    losses: int = 0  # how often a step has failed and left the file gone or half processed
    consumed: bool = False  # whether its own steps have taken the file away
    replaced: bool = False  # whether the file has been found changed since the item's progress was saved
    moved_from: str = ""  # where it had landed before an edit of `directory`
    priority: int = 0  # its mask's
    urgency: int = 0  # how far that is above the lowest in its flow
    selection: str = ""  # stands for its mask's `select`, if only a subset of the file lands
    packing: str = ""  # the suffix that `unpack` takes off
    done: set[str] = set()
    cleaned_claim: int = 0  # no claim up to this one has left a temporary file

    # Given by the journal with each claim.
    id: int = 0
    claim: int = 0
    attempts: int = 0  # failures so far
    failing_since: float | None = None
    superseded: bool = False
    resumed: bool = False  # whether it landed under an earlier claim

    @property
    def path(self) -> Path | None:
        """The local file, if there is one. A downloaded one can be given another place within the root."""
        return Path(path) if (path := self.location or self.source_path) else None

    @path.setter
    def path(self, path: str | os.PathLike[str]) -> None:
        from pump.routing.masks import path_within  # `pump status` should not wait for the settings' models

        self.location = path_within(self.root, path)

    @property
    def local_path(self) -> str:
        """The path below the mask's root, or the announced one if the flow does not download."""
        return self.location[len(self.root) :].lstrip("/") or self.rel_path

    @property
    def url(self) -> str:
        return self.link.url

    @property
    def rel_path(self) -> str:
        return self.announcement.rel_path

    @property
    def size(self) -> int | None:
        """The announced size until the file has landed, then its true one."""
        return self.file.stamp.size if self.file else self.announcement.size

    @property
    def operation(self) -> Operation:
        return self.announcement.operation

    @property
    def is_file(self) -> bool:
        return self.announcement.is_file

    @property
    def landed(self) -> bool:
        return LAND in self.done

    @property
    def file_id(self) -> bytes | None:
        """The same for all versions of this file, and for no other file."""
        return self.key or self.identity

    @property
    def conversion(self) -> str:
        """How the local file differs from the announced one. Empty if it is a plain copy."""
        return self.selection + self.packing

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.announcement, self.conversion)

    @property
    def version(self) -> Version:
        return Version(self.fingerprint, self.rank, self.id)

    def event(self, kind: Kind, detail: str = "", *, step: str = "", size: int = 0) -> Event:
        subject, published = redact(self.link.url), self.announcement.published
        return Event(
            kind, self.flow, subject, detail, self.id, self.location, step, size, published, self.attempts
        )

    def __repr__(self) -> str:
        return f"<Item {self.id} of {self.flow}: {redact(self.url)}>"


pack = msgspec.msgpack.Encoder(enc_hook=str).encode  # a hook may put any object in `announcement.extra`
unpack = msgspec.msgpack.Decoder(WorkItem).decode


class Refusal(msgspec.Struct, frozen=True, omit_defaults=True):
    """An arrival that could not become an item, kept as it came."""

    trust: Trust
    message: Message | None = None
    announcement: Announcement | None = None


class FileUse(Enum):
    """What a step may do with an item's local file."""

    NONE = auto()
    READS = auto()
    CHANGES = auto()


@dataclass(frozen=True, slots=True)
class Step:
    """Something done to each item. If it raises, the item is retried from here."""

    name: str  # kept in the journal once the step is done, so it must not depend on the step's position
    run: Callable[[WorkItem], Awaitable[str | None]]  # it may return why it has passed the item by
    checkpoint: bool = False  # progress is saved before and after it, so that a crash does not repeat it
    files_only: bool = True  # removals, links and directories pass it by
    file: FileUse = FileUse.CHANGES
    runs_without_file: bool = False  # an earlier step may have taken the file away


StepGroup = tuple[Step, ...]  # steps that run side by side, and each succeed or fail alone
