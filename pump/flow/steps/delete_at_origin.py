"""The `delete_at_origin` step, which makes a move of a flow that watches or polls."""

import contextlib
import os
import posixpath
import stat
from urllib.parse import quote

from pump.announcement import Announcement
from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.sources import PollSettings, WatchSettings, with_password
from pump.errors import NotFoundError, TransientError, explain, unless_gone
from pump.fs import atomic, tree
from pump.fs.hashing import hash_file
from pump.item import FileUse, Step, WorkItem
from pump.routing.origins import Trust
from pump.sources.directory.poll import tree_of
from pump.transfer import Clients, Entry, Uploads
from pump.transfer.files import temporary_path
from pump.transfer.listing import Unreadable
from pump.transfer.throttle import within

NAME = "delete_at_origin"


def delete_step(flow: Flow, clients: Clients) -> Step:
    """Make the step. Progress is saved first, so that no earlier step needs the origin's file again."""
    places = {s.base_url: s for s in flow.source if isinstance(s, WatchSettings | PollSettings)}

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
            await _delete_remote(place, announcement, clients)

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
    aside = temporary_path(Endpoint("file", path=path), NAME)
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


async def _delete_remote(place: PollSettings, announcement: Announcement, clients: Clients) -> None:
    """No protocol deletes on a condition, so the look and the deletion follow each other at once."""
    client, path = clients.get(place.url), announcement.rel_path
    assert isinstance(client, Uploads)
    url = with_password(f"{str(place.url).removesuffix('/')}/{quote(path)}", place.url.password)
    files = tree_of(client, place)

    async def look() -> Entry | None:
        if files.batch and announcement.mtime is not None:
            [found] = await files.describe([Entry(path)])
            if found and found.mtime is not None:
                return found
        directory = posixpath.dirname(path)
        with contextlib.suppress(NotFoundError):
            entries, _ = await files.read(directory and f"{directory}/")
            found = next((entry for entry in entries if entry.path == path), None)
            doubt = next((entry for entry in entries if isinstance(entry, Unreadable)), None)
            if doubt and not found:
                raise TransientError(f"the origin's file stays: {doubt.reason}")
            return (await files.describe([found]))[0] if found and found.mtime is None else found
        return None

    async def delete() -> None:
        found = await look()
        if isinstance(found, Unreadable):
            raise TransientError(f"the origin's file stays: {found.reason}")
        if found and (found.size, found.mtime, found.tag) == (
            announcement.size,
            announcement.mtime,
            announcement.tag,
        ):
            if found.mtime is None and found.tag is None:
                raise TransientError(f"the origin's file stays: the server gives no time for {path}")
            if place.marker:
                await client.remove(url + quote(place.marker))
            await client.remove(url)

    await within(clients.throttle(place.url), delete)
