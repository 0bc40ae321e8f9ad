"""A rename is two changes: something new at one path, and a removal at another."""

from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from pump.announcement import Announcement, Operation


class OldName(NamedTuple):
    """The old half of a rename: its removal, and whether the file there is certainly the renamed one."""

    removal: Announcement
    certain: bool


def new_half(rename: Announcement) -> Announcement:
    """What the rename comes to for someone who never had the old name."""
    operation = (
        Operation.CREATE if rename.is_file else Operation.LINK if rename.link_target else Operation.MKDIR
    )
    return msgspec.structs.replace(rename, operation=operation, old_path=None, renames_directory=False)


def old_half(rename: Announcement) -> OldName:
    path, certain = _old_rel_path(rename)
    removal = Announcement(
        base_url=rename.base_url,
        rel_path=path,
        leading_slash=rename.leading_slash,
        published=rename.published,
        published_text=rename.published_text,
        operation=Operation.RMDIR if rename.renames_directory else Operation.REMOVE,
        topic=rename.topic,
        extra=rename.extra,
    )
    return OldName(removal, certain)


def _old_rel_path(rename: Announcement) -> tuple[str, bool]:
    """sr3 gives the old path as it is on the poster's disk, and does not say which part base_url serves."""
    old = rename.old_path or ""
    if not old.startswith("/"):
        return old, True
    base = urlsplit(rename.base_url).path.rstrip("/")
    if base and old.startswith(f"{base}/"):
        return old[len(base) :].lstrip("/"), True
    *above, name = old.lstrip("/").split("/")
    new = rename.rel_path.split("/")[:-1]
    if above == new or (new and above[:1] == new[:1]):
        return old.lstrip("/"), True
    if new and above[-len(new) :] == new:  # within one directory
        return "/".join((*new, name)), True
    if new and above.count(new[0]) == 1:
        return "/".join((*above[above.index(new[0]) :], name)), True
    if new or not above:
        return old.lstrip("/"), True
    return name, False  # in the top directory, unless it came up from a lower one
