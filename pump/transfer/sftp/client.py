"""The client of an SFTP server."""

import posixpath
from collections.abc import AsyncIterable, AsyncIterator

import asyncssh

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import TransientError
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.base import Entry, Fence, RemoteFile, Sink, Write
from pump.transfer.files import Upload
from pump.transfer.sftp.download import download, download_range
from pump.transfer.sftp.requests import closing, remove_file, rename_file, wire_path
from pump.transfer.sftp.tree import SftpTree
from pump.transfer.sftp.upload import ServerState, put_in_place, store
from pump.transfer.ssh import MissingError, SftpSession, SshConnection
from pump.transfer.throttle import Throttle


class SftpClient(SshConnection):
    """Downloads, lists, uploads and changes files over one SSH connection."""

    def __init__(self, server: Endpoint, remote: Remote, *, declared: bool) -> None:
        super().__init__(server, remote, declared=declared)
        self._state = ServerState()

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        async with self.session(source, policy) as session:
            opening = session.sftp.open(wire_path(source.path), "rb", block_size=0, max_requests=64)
            async with closing(session, source, await session.call(source, opening)) as file:
                await download(session, source, file, sink, size)

    async def fetch_range(
        self,
        url: str,
        write: Write,
        policy: UrlPolicy,
        start: int,
        end: int | None,
        *,
        pinned: RemoteFile | None = None,
    ) -> RemoteFile:
        source = files.parse(url)
        policy.check(source)
        async with self.session(source, policy) as session:
            opening = session.sftp.open(wire_path(source.path), "rb", max_requests=64)
            async with closing(session, source, await session.call(source, opening)) as file:
                return await download_range(session, source, file, write, start, end, pinned)

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        return SftpTree(self, files.parse(url), throttle, recursive=recursive)

    async def upload(
        self,
        url: str,
        chunks: AsyncIterable[bytes],
        *,
        mtime: float | None,
        fence: Fence | None = None,
        temporary: str | None = None,
    ) -> None:
        target = files.parse_target(url)

        async with (
            self.session(target, UrlPolicy()) as session,
            files.uploading(target, fence, self._clear_up, temporary) as upload,
        ):
            await store(session, upload, chunks, mtime, self._state)
            await put_in_place(session, upload)

    async def _clear_up(self, target: Endpoint, temporary: str) -> None:
        async with self.session(target, UrlPolicy()) as session:
            await remove_file(session, target, temporary)

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await files.attempt(remove_file(session, target, temporary))
            await remove_file(session, target, target.path)

    async def rename(self, url: str, new_url: str, *, replace: bool) -> None:
        source, new = files.parse_target(url), files.parse_target(new_url)
        async with self.session(source, UrlPolicy()) as session:
            await rename_file(session, source, source.path, new.path, replace=replace)

    async def remove_temporary(self, url: str, token: str) -> None:
        target = files.parse_target(url)
        async with self.session(target, UrlPolicy()) as session:
            await remove_file(session, target, files.temporary_path(target, token))

    async def make_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with files.temporary_for(target) as temporary, self.session(target, UrlPolicy()) as session:
            await files.attempt(remove_file(session, target, temporary))
            await session.call(target, session.sftp.makedirs(wire_path(target.path), exist_ok=True))
            if await _type_of(session, target) != asyncssh.FILEXFER_TYPE_DIRECTORY:
                raise TransientError(f"{target}: a link is in the way")

    async def remove_directory(self, url: str) -> None:
        target = files.parse_target(url)
        async with self.session(target, UrlPolicy()) as session:
            if await _type_of(session, target) == asyncssh.FILEXFER_TYPE_DIRECTORY:
                await session.call(target, session.sftp.rmdir(wire_path(target.path)))

    async def link(self, url: str, target: str, *, fence: Fence | None = None) -> None:
        place = files.parse_target(url)
        async with files.temporary_for(place, fence) as name, self.session(place, UrlPolicy()) as session:
            sftp, temporary = session.sftp, wire_path(name)
            await session.call(place, sftp.makedirs(posixpath.dirname(temporary), exist_ok=True))
            await remove_file(session, place, name)
            await session.call(place, sftp.symlink(target, temporary))
            try:
                if fence:
                    await fence.check()
                await put_in_place(session, Upload(place, name, fence))
            except Exception:
                await remove_file(session, place, name)
                raise

    async def is_link(self, url: str) -> bool:
        place = files.parse_target(url)
        async with self.session(place, UrlPolicy()) as session:
            return await _type_of(session, place) == asyncssh.FILEXFER_TYPE_SYMLINK


async def _type_of(session: SftpSession, place: Endpoint) -> int | None:
    try:
        return (await session.call(place, session.sftp.lstat(wire_path(place.path)))).type
    except MissingError:
        return None
