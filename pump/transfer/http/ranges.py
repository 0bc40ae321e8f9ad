"""Asking for a byte range over HTTP, and reading the answer."""

import contextlib

from pump.config.endpoint import redact
from pump.errors import CutError
from pump.transfer.base import RemoteFile, Write
from pump.transfer.http import answers
from pump.transfer.http.session import Response
from pump.transfer.ranges import ChangedError, NoRangesError, check_range


def header(start: int, end: int | None) -> dict[str, str]:
    """Ask for a range with no If-Range: the answer's own validator is checked, as some servers ignore it."""
    return {"Range": f"bytes={start}-{end - 1 if end else ''}"}


async def read(
    response: Response, write: Write, start: int, end: int | None, pinned: RemoteFile | None
) -> RemoteFile:
    """Pass on the body if it is exactly that range of the pinned file, and close the response."""
    with contextlib.closing(response):
        source = redact(response.url)
        if response.status == 416:
            raise ChangedError(f"{source} has too few bytes for a range from {start}")
        given = answers.content_range(response)
        if not given or response.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise NoRangesError(f"{source}: the server does not give byte ranges")
        first, last, size = given
        version = answers.validator(response) if pinned and pinned.version else answers.version(response)
        found = RemoteFile(size, version, answers.mtime(response))
        end = check_range(source, found, pinned, start, end)
        if (first, last + 1) != (start, end):
            raise NoRangesError(f"{source}: the server gave another byte range than was asked for")
        while chunk := await response.read():
            start += len(chunk)
            if start > end:
                raise ChangedError(f"{source}: the server sent more than the byte range")
            await write(chunk)
        if start < end:
            raise CutError(f"{source}: the transfer broke off")
        return found
