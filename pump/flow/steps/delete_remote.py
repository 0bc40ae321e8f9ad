"""Deletes the delivered version of a polled file, and never one that has taken its place."""

import asyncio
import contextlib
import posixpath
from urllib.parse import quote

from pump.announcement import Announcement
from pump.config.endpoint import Endpoint
from pump.config.sources import PollSettings, with_password
from pump.errors import NotFoundError, TransientError
from pump.sources.directory.poll import tree_of
from pump.transfer import Clients, Entry, Uploads
from pump.transfer.files import RenamesFiles, Versions, attempt, temporary_path
from pump.transfer.listing import Unreadable
from pump.transfer.throttle import within

CLOCK_STEP = 1.1  # after this long, a time in whole seconds is another


def aside_of(path: str) -> str:
    """The hidden name of a file that is about to be deleted. Each try on each machine finds the same."""
    return temporary_path(Endpoint("file", path=path), "delete_at_origin")


class RemoteDeleter:
    """Deletes from one polled place: on a condition, or by way of a hidden name that no writer uses."""

    def __init__(self, place: PollSettings, clients: Clients) -> None:
        client = clients.get(place.url)
        assert isinstance(client, Uploads)
        self._place = place
        self._throttle = clients.throttle(place.url)
        self._client = client
        self._tree = tree_of(client, place)
        self._versions = client if isinstance(client, Versions) else None
        self._renames = client if isinstance(client, RenamesFiles) else None
        self._keeps_times: bool | None = None  # whether a file shows the same under a hidden name

    async def delete(self, announcement: Announcement) -> None:
        delivered = Entry(announcement.rel_path, announcement.size, announcement.mtime, announcement.tag)
        await within(self._throttle, lambda: self._delete(delivered))

    async def _delete(self, delivered: Entry) -> None:
        path = delivered.path
        found = await self._look(delivered)
        if not found and self._renames and await self._restore(delivered):  # an earlier try was cut short
            found = await self._look(delivered)
        if not _is_same(found, delivered):
            return
        if delivered.mtime is None and delivered.tag is None:
            raise _stays(f"the server gives no time for {path}")
        if self._place.marker:
            await self._client.remove(self._url(path + self._place.marker))
        if self._versions and delivered.tag:
            await self._versions.remove_version(self._url(path), delivered.tag)
        elif not await self._delete_aside(delivered) and _is_same(await self._look(delivered), delivered):
            await self._client.remove(self._url(path))

    async def _delete_aside(self, delivered: Entry) -> bool:
        """Rename the file, and delete it if it is still that version. Return False if the server cannot."""
        if not self._renames or delivered.mtime is None or self._keeps_times is False:
            return False
        path, aside = self._url(delivered.path), self._url(aside_of(delivered.path))
        if await attempt(self._renames.rename(path, aside, replace=True)):
            await attempt(self._client.remove(aside))  # an older version may be in the way
            if await attempt(self._renames.rename(path, aside, replace=True)):
                return False
        found = await self._describe(aside_of(delivered.path))
        if _is_same(found, delivered):
            self._keeps_times = True
            if refusal := await attempt(self._client.remove(aside)):
                await self._restore(delivered)
                raise refusal
            return True
        if found and (found.size != delivered.size or self._keeps_times):
            await self._restore(delivered)
            return True
        return await self._restore_in_doubt(delivered, found)

    async def _restore_in_doubt(self, delivered: Entry, aside: Entry | None) -> bool:
        """Put back a file that shows no time, or only another time, and learn whether renaming is the cause.

        A server that keeps its files as objects renames by copying. Each move would then bring a new version.
        """
        await asyncio.sleep(CLOCK_STEP if aside else 0)
        if await self._restore(delivered):
            back = await self._look(delivered)
            if self._keeps_times is None and back and back.size == delivered.size:
                self._keeps_times = None if _is_same(aside, back) else False
            return aside is not None
        if aside is None and not await self._look(delivered):
            raise _stays(f"it cannot be seen or renamed back from {aside_of(delivered.path)}")
        return True

    async def _restore(self, delivered: Entry) -> bool:
        """Give what is under the hidden name its own again, unless a later version has that by now."""
        assert self._renames
        aside = aside_of(delivered.path)
        if not await self._look(delivered):
            refusal = await attempt(
                self._renames.rename(self._url(aside), self._url(delivered.path), replace=False)
            )
            if not refusal:
                return True
            if not await self._describe(aside):
                return False
            if not await self._look(delivered):
                raise _stays(f"it cannot be renamed back from {aside}: {refusal}")
        await self._client.remove(self._url(aside))
        return False

    async def _look(self, delivered: Entry) -> Entry | None:
        """What has the file's name now, or None if it is sure that nothing has."""
        path = delivered.path
        if self._versions:
            found = await self._versions.find(self._url(path))
        else:
            found = await self._describe(path) if delivered.mtime is not None else None
            found = found or await self._find_in_listing(path)
        if isinstance(found, Unreadable):
            raise _stays(found.reason)
        return found

    async def _describe(self, path: str) -> Entry | None:
        """Ask about one name. Return None if it is missing, or the server does not say."""
        [found] = await self._tree.describe([Entry(path)])
        return found if found and found.mtime is not None else None

    async def _find_in_listing(self, path: str) -> Entry | None:
        directory = posixpath.dirname(path)
        with contextlib.suppress(NotFoundError):
            entries, _ = await self._tree.read(directory and f"{directory}/")
            if found := next((entry for entry in entries if entry.path == path), None):
                return (await self._tree.describe([found]))[0] if found.mtime is None else found
            return next((entry for entry in entries if isinstance(entry, Unreadable)), None)
        return None

    def _url(self, path: str) -> str:
        top = self._place.url
        return with_password(f"{str(top).removesuffix('/')}/{quote(path)}", top.password)


def _is_same(one: Entry | None, other: Entry) -> bool:
    return one is not None and (one.size, one.mtime, one.tag) == (other.size, other.mtime, other.tag)


def _stays(cause: str) -> TransientError:
    return TransientError(f"the origin's file stays: {cause}")
