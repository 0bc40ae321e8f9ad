"""The checks that every client's `fetch_range` makes. No I/O."""

from pump.errors import TransientError
from pump.transfer.base import RemoteFile


class NoRangesError(TransientError):
    """The server does not give this file in parts. Fetching it whole may work."""


class ChangedError(TransientError):
    """The file is no longer the pinned version, so the parts that were read before are worthless."""


def check_range(
    source: object, found: RemoteFile, pinned: RemoteFile | None, start: int, end: int | None
) -> int:
    """Raise ChangedError unless this is the pinned file and it holds the range. Return the range's end."""
    if pinned and (
        found.size != pinned.size
        or pinned.version not in (None, found.version)
        or (pinned.version is None and pinned.mtime not in (None, found.mtime))
    ):
        raise ChangedError(f"{source} changed while it was being read")
    if start >= found.size or (end or 0) > found.size:
        raise ChangedError(
            f"{source} has {found.size} bytes, too few for a range from {start} to {end or ''}"
        )
    return end or found.size
