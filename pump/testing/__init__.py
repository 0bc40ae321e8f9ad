"""Help for testing hooks and extensions. The contract suites, which need pytest, are in `contracts`."""

import os
from urllib.parse import quote

from pump.announcement import Announcement
from pump.hooks.item import Item

__all__ = ["make_item"]


def make_item(
    path: str | os.PathLike[str] | None = None,
    *,
    announcement: Announcement | str | None = None,
    root: str | os.PathLike[str] | None = None,
    flow: str = "test",
    attempts: int = 0,
) -> Item:
    """Make an item like those that hooks get.

    `path` is its local file, whose size it has if that exists. `root` is the directory within which a hook
    may move it: by default the file's own. `announcement` may be just a URL.
    """
    local = os.path.abspath(path) if path else ""
    top = os.path.abspath(root) if root else os.path.dirname(local)
    if announcement is None:
        relative = os.path.relpath(local, top) if local else "file"
        announcement = f"https://example.org/{quote(relative)}"
    if isinstance(announcement, str):
        announcement = Announcement.from_url(announcement)
    size = os.path.getsize(local) if os.path.isfile(local) else announcement.size
    return Item(flow, announcement, announcement.url, size, attempts, top, local)
