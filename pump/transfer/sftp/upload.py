"""Writes a file under a temporary name, and renames it."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import asyncssh
from asyncssh import SFTPAttrs, SFTPClientFile

from pump.config.endpoint import Endpoint
from pump.errors import CutError, TransientError
from pump.transfer import files
from pump.transfer.files import Upload
from pump.transfer.sftp.requests import (
    SMALLEST_STEP,
    as_stat,
    close,
    closing,
    optional,
    remove_file,
    rename_file,
    wire_path,
)
from pump.transfer.sftp.writer import FileWriter
from pump.transfer.ssh import BROKEN, MissingError, SftpSession, refusal

ONE_BY_ONE_FOR = 600  # seconds after an upload has failed whose last requests went out together


@dataclasses.dataclass
class ServerState:
    """What the uploads to one server share: what they have found out about it, and who is writing."""

    setstat_failures: int = 0  # in a row. On some servers the request spoils the upload, so two are enough
    one_by_one_until: float = 0.0
    syncs: bool = False
    writers: set[FileWriter] = dataclasses.field(default_factory=set)


async def store(
    session: SftpSession,
    upload: Upload,
    chunks: AsyncIterable[bytes],
    mtime: float | None,
    server: ServerState,
) -> None:
    """Write and verify the temporary file. That takes two round trips if it is small."""
    target = upload.target
    async with closing(session, target, await _create(session, upload)) as file:
        # A small chunk may be the last, which goes out together with the requests that end the upload.
        held, most_held = b"", min(SMALLEST_STEP, session.sftp.limits.max_write_len)
        with contextlib.closing(FileWriter(session, target, file, server.writers)) as writer:
            async for chunk in chunks:
                unsent, held = (held, chunk) if len(chunk) <= most_held else (held + chunk, b"")
                await writer.write(unsent)
            await writer.flush()
        stored = await _finish(session, upload, file, held, writer.sent, mtime, server)
    await upload.verify(writer.sent + len(held), stored)


async def _finish(
    session: SftpSession,
    upload: Upload,
    file: SFTPClientFile,
    last: bytes,
    offset: int,
    mtime: float | None,
    server: ServerState,
) -> int | None:
    """Write the last bytes, set the time and sync as far as the server does, and close the file.

    Return its stored size. The protocol has a server take one file's requests in order, so they go together.
    """
    target, path = upload.target, wire_path(upload.temporary)
    requests: dict[str, Callable[[], Awaitable[Any]]] = {}
    if last:
        requests["write"] = partial(file.write, last, offset)
    if mtime is not None and 0 <= mtime < 2**32 and server.setstat_failures < 2:  # the protocol's range
        requests["setstat"] = partial(file.setstat, SFTPAttrs(atime=int(mtime), mtime=int(mtime)))
    requests |= {"fsync": file.fsync, "close": partial(close, file), "stat": partial(session.sftp.stat, path)}
    together, is_whole = time.monotonic() >= server.one_by_one_until, False
    try:
        answers = await _ask(session, target, requests, together=together)
        _judge(target, answers, server)
        stored = None if isinstance(answers["stat"], asyncssh.SFTPError) else answers["stat"].size
        if together and stored not in (None, offset + len(last)):  # asked by name, so perhaps out of turn
            stored = as_stat(await session.call(target, optional(session.sftp.stat(path)))).size
        is_whole = stored in (None, offset + len(last))
        return stored
    except CutError:
        server.setstat_failures += "setstat" in requests and not together
        raise
    finally:
        if together and not is_whole:
            server.one_by_one_until = time.monotonic() + ONE_BY_ONE_FOR


def _judge(target: Endpoint, answers: dict[str, Any], server: ServerState) -> None:
    """Learn from the answers that end an upload, and raise if one that is needed is a refusal."""
    refused = {name for name, answer in answers.items() if isinstance(answer, asyncssh.SFTPError)}
    if "setstat" in answers and "write" not in refused:
        server.setstat_failures = server.setstat_failures + 1 if "setstat" in refused else 0
    # On a server that has synced before, it is the disk that has failed.
    for name in ("write", "fsync", "close") if server.syncs else ("write", "close"):
        if name in refused:
            raise refusal(target, answers[name])
    server.syncs = "fsync" not in refused


async def _ask(
    session: SftpSession,
    about: Endpoint,
    requests: dict[str, Callable[[], Awaitable[Any]]],
    *,
    together: bool,
) -> dict[str, Any]:
    """The answer to each request, or the error with which the server has refused it."""

    async def answer(request: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await request()
        except BROKEN:
            raise
        except asyncssh.SFTPError as error:
            return error

    if together:
        answers = await session.call(about, asyncio.gather(*map(answer, requests.values())))
    else:
        answers = [await session.call(about, answer(request)) for request in requests.values()]
    return dict(zip(requests, answers, strict=True))


async def _create(session: SftpSession, upload: Upload) -> SFTPClientFile:
    """A temporary file is always a new one: a session that was given up may still write to its own."""
    sftp, target, path = session.sftp, upload.target, wire_path(upload.temporary)
    try:
        return await session.call(target, sftp.open(path, "wb" if upload.is_direct else "xb"))
    except TransientError as error:
        if not files.is_refusal(error):
            raise
    # Not every server says which directory is missing, or lets pump look.
    clearing: dict[str, Callable[[], Awaitable[Any]]] = (
        {} if upload.is_direct else {path: partial(sftp.remove, path)}
    )
    for directory in map(str, [*reversed(PurePosixPath(path).parents)][1:]):
        clearing[directory] = partial(sftp.mkdir, directory)
    await _ask(session, target, clearing, together=True)
    if file := await session.call(target, optional(sftp.open(path, "wb" if upload.is_direct else "xb"))):
        return file
    await _ask(session, target, clearing, together=False)  # requests for different paths may pass each other
    try:
        return await session.call(target, sftp.open(path, "wb"))  # some refuse an exclusive one
    except TransientError as error:
        raise (upload.not_created(error) if files.is_refusal(error) else error) from None


async def put_in_place(session: SftpSession, upload: Upload) -> None:
    sftp, target = session.sftp, upload.target

    async def is_file(path: str) -> bool:
        try:
            found = await session.call(target, sftp.lstat(wire_path(path)))
        except TransientError as error:
            if not files.is_refusal(error):
                raise
            return not isinstance(error, MissingError)
        return found.type != asyncssh.FILEXFER_TYPE_DIRECTORY

    async def is_directory(path: str) -> bool:
        return not isinstance(
            await files.attempt(session.call(target, sftp.stat(wire_path(f"{path}/")))), MissingError
        )

    await upload.put_in_place(
        partial(rename_file, session, target),
        is_file,
        is_directory,
        lambda path: remove_file(session, target, path),
    )
