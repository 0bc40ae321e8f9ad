"""One rule for duplicates and order: which version of a file counts, and which may land on a path."""

from enum import Enum, auto
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec

from pump.announcement import Announcement, Checksum
from pump.events import Kind

CLOCK_TOLERANCE = 60.0
CLOCK_JITTER = 5.0  # a time that is further ahead than this is from a clock that runs ahead
LARGEST_SKEW = 15 * 3600.0  # more than a clock that is set to the wrong time zone can be ahead


def digest(*parts: str) -> bytes:
    """A short key that stands for these texts."""
    return blake2b("\0".join(parts).encode(), digest_size=16).digest()


def rank(published: float, now: float) -> float | None:
    """The time by which a version is ordered. One in the future is ignored, or it would block others."""
    return published if published <= now + CLOCK_TOLERANCE else None


def turn(rank: float | None, published: float, now: float) -> float:
    """The time by which different files with one local path are ordered."""
    return rank if rank is not None else published if published <= now + LARGEST_SKEW else now


class Fingerprint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What an announcement tells of a file's content."""

    kind: str  # empty for a file, else the operation and what it points to
    checksum: Checksum | None
    tag: str | None
    size: int | None
    mtime: float | None
    published: float
    home: tuple[str, str] | None = None  # of a WIS2 file: the server whose link gave its path, and that path
    conversion: str = ""  # another subset of the same file is other content

    @classmethod
    def of(cls, announcement: Announcement, conversion: str = "") -> Self:
        a = announcement
        checksum = a.checksum and Checksum(a.checksum.method, a.checksum.digest[:20])
        kind = "" if a.is_file else f"{a.operation} {a.link_target or a.old_path or ''}"
        return cls(kind, checksum, a.tag, a.size, a.mtime, a.published, None, conversion)

    def same_content(self, other: "Fingerprint") -> bool:
        """Judged by the best evidence that both have."""
        if self.kind or other.kind:
            return self.kind == other.kind
        if self.conversion != other.conversion:
            return False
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

    mark: Fingerprint
    rank: float | None
    item: int

    def as_of(self, now: float) -> Self:
        """Without a rank that a step back of the clock has put in the future."""
        return self._replace(rank=None) if self.rank and self.rank > now + CLOCK_TOLERANCE else self


def judge(known: Version | None, new: Version, now: float) -> tuple[Kind, Version]:
    """The verdict on an arrival, and what is known after it."""
    if known is None:
        return Kind.ACCEPTED, new
    known = known.as_of(now)
    latest = max((time for time in (known.rank, new.rank) if time is not None), default=None)
    if known.mark.same_content(new.mark):
        ahead = new.rank is None and known.mark.published < new.mark.published < now + LARGEST_SKEW
        mark = msgspec.structs.replace(known.mark, published=new.mark.published) if ahead else known.mark
        return Kind.DUPLICATE, known._replace(mark=mark, rank=latest)
    if (new.rank is not None and new.rank != latest) or _is_older_by_a_fast_clock(known, new, now):
        return Kind.STALE, known
    return Kind.ACCEPTED, new._replace(rank=latest)


def _is_older_by_a_fast_clock(known: Version, new: Version, now: float) -> bool:
    """Whether the known version came with a time in the future that this arrival must still respect.

    It must if both times are from one clock that runs ahead. A lone time in the future blocks nothing.
    """
    first, second = known.mark.published, new.mark.published
    came_early = known.rank is None or first > known.rank > 0
    same_clock = second > now + CLOCK_JITTER or first <= now + CLOCK_TOLERANCE
    return came_early and same_clock and 0 < first - second < LARGEST_SKEW


class HolderState(Enum):
    """How the last item that was given a path stands to it."""

    HOLDING = auto()  # its steps are running
    IN_DOUBT = auto()  # it was cut short, perhaps before its file was in place
    UNFINISHED = auto()  # it has landed, and waits to retry a step
    LANDED = auto()


class LockResult(Enum):
    """What an item hears when it asks for its path."""

    GRANTED = auto()
    BUSY = auto()  # ask again when the holder is done
    BLOCKED = auto()  # the last holder must have another try first
    SUPERSEDED = auto()  # a newer version of the same file is there
    TOO_LATE = auto()  # a different file is there, which was published later
    NOT_ITS_FILE = auto()  # a removal finds a different file there
    LOST = auto()  # the item is no longer this claimant's


def contest(
    there: Version, holder_state: HolderState, new: Version, *, same_file: bool = True, ordered: bool = True
) -> tuple[LockResult, Version]:
    """Whether an item may land where another was, and which version is there if it does.

    Different files need not be `ordered` where none of them stays.
    """
    if holder_state is HolderState.HOLDING:
        return LockResult.BUSY, there
    if holder_state is HolderState.UNFINISHED and not same_file and not (ordered and _is_older(new, there)):
        return LockResult.BLOCKED, there
    if not _is_older(new, there) or not (same_file or ordered):
        return LockResult.GRANTED, new
    if there.mark.same_content(new.mark):
        return LockResult.GRANTED, there
    if holder_state is HolderState.IN_DOUBT:
        return LockResult.BLOCKED, there
    return LockResult.SUPERSEDED if same_file else LockResult.TOO_LATE, there


def _is_older(one: Version, other: Version) -> bool:
    if one.rank is not None and other.rank is not None:
        return (one.rank, one.item) < (other.rank, other.item)
    first, second = one.mark.published, other.mark.published
    if one.rank is other.rank is None and abs(first - second) < LARGEST_SKEW:  # by one clock that runs ahead
        return (first, one.item) < (second, other.item)
    return one.item < other.item
