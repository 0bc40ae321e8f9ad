"""The client of an S3 bucket."""

import contextlib
import dataclasses
import string
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from urllib.parse import quote, urljoin, urlsplit

from pump.config.endpoint import Endpoint
from pump.config.remote import S3Remote
from pump.errors import NotFoundError, PermanentError, ServerError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import files, network
from pump.transfer.base import Entry, Fence, RemoteFile, Sink, Write
from pump.transfer.http import answers, ranges
from pump.transfer.http.client import MAX_REDIRECTS
from pump.transfer.http.pool import Pools
from pump.transfer.http.session import Response
from pump.transfer.listing import Folder
from pump.transfer.s3 import listing
from pump.transfer.s3.bucket import Bucket, S3RefusedError, key_of
from pump.transfer.s3.upload import ObjectUpload
from pump.transfer.throttle import Throttle


class S3Client:
    """Downloads, lists, uploads and deletes the objects of one bucket."""

    def __init__(self, bucket: Endpoint, remote: S3Remote, pools: Pools) -> None:
        self._root = bucket
        self._remote = remote
        self._bucket = Bucket(bucket.host, remote, pools)

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        source = files.parse(url)
        policy.check(source)
        offset = sink.offset if sink.version else 0
        response = await self._get(source, policy, {"Range": f"bytes={offset}-"} if offset else {})
        if offset and not (answers.is_whole(response) or answers.continues(response, offset, sink.version)):
            response.close()
            response = await self._get(source, policy, {})
        with contextlib.closing(response):
            if not response.is_framed:
                raise TransientError(f"{source}: the answer has no length, so it is not from an S3 server")
            offset = offset if response.status == 206 else 0
            await sink.start(
                offset=offset, version=answers.validator(response), mtime=answers.mtime(response)
            )
            if rest := answers.length(response):
                network.tell_size(sink, offset + rest)
            while chunk := await response.read():
                await sink.write(chunk)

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
        response = await self._get(source, policy, ranges.header(start, end))
        return await ranges.read(response, write, start, end, pinned)

    async def _get(self, source: Endpoint, policy: UrlPolicy, headers: dict[str, str]) -> Response:
        """The answer at the end of all redirects: 200, or if `headers` ask for a range, 206 or 416."""
        bucket, key = self._bucket, key_of(source)
        addresses = policy if self._remote.endpoint else None  # within its cloud, Amazon's may be private
        response = await bucket.send("GET", source, key, {}, headers, policy=addresses)
        url, redirects = "", 0
        while not (response.status == 200 or (headers and response.status in (206, 416))):
            with contextlib.closing(response):
                if response.status // 100 != 3 or "Location" not in response.headers:
                    raise await bucket.refusal(source, response)
            if (redirects := redirects + 1) > MAX_REDIRECTS:
                raise TransientError(f"{source}: more than {MAX_REDIRECTS} redirects")
            url, place = _redirect(
                source, url or bucket.origin + bucket.path_of(key), response.headers["Location"]
            )
            policy.check(place)
            parts = urlsplit(url)
            target = (parts.path or "/") + (parts.query and f"?{parts.query}")
            try:
                response = await bucket.line_to(place).ask("GET", str(source), target, headers, policy)
            except ServerError as error:
                raise UnavailableError(str(error)) from None
        return response

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = files.parse(url)

        def read(directory: str) -> Awaitable[Folder]:
            place = dataclasses.replace(top, path=f"{top.path.rstrip('/')}/{directory}")
            return listing.read_folder(self._bucket, place)

        return files.walk(read, throttle, recursive=recursive)

    async def upload(
        self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None, fence: Fence | None = None
    ) -> None:
        """An object appears only when it is whole, so it needs no temporary name. S3 sets its time."""
        await ObjectUpload(self._bucket, files.parse_target(url), fence).run(chunks)

    async def remove_temporary(self, url: str, token: str) -> None:
        """An upload has no temporary object."""

    async def remove(self, url: str) -> None:
        await self._delete(url, {})

    async def find(self, url: str) -> Entry | None:
        return await listing.find(self._bucket, files.parse_target(url))

    async def remove_version(self, url: str, tag: str) -> None:
        try:
            await self._delete(url, {"If-Match": tag})
        except S3RefusedError as error:
            if error.status == 412:
                found = await self.find(url)
                if found and found.tag == tag:
                    raise  # else the file would stay with no word said
            elif error.status not in (400, 501):  # the server has no conditional deletion
                raise
            elif (found := await self.find(url)) and found.tag == tag:
                await self.remove(url)

    async def _delete(self, url: str, headers: dict[str, str]) -> None:
        target = files.parse_target(url)
        with contextlib.suppress(NotFoundError):
            await self._bucket.call("DELETE", target, key_of(target), {}, headers)

    async def probe(self) -> None:
        """Only the answer to a GET tells a refused login from an object that is missing or forbidden."""
        key = f"{self._remote.url.path.strip('/')}/.pump-probe".lstrip("/")
        try:
            await self._bucket.call("GET", self._root, key)
        except (PermanentError, ServerError) as error:
            raise UnavailableError(str(error)) from None
        except UnavailableError:
            raise
        except TransientError:
            pass

    async def close(self) -> None:
        """The connections are in the shared pools."""


def _redirect(source: Endpoint, url: str, location: str) -> tuple[str, Endpoint]:
    """The URL that a redirect leads to, as text and taken apart."""
    try:
        following = urljoin(url, quote(location, string.punctuation, errors="surrogateescape"))
        place = Endpoint.parse(following)
    except ValueError:
        raise TransientError(f"{source} redirects to something that is not a URL") from None
    if place.scheme not in ("https", urlsplit(url).scheme):
        raise PermanentError(f'{source} redirects to a "{place.scheme}:" URL, where "https:" is needed')
    return following, place
