"""Uploading a delivered file, and passing on the changes to a mirrored tree."""

import contextlib
import dataclasses
import os
import time
from collections.abc import AsyncIterator
from typing import cast
from urllib.parse import quote, unquote

from pump.announcement import Checksum, Operation
from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.outputs import Send
from pump.errors import CutError, DirectoryError, TransientError, UnavailableError
from pump.flow.context import Context
from pump.flow.mirror import changes
from pump.flow.steps.outgoing import OutgoingFile
from pump.flow.steps.owners import RemotePathOwners, address, sent_from
from pump.fs.mounts import Mounts
from pump.item import FileUse, WorkItem
from pump.journal.outputs import sends
from pump.transfer import Directories, Fence, Links, Uploads
from pump.transfer.files import NamedUploads, TemporaryNameError


class UploadOutput:
    """One [[flow.send]] to a file server."""

    file_use = FileUse.READS

    def __init__(self, settings: Send, flow: Flow, context: Context, mounts: Mounts) -> None:
        client = context.clients.get(settings.url)
        self.name = f"send {settings.url}"
        self._settings = settings
        self._stopped = ""  # why nothing may be sent
        self._stopped_until = 0.0
        self._probe = client.probe
        self._mounts = mounts if settings.url.scheme == "file" else None
        self._directory = settings.url.path  # the local one that was last written to
        assert isinstance(client, Uploads)
        self._client = client
        self._directories = (
            client if isinstance(client, Directories) and "directory" in flow.operations else None
        )
        self._links = client if isinstance(client, Links) and "link" in flow.operations else None
        self._throttle = context.clients.throttle(
            dataclasses.replace(settings.url, path=f"{settings.url.path.rstrip('/')}/")
        )
        self._base = str(settings.url).removesuffix("/")
        self._root = flow.root
        self._journal = context.journal
        self._owners = RemotePathOwners(flow, settings, context)

    async def probe(self) -> None:
        self._refuse_if_stopped()
        async with self._throttle:
            await self._probe()
        if self._mounts:
            await self._mounts.load()
            await self._mounts.require(self._directory)

    async def deliver(self, item: WorkItem) -> None:
        url = self._url(item, item.location)
        if not self._mounts:
            return await self._deliver(url, item)
        directory = os.path.dirname(Endpoint.parse(url).path)
        try:
            await self._mounts.require(directory)
            await self._deliver(url, item)
            return await in_thread(self._mounts.check, directory)  # it may have gone just before the write
        except DirectoryError:
            self._directory = directory
            raise

    async def _deliver(self, url: str, item: WorkItem) -> None:
        path = item.location or item.source_path
        removes = item.operation in (Operation.REMOVE, Operation.RMDIR)
        if link := await self._link_above(url):
            if not removes:  # else it has gone already, and what the link leads to must stay
                raise TransientError(f"{link} is a link, not a directory")
        elif item.is_file:
            expected = item.announcement.checksum if item.source_path else None
            await self._upload(url, item, path, expected)
        elif removes:
            await self._remove(url, item, path)
        elif target := item.announcement.link_target:
            await self._link(url, item, path, target)
        else:
            await self._make_directory(url, item, path)
            if item.old_location:
                await self._move_contents(item)

    async def close(self) -> None:
        """The clients are shared, and closed with the pump."""

    def _url(self, item: WorkItem, location: str) -> str:
        if not location:
            return f"{self._base}/{quote(item.rel_path)}"
        root = sent_from(self._root, item.root, location)
        return f"{self._base}/{quote(location[len(root) :].lstrip('/'))}"

    @contextlib.asynccontextmanager
    async def _fenced(self, url: str, item: WorkItem) -> AsyncIterator[Fence | None]:
        """Record a change to a URL in a shared journal, and stop those of pumps that lost their claim."""
        if not self._journal.shared:
            yield None
            return
        send = sends.SendFence(self._journal.database, item, address(url))
        abandoned = await send.begin()
        try:
            for token in abandoned:
                await self._remove_temporary(url, token)
                send.cleared.append(token)
            yield send
        except Exception:
            await send.end(failed=True)
            raise
        await send.end(failed=False)

    async def _remove_temporary(self, url: str, token: str) -> None:
        try:
            async with self._throttle:
                await self._client.remove_temporary(url, token)
        except (UnavailableError, CutError):
            raise
        except TransientError:
            pass  # the account may not delete; if that pump does rename its file, this one is sent again

    @contextlib.asynccontextmanager
    async def _request(self, fence: Fence | None) -> AsyncIterator[None]:
        """Wait for the turn of a request that has no temporary file, and then check the claim."""
        async with self._throttle:
            if fence:
                await fence.check()
            yield

    async def _link_above(self, url: str) -> str | None:
        while self._links and len(url := url.rpartition("/")[0]) > len(self._base):
            async with self._throttle:
                if await self._links.is_link(url):
                    return url
        return None

    async def _upload(self, url: str, item: WorkItem, path: str, expected: Checksum | None = None) -> None:
        await self._owners.take(url, item, path)
        async with (
            self._fenced(url, item) as fence,
            self._in_place_of_a_directory(url, fence),
            self._throttle,
        ):
            self._refuse_if_stopped()
            file = await in_thread(self._open, path, expected)
            with contextlib.closing(file):
                await self._send(url, file, file.mtime, fence)

    def _open(self, path: str, expected: Checksum | None) -> OutgoingFile:
        # S3 has no login but that of each request, which is signed only when its bytes have been read.
        return OutgoingFile(path, expected, self._throttle, is_logged_in=self._settings.url.scheme != "s3")

    async def _send(self, url: str, chunks: AsyncIterator[bytes], mtime: float, fence: Fence | None) -> None:
        try:
            if name := self._settings.temporary_name(unquote(url.rpartition("/")[2])):
                client = cast(NamedUploads, self._client)  # the settings allow a name for no other
                await client.upload(url, chunks, mtime=mtime, fence=fence, temporary=name)
            else:
                await self._client.upload(url, chunks, mtime=mtime, fence=fence)
        except TemporaryNameError as error:
            self._stopped, self._stopped_until = (
                str(error),
                time.monotonic() + error.pause,
            )
            raise

    def _refuse_if_stopped(self) -> None:
        if time.monotonic() < self._stopped_until:
            raise UnavailableError(self._stopped)

    @contextlib.asynccontextmanager
    async def _in_place_of_a_directory(self, url: str, fence: Fence | None) -> AsyncIterator[None]:
        """If the block fails, an empty directory may be why. It is out of the way for the retry."""
        try:
            yield
        except TransientError as error:
            if self._directories and not isinstance(error, UnavailableError):
                async with self._request(fence):
                    await self._directories.remove_directory(url)
            raise

    async def _remove(self, url: str, item: WorkItem, path: str) -> None:
        if await self._owners.reserve(url, path):
            return  # this path was never sent, and the other file must stay
        async with self._fenced(url, item) as fence:
            if self._directories:
                async with self._request(fence):
                    await self._directories.remove_directory(url)
            async with self._request(fence):
                await self._client.remove(url)
        await self._owners.release(url, path)

    async def _make_directory(self, url: str, item: WorkItem, path: str) -> None:
        await self._owners.refuse_other(url, path)  # a directory has no owner, so several may be merged
        async with self._fenced(url, item) as fence:
            await self._replace_with_directory(url, fence)
        await self._owners.release(url, path)

    async def _replace_with_directory(self, url: str, fence: Fence | None) -> None:
        if self._directories:
            with contextlib.suppress(TransientError):
                async with self._request(fence):
                    return await self._directories.make_directory(url)
        async with self._request(fence):
            await self._client.remove(url)  # an older version of this path, which was a file or a link
        if self._directories:
            async with self._request(fence):
                await self._directories.make_directory(url)
        return None

    async def _link(self, url: str, item: WorkItem, path: str, target: str) -> None:
        if not self._links:
            return await self._remove(url, item, path)  # at least the version that it replaces must go
        root = item.root or item.source_path.removesuffix(f"/{item.rel_path}")
        await in_thread(changes.check_link, root, path, target)
        if os.path.isabs(target):
            target = os.path.relpath(target, os.path.dirname(path))
        await self._owners.take(url, item, path)
        async with (
            self._fenced(url, item) as fence,
            self._in_place_of_a_directory(url, fence),
            self._throttle,
        ):
            return await self._links.link(url, target, fence=fence)

    async def _move_contents(self, item: WorkItem) -> None:
        """Not every server can rename a directory, so what it holds is sent anew."""
        contents = await in_thread(changes.contents, item.location)
        for below in contents:
            path = f"{item.location}/{below}"
            url = self._url(item, path)
            if await in_thread(os.path.islink, path):
                await self._link(url, item, path, await in_thread(os.readlink, path))
            elif await in_thread(os.path.isdir, path):
                await self._make_directory(url, item, path)
            else:
                await self._upload(url, item, path)
        for below in reversed(contents):
            path = f"{item.old_location}/{below}"
            await self._remove(self._url(item, path), item, path)
