"""Gets a flow's files from their origins, and waits when the disk or the process has no room for one."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import time

from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.errors import Interrupted, PermanentError, TransientError
from pump.flow.context import Context
from pump.flow.download.download import Download, Rules
from pump.flow.download.progress import Progress
from pump.flow.download.staged import TempFile
from pump.flow.download.temp_files import TempFiles
from pump.flow.download.transfer import Transfer
from pump.flow.origins.requests import Origin
from pump.fs import space
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem
from pump.retry import backoff
from pump.routing.origins import UrlPolicy
from pump.transfer import Client, Throttle, descriptors

REMEMBERED = 10_000  # items that did not fit on the disk
WARNING_INTERVAL = 60.0

logger = logging.getLogger("pump")


class Downloader:
    """Gets the files of one flow, each under its temporary name or into memory."""

    def __init__(
        self,
        flow: Flow,
        context: Context,
        temp_files: TempFiles,
        directories: DirectoryMaker,
        *,
        read_next: bool,
    ) -> None:
        self.transfers = temp_files.claims.transfers
        self._flow = flow
        self._clients = context.clients
        self._temp_files = temp_files
        method, host = (
            "sha512" if flow.publish else None,
            socket.gethostname() if context.journal.shared else "",
        )
        self._rules = Rules(directories, flow.verify, method, flow.max_unknown_size, read_next, host)
        self._room_needed: dict[int, int] = {}  # by item
        self._next_warning = 0.0
        self._of_server = functools.lru_cache(256)(self._look_up_server)

    async def download(
        self, item: WorkItem, origin: Origin, temporary: str, url: str | None = None
    ) -> TempFile:
        """`url` is a link that serves in place of the item's for this try, and is never stored."""
        try:
            if item.id in self._room_needed:
                await self._require_room(item)
            return await self._download(item, origin, temporary, url or item.url)
        except space.NoRoomError as error:
            if len(self._room_needed) >= REMEMBERED:
                self._room_needed.clear()
            self._room_needed[item.id] = error.needed
            raise
        except (OSError, TransientError) as error:
            if not descriptors.ran_out(error):
                raise
            await self._wait_for_descriptors()
            raise Interrupted from None

    async def _require_room(self, item: WorkItem) -> None:
        """Raise NoRoomError rather than fetch again what did not fit, until there is more room."""
        needed = self._room_needed.pop(item.id)
        with contextlib.suppress(FileNotFoundError, PermanentError):  # then the download will tell
            space.check_fits(await in_thread(os.statvfs, item.root), needed)

    async def _wait_for_descriptors(self) -> None:
        self._clients.close_idle()
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            logger.warning("%s: downloads wait for file descriptors: raise ulimit -n", self._flow.name)
        await asyncio.sleep(backoff(1))

    async def _download(self, item: WorkItem, origin: Origin, temporary: str, url: str) -> TempFile:
        download, size = Download(item, temporary, self._rules), item.announcement.size
        try:
            if item.announcement.content is not None:
                await download.add(item.announcement.content)
                return await download.finish()
            with Progress(self.transfers, item, size) as progress:
                progress.is_waiting = True
                if earlier := self._temp_files.resumable(item):
                    await download.take_up(earlier)
                    await self._temp_files.remove_earlier(item, keep=False)
                client, throttle = self._client_and_throttle(url)
                await Transfer(
                    url,
                    download,
                    progress,
                    client=client,
                    throttle=throttle,
                    origin=origin,
                    policy=UrlPolicy(item.link.trust, self._flow.origins),
                    announced_size=size,
                ).run()
                return await download.finish()
        finally:
            await download.close()

    def _client_and_throttle(self, url: str) -> tuple[Client, Throttle]:
        """Look them up by server where that will do. Taking each URL apart would slow a small file down."""
        return self._of_server("/".join(url.split("/", 3)[:3])) or self._look_up(Endpoint.parse(url))

    def _look_up(self, endpoint: Endpoint) -> tuple[Client, Throttle]:
        return self._clients.get(endpoint), self._clients.throttle(endpoint)

    def _look_up_server(self, prefix: str) -> tuple[Client, Throttle] | None:
        """Return None unless all of the server's paths have the same remote."""
        server = Endpoint.parse(prefix)
        remotes = self._clients.remotes.on_server(server)
        is_divided = server.scheme == "file" or any(r.url.path.strip("/") for r in remotes)
        return None if is_divided else self._look_up(server)
