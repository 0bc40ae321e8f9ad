"""Lists directories on an SFTP server."""

import asyncio
import dataclasses
import os
import posixpath
from collections.abc import Sequence

import asyncssh
from asyncssh import SFTPAttrs

from pump.config.endpoint import Endpoint
from pump.routing.origins import UrlPolicy
from pump.transfer.base import Entry
from pump.transfer.listing import Folder, Link, Subdirectory, Tree, Unreadable, Untyped
from pump.transfer.sftp.requests import (
    optional,
    wire_path,
)
from pump.transfer.ssh import BROKEN, SshConnection
from pump.transfer.throttle import Throttle

_TYPES = {
    "-": asyncssh.FILEXFER_TYPE_REGULAR,
    "d": asyncssh.FILEXFER_TYPE_DIRECTORY,
    "l": asyncssh.FILEXFER_TYPE_SYMLINK,
}


class SftpTree(Tree):
    """A tree on an SFTP server. Links, and names whose kind is not given, take a STAT."""

    batch = 64

    def __init__(
        self, connection: SshConnection, top: Endpoint, throttle: Throttle | None, *, recursive: bool
    ) -> None:
        super().__init__(self._read_folder, throttle, recursive=recursive)
        self._connection = connection
        self._top = top

    def _place(self, path: str) -> Endpoint:
        return dataclasses.replace(self._top, path=posixpath.join(self._top.path or "/", path))

    async def _read_folder(self, directory: str) -> Folder:
        place, entries, subdirectories = self._place(directory), list[Entry](), []
        async with self._connection.session(self._top, UrlPolicy()) as session:
            names = aiter(session.sftp.scandir(wire_path(place.path)))
            while found := await session.call(place, anext(names, None)):
                name, attributes, kind = str(found.filename), found.attrs, found.attrs.type
                if kind == asyncssh.FILEXFER_TYPE_UNKNOWN:  # the line that `ls` would print may still tell
                    kind = _TYPES.get(os.fsdecode(found.longname or "")[:1], kind)
                if kind == asyncssh.FILEXFER_TYPE_DIRECTORY:
                    subdirectories.append(name)
                elif kind == asyncssh.FILEXFER_TYPE_REGULAR:
                    entries.append(Entry(name, attributes.size, attributes.mtime))
                elif kind == asyncssh.FILEXFER_TYPE_SYMLINK:
                    entries.append(Link(name))
                elif kind == asyncssh.FILEXFER_TYPE_UNKNOWN:
                    entries.append(Untyped(name, attributes.size))
        return entries, subdirectories

    async def describe(self, entries: Sequence[Entry]) -> list[Entry | None]:
        if not entries:
            return []
        async with self._connection.session(self._top, UrlPolicy()) as session:
            asking = (self._describe(session.sftp, entry) for entry in entries)
            return await session.call(self._top, asyncio.gather(*asking))

    async def _describe(self, sftp: asyncssh.SFTPClient, entry: Entry) -> Entry | None:
        place = self._place(entry.path)
        try:
            attributes = await sftp.stat(wire_path(place.path))
        except BROKEN:
            raise
        except asyncssh.SFTPError as error:
            if not isinstance(entry, Untyped):
                return Unreadable(entry.path, reason=f"{place}: the server says {error.reason!r}")
            attributes = SFTPAttrs(size=entry.size)
        kind = attributes.type
        if kind == asyncssh.FILEXFER_TYPE_UNKNOWN and isinstance(entry, Untyped | Link):
            kind = await _type_by_listing(sftp, wire_path(place.path))
        if kind == asyncssh.FILEXFER_TYPE_DIRECTORY:
            return None if isinstance(entry, Link) else Subdirectory(entry.path)
        is_file = kind in (asyncssh.FILEXFER_TYPE_REGULAR, asyncssh.FILEXFER_TYPE_UNKNOWN)
        return Entry(entry.path, attributes.size, attributes.mtime) if is_file else None


async def _type_by_listing(sftp: asyncssh.SFTPClient, path: str) -> int:
    """What can be listed is a directory."""
    listed = await optional(sftp.listdir(path))
    return asyncssh.FILEXFER_TYPE_REGULAR if listed is None else asyncssh.FILEXFER_TYPE_DIRECTORY
