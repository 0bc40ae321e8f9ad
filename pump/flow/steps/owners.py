"""Keeps files with different local paths from overwriting each other at a destination.

Masks with their own directories, several watched directories, and flows that send to one place can all give
two files one remote path. The first that is sent owns it. Settings that allow no such thing cost nothing.
"""

import itertools
import os
import time
from typing import NamedTuple

from pump.background import in_thread
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.outputs import Send
from pump.config.settings import Settings
from pump.config.sources import WatchSettings
from pump.errors import PermanentError, is_gone
from pump.flow.context import Context
from pump.item import WorkItem
from pump.journal.outputs.remote_paths import Owner, RemotePaths

PRUNE_EVERY = 100  # files sent
PRUNE_AT_ONCE = 4 * PRUNE_EVERY


def address(url: str) -> str:
    """A destination's URL in one spelling, so that those of one file are equal. It ends with a slash."""
    place = Endpoint.parse(url)
    host = "" if place.scheme == "file" else place.host
    server = Endpoint(place.scheme.replace("ftps", "ftp"), host, place.port, user=place.user)
    path = "/".join(part for part in place.path.split("/") if part not in ("", "."))
    return f"{server.server}/{path}".rstrip("/") + "/"


def sent_from(flow_root: str | None, mask_root: str, location: str) -> str:
    """The local directory that a destination stands for: the flow's, or for other files the mask's."""
    return flow_root if flow_root and location.startswith(f"{flow_root}/") else mask_root


class _Mapping(NamedTuple):
    """A local directory, and the address of the one that its files are sent to. Both end with a slash."""

    local: str
    remote: str

    def source_of(self, remote: str) -> str | None:
        """The local path that would be sent to an address, with a slash at its end."""
        return self.local + remote.removeprefix(self.remote) if remote.startswith(self.remote) else None

    def collides_with(self, other: "_Mapping") -> bool:
        """Whether the two can send different local paths to one address."""
        deeper = max(self.remote, other.remote, key=len)
        sources = {self.source_of(deeper), other.source_of(deeper)}
        return None not in sources and len(sources) == 2


def _mappings(flow: Flow, send: Send) -> set[_Mapping]:
    if flow.download:
        roots = {sent_from(flow.root, str(root), f"{root}/") for root in flow.roots}
        if flow.root and any(flow.root.startswith(f"{root.rstrip('/')}/") for root in roots):
            roots.add(flow.root)  # a mask's directory holds the flow's, so its files may land in either
    else:
        roots = {str(source.watch) for source in flow.source if isinstance(source, WatchSettings)}
    return {_Mapping(f"{root.rstrip('/')}/", address(str(send.url))) for root in roots}


def mappings(settings: Settings) -> set[_Mapping]:
    """Every local directory that a flow sends from, with where to."""
    return {mapping for flow in settings.flow for send in flow.send for mapping in _mappings(flow, send)}


class RemotePathOwners:
    """Decides for one [[flow.send]] which local path may be sent to a URL."""

    def __init__(self, flow: Flow, send: Send, context: Context) -> None:
        own = _mappings(flow, send)
        self._all = own | mappings(context.settings)
        self._needed = any(one.collides_with(other) for one in own for other in self._all)
        self._table = RemotePaths(context.journal.database)
        self._remember = flow.remember
        self._sent = itertools.count(1)

    async def take(self, url: str, item: WorkItem, path: str) -> None:
        """Make a local path the owner of a URL. Raise PermanentError if another is."""
        if other := await self.reserve(url, path, renamed_from=item.old_location):
            raise _collision(url, path, other)

    async def reserve(self, url: str, path: str, *, renamed_from: str = "") -> str | None:
        """Make a local path the owner of a URL, unless another is. Return that other one."""
        if not self._needed:
            return None
        if next(self._sent) % PRUNE_EVERY == 0:
            await self._prune()
        remote, new, owner = address(url), Owner(path, time.time() + self._remember), None
        while owner := await self._table.take(remote, new, replacing=owner):
            if owner.path != renamed_from and await self._still_owns(owner, remote):
                return owner.path
        return None

    async def refuse_other(self, url: str, path: str) -> None:
        """Raise PermanentError if another local path owns a URL."""
        owner = await self._table.owner(address(url)) if self._needed else None
        if owner and owner.path != path and await self._still_owns(owner, address(url)):
            raise _collision(url, path, owner.path)

    async def release(self, url: str, path: str) -> None:
        """Free a URL whose file has been removed."""
        if self._needed:
            await self._table.release(address(url), path)

    async def _still_owns(self, owner: Owner, remote: str) -> bool:
        """After an edit of `directory`, the files of the former one give way to their new versions."""
        if not any(mapping.source_of(remote) == f"{owner.path}/" for mapping in self._all):
            return False
        return owner.keep_until >= time.time() or await in_thread(_may_exist, owner.path)

    async def _prune(self) -> None:
        now = time.time()
        expired = await self._table.expired(now, PRUNE_AT_ONCE)
        if expired:
            kept = await in_thread(lambda: {key for key, path in expired.items() if _may_exist(path)})
            await self._table.prune([*expired.keys() - kept], [*kept], now, now + self._remember)


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return not is_gone(error)
    return True


def _collision(url: str, path: str, other: str) -> PermanentError:
    return PermanentError(
        f"{path} would overwrite {other} at {url}: put both below the flow's directory, "
        "or send them from separate flows to separate directories"
    )
