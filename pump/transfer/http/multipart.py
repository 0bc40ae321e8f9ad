"""Asking for several byte ranges in one HTTP request, and reading the answer."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Sequence

from pump.config.endpoint import redact
from pump.errors import CutError
from pump.transfer.base import RemoteFile
from pump.transfer.http import answers
from pump.transfer.http.session import Response
from pump.transfer.ranges import ChangedError, NoRangesError, check_range

LONGEST_HEADING = 8192  # of one part
_CONTENT_RANGE = re.compile(rb"^content-range: *bytes (\d{1,20})-(\d{1,20})/(\d{1,20})\s*$", re.I | re.M)
_HEADING = re.compile(rb"\s*--.*?\n\r?\n", re.DOTALL)


def header(spans: Sequence[tuple[int, int]]) -> dict[str, str]:
    return {"Range": "bytes=" + ",".join(f"{start}-{end - 1}" for start, end in spans)}


async def read(
    response: Response,
    write: Callable[[int, bytes], Awaitable[None]],
    spans: Sequence[tuple[int, int]],
    pinned: RemoteFile | None,
) -> RemoteFile:
    """Pass on each part's bytes with their offset in the file, and close the response.

    A server may join ranges, reorder them or leave some out, so the caller must see what it has got.
    """
    with contextlib.closing(response):
        source = redact(response.url)
        if response.status == 416:
            raise ChangedError(f"{source} has too few bytes for the ranges")
        encoded = response.headers.get("Content-Encoding", "identity").lower() != "identity"
        if response.status != 206 or answers.media_type(response) != "multipart/byteranges" or encoded:
            raise NoRangesError(f"{source}: the server does not give several byte ranges at once")
        version = answers.validator(response) if pinned and pinned.version else answers.version(response)
        allowance = 2 * sum(end - start for start, end in spans) + LONGEST_HEADING * len(spans)
        body, found = _Body(response), None
        while heading := await body.heading():
            given = _CONTENT_RANGE.search(heading)
            start, last, size = map(int, given.groups()) if given else (0, -1, 0)
            allowance -= len(heading) + last + 1 - start
            if last < start or allowance < 0:
                raise NoRangesError(f"{source}: the server gave other byte ranges than were asked for")
            part = RemoteFile(size, version, answers.mtime(response))
            end = check_range(source, part, found or pinned, start, last + 1)
            found = part
            while start < end:
                chunk = await body.take(end - start)
                await write(start, chunk)
                start += len(chunk)
        if found is None:
            raise NoRangesError(f"{source}: the server gave none of the byte ranges")
        return found


class _Body:
    """A multipart body. Parts are cut by their stated lengths, so data that looks like a boundary is safe."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._unread = b""

    async def heading(self) -> bytes:
        """Read the next boundary and its headers. Return nothing after the last part."""
        while not (found := _HEADING.match(self._unread, 0, LONGEST_HEADING)):
            if len(self._unread) >= LONGEST_HEADING:
                raise NoRangesError(f"{redact(self._response.url)}: the answer's parts cannot be told apart")
            if not (chunk := await self._response.read()):
                return b""
            self._unread += chunk
        self._unread = self._unread[found.end() :]
        return b"" if found[0].split(None, 1)[0].endswith(b"--") and b":" not in found[0] else found[0]

    async def take(self, most: int) -> bytes:
        if not (unread := self._unread or await self._response.read()):
            raise CutError(f"{redact(self._response.url)}: the transfer broke off")
        self._unread = unread[most:]
        return unread[:most]
