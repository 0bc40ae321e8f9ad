"""Writes an object, in one request or in parts. It appears only when it is whole."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar
from xml.sax.saxutils import escape

from pump.background import at_most
from pump.config.endpoint import Endpoint
from pump.errors import BusyError, CutError, NotFoundError, PumpError, ServerError, TransientError
from pump.retry import backoff
from pump.transfer.base import Fence
from pump.transfer.limits.ticket import Deferred
from pump.transfer.s3.bucket import Bucket, NoAnswerError, S3RefusedError, document, error_code, key_of
from pump.transfer.s3.parts import SMALL, Part, parts_of
from pump.transfer.throttle import current_slot

T = TypeVar("T")

PARTS_AT_ONCE = 4
PART_TRIES = 3
TIME_TO_ABORT = 3


class ObjectUpload:
    """One upload of one object."""

    def __init__(self, bucket: Bucket, target: Endpoint, fence: Fence | None) -> None:
        self._bucket = bucket
        self._target = target
        self._key = key_of(target)
        self._fence = fence
        self._own_connection = asyncio.Lock()

    async def run(self, chunks: AsyncIterable[bytes]) -> None:
        parts = parts_of(chunks)
        first = await anext(parts)
        if not first.is_last:
            await self._put_in_parts(first, parts)
        elif not (self._fence and await self._put_if_unchanged(first, self._fence)):
            await self._put(first)

    async def _put_if_unchanged(self, whole: Part, fence: Fence) -> bool:
        """Write on condition that nobody has written since the claim was checked. Return whether that worked.

        If it did not and the claim still stands, no other pump is the cause: the server has no conditional
        writes, or the keys may not read.
        """
        try:
            condition = await self._present_state()
            await fence.check()
            await self._put(whole, condition)
        except (S3RefusedError, NotFoundError, ServerError):
            await fence.check()
            return False
        return True

    async def _present_state(self) -> dict[str, str]:
        """The header that holds only while the object stays as it is."""
        try:
            # The answer to HEAD would not tell a refused login from keys that may only write.
            headers, _ = await self._bucket.call("GET", self._target, self._key, {}, {"Range": "bytes=0-0"})
        except NotFoundError:
            return {"If-None-Match": "*"}
        except S3RefusedError as error:
            if error.status != 416:  # which is the answer for an empty object
                raise
            headers, _ = await self._bucket.call("HEAD", self._target, self._key)
        return {"If-Match": headers["ETag"]} if "ETag" in headers else {}

    async def _put(self, part: Part, headers: Mapping[str, str] = {}, query: Mapping[str, str] = {}) -> str:
        """Send the object or a part of it, and return its ETag."""
        headers, stream = (
            {"Content-Length": str(part.size), **headers},
            _Stream(part, self._bucket.remote.timeout),
        )
        body, sha256 = part.content if part.size <= SMALL else stream, part.digest.hexdigest()
        try:
            async with stream.deadline:
                answer, _ = await self._bucket.call(
                    "PUT", self._target, self._key, query, headers, body=body, sha256=sha256
                )
        except TimeoutError:
            raise CutError(f"{self._target}: the upload stalled") from None
        except TransientError as error:
            raise stream.error or error from None
        if "ETag" not in answer:
            raise TransientError(f"{self._target}: the answer has no ETag, so it is not from an S3 server")
        return answer["ETag"]

    async def _put_in_parts(self, first: Part, rest: AsyncIterator[Part]) -> None:
        _, body = await self._bucket.call("POST", self._target, self._key, {"uploads": ""})
        started = document(body, "InitiateMultipartUploadResult")
        if started is None or not (name := started.findtext("UploadId")):
            raise TransientError(f"{self._target}: the server has not begun an upload in parts")
        upload = {"uploadId": name}
        try:
            if slot := current_slot():
                await slot.throttle.spend(0)  # the login works, so other uploads need not wait for this one
            tags = await self._put_parts(upload, first, rest)
            await _with_retries(partial(self._complete, upload, tags))
        except (Exception, asyncio.CancelledError):
            with contextlib.suppress(PumpError):
                async with at_most(TIME_TO_ABORT):
                    await self._bucket.call("DELETE", self._target, self._key, upload)
            raise

    async def _put_parts(self, upload: dict[str, str], first: Part, rest: AsyncIterator[Part]) -> list[str]:
        """Send parts while the following ones are read. Return their ETags."""
        room, sending = asyncio.Semaphore(PARTS_AT_ONCE), list[asyncio.Task[str]]()
        part: Part | None = first
        try:
            async with asyncio.TaskGroup() as group:
                while part:
                    await room.acquire()
                    query = upload | {"partNumber": str(len(sending) + 1)}
                    put = partial(self._put_where_free, part, query)
                    sending.append(group.create_task(_with_retries(put), name=f"PUT {self._target}"))
                    sending[-1].add_done_callback(lambda _: room.release())
                    part = await anext(rest, None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in sending]

    async def _put_where_free(self, part: Part, query: dict[str, str]) -> str:
        """Use a further connection if the upload's own is busy, and the remote has one to spare."""
        slot = current_slot()
        if slot and self._own_connection.locked() and (spare := slot.throttle.spare()):
            with contextlib.suppress(Deferred):
                async with spare:
                    return await self._put(part, query=query)
        async with self._own_connection:
            return await self._put(part, query=query)

    async def _complete(self, upload: dict[str, str], tags: list[str]) -> None:
        if self._fence:
            await self._fence.check()
        rows = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag)}</ETag></Part>"
            for number, tag in enumerate(tags, start=1)
        )
        body = f"<CompleteMultipartUpload>{rows}</CompleteMultipartUpload>".encode(errors="replace")
        _, answer = await self._bucket.call(
            "POST", self._target, self._key, upload, body=body, sha256=hashlib.sha256(body).hexdigest()
        )
        if document(answer, "CompleteMultipartUploadResult") is None:  # the status is sent before the work
            raise ServerError(
                f"{self._target}: the parts were not joined: {error_code(answer) or 'no reason'}"
            )


async def _with_retries(request: Callable[[], Awaitable[T]]) -> T:
    """Make a request of an upload in parts. A few among thousands fail, and must not cost the rest."""
    for failures in range(1, PART_TRIES):
        try:
            return await request()
        except TransientError as error:
            if not _is_worth_repeating(error):
                raise
        await asyncio.sleep(backoff(failures))
    return await request()


def _is_worth_repeating(error: TransientError) -> bool:
    if isinstance(error, BusyError):
        return not error.retry_after  # a pause that the server has named is for the whole remote
    if isinstance(error, S3RefusedError):
        return error.code == "RequestTimeout"
    return isinstance(error, ServerError | NoAnswerError)


class _Stream:
    """A part as a request's body. Each piece that goes out moves the deadline."""

    def __init__(self, part: Part, timeout: float) -> None:
        self.error: Exception | None = None  # the file's own, which would pass for the connection's
        self._part = part
        self.deadline = asyncio.timeout(None)
        self._timeout = timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._part.pieces():
                self._allow(self._timeout)
                yield piece
        except Exception as error:
            self.error = error
            raise
        self._allow(None)  # the answer has the connection's own deadline

    def _allow(self, seconds: float | None) -> None:
        with contextlib.suppress(RuntimeError):  # the request has ended
            self.deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)
