"""The keys by which the journal knows a file: one for all its versions, and one for all its copies."""

import hashlib

from pump.announcement import Announcement, centre
from pump.config.flow import Flow
from pump.routing.versions import digest


def file_key(
    flow: str, announcement: Announcement, identity: str, query: str = "", watched: str = ""
) -> bytes:
    """The key of all versions of a file. `identity` is that of its place, and `watched` a directory's URL."""
    if announcement.data_id:
        identity = f"{centre(announcement)}\0{announcement.data_id}"
    return digest(flow, identity, *filter(None, (watched, query)))


def content_key(flow: Flow, announcement: Announcement, conversion: str) -> bytes | None:
    """The key of all copies of a file, by the flow's `duplicates_by`. None if nothing can tell a copy.

    Without a checksum, the size and the time count only together with the name: many files share those two.
    An empty file is a marker, whose path is all that it says.
    """
    if not announcement.is_file or announcement.size == 0:
        return None
    name = announcement.rel_path.rpartition("/")[2] if flow.duplicates_by == "name" else ""
    if checksum := announcement.checksum:
        if checksum.digest == hashlib.new(checksum.method, usedforsecurity=False).digest():
            return None
        return digest(flow.name, name, conversion, checksum.method, checksum.digest.hex())
    if name and announcement.size is not None and announcement.mtime is not None:
        return digest(flow.name, name, conversion, str(announcement.size), f"{announcement.mtime:.3f}")
    return None
