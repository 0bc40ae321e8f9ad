"""The `delete_at_origin` step, which makes a move of a flow that watches or polls."""

import os
import stat

from pump.announcement import Announcement
from pump.background import in_thread
from pump.config.flow import Flow
from pump.config.sources import PollSettings, WatchSettings
from pump.errors import TransientError, explain, unless_gone
from pump.flow.steps.delete_remote import RemoteDeleter, aside_of
from pump.fs import atomic, tree
from pump.fs.hashing import hash_file
from pump.item import FileUse, Step, WorkItem
from pump.routing.origins import Trust
from pump.transfer import Clients

NAME = "delete_at_origin"


def delete_step(flow: Flow, clients: Clients) -> Step:
    """Make the step. Progress is saved first, so that no earlier step needs the origin's file again."""
    places = {s.base_url: s for s in flow.source if isinstance(s, WatchSettings | PollSettings)}
    deleters: dict[str, RemoteDeleter] = {}

    async def delete(item: WorkItem) -> None:
        announcement = item.announcement
        place = places.get(announcement.base_url)
        if place is None or item.link.trust is not Trust.OWN:  # it was posted from elsewhere
            return
        try:
            if not flow.send:
                await in_thread(_sync_copy, item.location)
            if place.url.scheme == "file":
                await in_thread(_delete_local, place.url.path, announcement, place.marker)
        except OSError as error:
            raise TransientError(f"the origin's file stays: {explain(error)}") from None
        if isinstance(place, PollSettings) and place.url.scheme != "file":
            if place.base_url not in deleters:
                deleters[place.base_url] = RemoteDeleter(place, clients)
            await deleters[place.base_url].delete(announcement)

    return Step(NAME, delete, checkpoint=True, file=FileUse.NONE if flow.send else FileUse.READS)


def _sync_copy(path: str) -> None:
    """Raise OSError unless the copy is on disk. A step may have rewritten it, or taken it away."""
    atomic.sync(path)
    atomic.sync(os.path.dirname(path))


def _delete_local(root: str, announcement: Announcement, marker: str | None) -> None:
    """Delete the announced version. It is moved aside first, so that no other can come in between."""
    root = os.path.realpath(root, strict=True)
    path = os.path.join(root, announcement.rel_path)
    if not tree.confine(root, os.path.dirname(path)):
        return
    aside = aside_of(path)
    _delete_or_restore(aside, path, announcement)  # a crash may have left one
    if _is_version(path, announcement):
        if marker:
            atomic.remove(path + marker)
        with unless_gone():
            os.rename(path, aside)
        _delete_or_restore(aside, path, announcement)


def _delete_or_restore(aside: str, path: str, announcement: Announcement) -> None:
    if os.path.lexists(aside):
        if not (_is_version(aside, announcement, by_content=False) or os.path.lexists(path)):
            os.rename(aside, path)
        atomic.remove(aside)


def _is_version(path: str, announcement: Announcement, *, by_content: bool = True) -> bool:
    with unless_gone():
        status, checksum = os.lstat(path), announcement.checksum if by_content else None
        if stat.S_ISREG(status.st_mode) and (status.st_size, status.st_mtime) == (
            announcement.size,
            announcement.mtime,
        ):
            return checksum is None or hash_file(path, checksum.method).checksum == checksum
    return False
