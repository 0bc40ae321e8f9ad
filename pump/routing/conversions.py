"""What `select` and `unpack` mean for one announcement. With either, what lands is not what was announced."""

from pump.announcement import Announcement, Operation
from pump.config.mask import Mask
from pump.routing.versions import digest

PACKED_SUFFIXES = (".gz", ".bz2", ".xz")
_INDEX_SUFFIXES = (".idx", ".index", ".inv")


def _is_about_a_file(announcement: Announcement) -> bool:
    return announcement.is_file or announcement.operation is Operation.REMOVE


def packing(announcement: Announcement, mask: Mask) -> str:
    """The suffix, in lower case, that unpacking takes off the file's name. Empty if it is not unpacked."""
    if not (mask.unpack and _is_about_a_file(announcement)):
        return ""
    rename = announcement.rename
    path = rename if rename and not rename.endswith("/") else announcement.rel_path
    stem, _, ending = path.rpartition("/")[2].rpartition(".")
    suffix = f".{ending.lower()}"
    return suffix if suffix in PACKED_SUFFIXES and stem.strip(".") else ""


def selection(announcement: Announcement, mask: Mask) -> str:
    """A short name for the mask's `select`, whatever the order of its patterns. Empty for a whole file."""
    if not (mask.select and _is_about_a_file(announcement)):
        return ""
    return digest(*sorted({pattern.pattern for pattern in mask.select}))[:8].hex()


def is_unwanted_index(announcement: Announcement, mask: Mask) -> bool:
    """Whether this is the index of a file of which only a subset lands. Its offsets would be wrong there."""
    return bool(mask.select) and announcement.rel_path.lower().endswith(_INDEX_SUFFIXES)
