"""One rule for duplicates and order: which version of a file counts, and which may land on a path."""

from enum import Enum, auto
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec

from pump.announcement import Announcement, Checksum
from pump.events import Kind

CLOCK_TOLERANCE = 60.0


def digest(*parts: str) -> bytes:
    """A short key that stands for these texts."""
    return blake2b("\0".join(parts).encode(), digest_size=16).digest()


def rank(published: float, now: float) -> float | None:
    """The time by which a version is ordered. One in the future is ignored, or it would block others."""
    return published if published <= now + CLOCK_TOLERANCE else None


class Mark(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What an announcement tells of a file's content."""

    kind: str  # empty for a file, else the operation and what it points to
    checksum: Checksum | None
    tag: str | None
    size: int | None
    mtime: float | None
    published: float
    home: tuple[str, str] | None = None  # of a WIS2 file: the server whose link gave its path, and that path

    @classmethod
    def of(cls, announcement: Announcement) -> Self:
        a = announcement
        checksum = a.checksum and Checksum(a.checksum.method, a.checksum.digest[:20])
        kind = "" if a.is_file else f"{a.operation} {a.link_target or a.old_path or ''}"
        return cls(kind, checksum, a.tag, a.size, a.mtime, a.published)

    def same_content(self, other: "Mark") -> bool:
        """Judged by the best evidence that both have."""
        if self.kind or other.kind:
            return self.kind == other.kind
        if self.size != other.size and None not in (self.size, other.size):
            return False
        if self.checksum and other.checksum and self.checksum.method == other.checksum.method:
            return self.checksum == other.checksum
        if self.tag and other.tag:
            return self.tag == other.tag
        if None not in (self.size, other.size, self.mtime, other.mtime):
            return self.mtime == other.mtime
        return self.published == other.published


class Version(NamedTuple):
    """The latest that is known of a file."""

    mark: Mark
    rank: float | None
    item: int


def judge(known: Version | None, new: Version) -> tuple[Kind, Version]:
    """The verdict on an arrival, and what is known after it."""
    if known is None:
        return Kind.ACCEPTED, new
    latest = max((time for time in (known.rank, new.rank) if time is not None), default=None)
    if known.mark.same_content(new.mark):
        return Kind.DUPLICATE, known._replace(rank=latest)
    if new.rank is not None and new.rank != latest:
        return Kind.STALE, known
    return Kind.ACCEPTED, new._replace(rank=latest)


class Tenure(Enum):
    """How the last item that was given a path stands to it."""

    HOLDING = auto()  # its steps are running
    IN_DOUBT = auto()  # it was cut short, perhaps before its file was in place
    LANDED = auto()


class Answer(Enum):
    """What an item hears when it asks for its path."""

    GRANTED = auto()
    BUSY = auto()  # ask again when the holder is done
    BLOCKED = auto()  # a later item may have landed; it must try again first
    SUPERSEDED = auto()
    LOST = auto()  # the item is no longer this claimant's


def contest(there: Version, tenure: Tenure, new: Version) -> tuple[Answer, Version]:
    """Whether an item may land where another was, and which version is there if it does."""
    if there.rank is None or new.rank is None:
        older = new.item < there.item
    else:
        older = (new.rank, new.item) < (there.rank, there.item)
    if tenure is Tenure.HOLDING:
        return Answer.BUSY, there
    if not older:
        return Answer.GRANTED, new
    if there.mark.same_content(new.mark):
        return Answer.GRANTED, there
    return Answer.SUPERSEDED if tenure is Tenure.LANDED else Answer.BLOCKED, there
