"""s3://bucket/key, on Amazon or a compatible server."""

import asyncio
import collections
import contextlib
import dataclasses
import re
import string
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import obstore
from obstore import exceptions
from obstore.store import S3Store

from pump import aws
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, S3Remote
from pump.errors import (
    BusyError,
    CutError,
    NotFoundError,
    PermanentError,
    ServerError,
    TransientError,
    UnavailableError,
)
from pump.routing.origins import UrlPolicy
from pump.transfer import files, network, s3_listing
from pump.transfer.base import Entry, Fence, RemoteFile, Sink, Write
from pump.transfer.files import Folder
from pump.transfer.http import answers, ranges
from pump.transfer.http.client import MAX_REDIRECTS
from pump.transfer.http.pool import Pools
from pump.transfer.http.session import HostSession, Response
from pump.transfer.throttle import Throttle

if TYPE_CHECKING:
    from obstore import PutMode
    from obstore.store import ClientConfig, S3Config, S3Credential

T = TypeVar("T")

PART = 8 * 2**20  # S3 takes 10,000 parts
SLOW_WRITE = 20  # a part may take this many timeouts, since its progress cannot be seen
TIME_TO_ABORT = 3
SIGNATURE_LASTS = timedelta(minutes=15)  # the difference between clocks that S3 allows
KEYS_LAST = timedelta(minutes=10)  # obstore asks for new ones five minutes before
LONGEST_ERROR = 4096
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,254}")
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_BAD_LOGIN = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "RequestTimeTooSkewed")


class NoSuchKeyError(NotFoundError):
    """The bucket has no such object."""


class UnfitKeyError(TransientError):
    """A listing holds a key that obstore does not take for a path."""


class S3Client:
    """The client of an S3 bucket."""

    def __init__(self, bucket: Endpoint, remote: S3Remote, pools: Pools) -> None:
        self._bucket = bucket
        self._remote = remote
        self._endpoint = remote.endpoint or Endpoint("https", f"s3.{remote.region}.amazonaws.com", 443)
        self._stores: dict[float, S3Store] = {}
        self._signs = bool(remote.access_key or remote.aws_credentials)
        self._no_keys: UnavailableError | None = None  # obstore would pass it off as its own
        self._pools = pools
        self._line = self._line_to(self._endpoint)

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        """Download an object over pump's own HTTP connections, since obstore follows any redirect."""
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
        url, line = await self._url_of(source), self._line
        addresses = (
            policy if self._remote.endpoint else UrlPolicy()
        )  # within its cloud, Amazon's may be private
        for _ in range(MAX_REDIRECTS + 1):
            parts = urlsplit(url)
            target = (parts.path or "/") + (parts.query and f"?{parts.query}")
            try:
                response = await line.ask("GET", str(source), target, headers, addresses)
            except ServerError as error:
                raise UnavailableError(str(error)) from None
            if response.status == 200 or (headers and response.status in (206, 416)):
                return response
            with contextlib.closing(response):
                if response.status // 100 != 3 or "Location" not in response.headers:
                    raise self._refusal(source, str(response.status), await _error_text(response))
            url, place = _redirect(source, url, response.headers["Location"])
            policy.check(place)
            line, addresses = self._line_to(place), policy
        raise TransientError(f"{source}: more than {MAX_REDIRECTS} redirects")

    async def _url_of(self, source: Endpoint) -> str:
        """The object's HTTP URL, signed if the remote has keys."""
        store, key = self._store(), _key(source)
        if self._signs:
            return await self._call(source, obstore.sign_async(store, "GET", key, SIGNATURE_LASTS))
        return f"{str(self._endpoint).rstrip('/')}/{self._bucket.host}/{quote(key)}"

    def _line_to(self, place: Endpoint) -> HostSession:
        """A connection with the remote's timeout, CA and proxy, and with no login."""
        server = Endpoint(place.scheme, place.host, place.port)
        remote = self._remote
        return HostSession(
            server, Remote(url=server, timeout=remote.timeout, ca=remote.ca, proxy=remote.proxy), self._pools
        )

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = files.parse(url)

        async def read(directory: str) -> Folder:
            place = dataclasses.replace(top, path=f"{top.path.rstrip('/')}/{directory}")
            prefix = _key(place)
            try:
                listing = obstore.list_with_delimiter_async(self._store(), prefix or None)
                found = await self._call(place, listing)
            except UnfitKeyError:
                return await s3_listing.read_folder(place, lambda query: self._query_bucket(place, query))
            # An object that only stands for the directory is left with no name, and so is not listed.
            entries = [
                Entry(
                    meta["path"][len(prefix) :],
                    meta["size"],
                    meta["last_modified"].timestamp(),
                    meta["e_tag"],
                )
                for meta in found["objects"]
            ]
            return entries, [name[len(prefix) :] for name in found["common_prefixes"]]

        return files.walk(read, throttle, recursive=recursive)

    async def _query_bucket(self, about: Endpoint, query: str) -> Response:
        remote, path, headers = self._remote, f"{self._endpoint.path.rstrip('/')}/{self._bucket.host}", {}
        if self._signs:
            keys = await aws.usual_keys(remote) if remote.aws_credentials else aws.own_keys(remote)
            host = self._endpoint.server.partition("://")[2]
            headers = s3_listing.signed_headers(keys, remote.region, host, path, query)
        response = await self._line.ask("GET", str(about), f"{path}?{query}", headers, UrlPolicy())
        if response.status == 200:
            return response
        with contextlib.closing(response):
            raise self._refusal(about, str(response.status), await _error_text(response))

    async def upload(
        self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None, fence: Fence | None = None
    ) -> None:
        """An object appears only when it is whole, so it needs no temporary name. S3 sets its time."""
        target = files.parse_target(url)
        store, key = self._store(SLOW_WRITE), _key(target)
        source = _UploadSource(chunks, fence)
        if (whole := await source.whole_if_small()) is None:
            parts = obstore.put_async(store, key, source, chunk_size=PART, max_concurrency=2)
            await source.feed(asyncio.create_task(self._call(target, parts), name=f"upload to {target}"))
        elif not (fence and await self._put_if_unchanged(target, whole, fence)):
            await self._call(target, obstore.put_async(store, key, whole, use_multipart=False))

    async def _put_if_unchanged(self, target: Endpoint, content: bytes, fence: Fence) -> bool:
        """Write on condition that nobody has written since the claim was checked. Return whether that worked.

        If it did not and the claim still stands, no other pump is the cause: the server has no conditional
        writes, or the keys may not read.
        """
        store, key = self._store(SLOW_WRITE), _key(target)
        try:
            mode: PutMode = "create"
            with contextlib.suppress(NoSuchKeyError):
                mode = {"e_tag": (await self._call(target, obstore.head_async(self._store(), key)))["e_tag"]}
            await fence.check()
            await self._call(target, obstore.put_async(store, key, content, mode=mode, use_multipart=False))
        except UnavailableError:
            raise
        except TransientError:
            await fence.check()
            return False
        return True

    async def remove_temporary(self, url: str, token: str) -> None:
        """An upload has no temporary object."""

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        with contextlib.suppress(NoSuchKeyError):
            await self._call(target, obstore.delete_async(self._store(), _key(target)))

    async def probe(self) -> None:
        """Only the answer to a GET tells a refused login from an object that is missing or forbidden."""
        key = f"{self._remote.url.path.strip('/')}/.pump-probe".lstrip("/")
        try:
            await self._call(self._bucket, obstore.get_async(self._store(), key))
        except (PermanentError, ServerError) as error:
            raise UnavailableError(str(error)) from None
        except UnavailableError:
            raise
        except TransientError:
            pass

    async def close(self) -> None:
        """The connections for downloads are in the shared pools."""
        self._stores.clear()

    def _store(self, patience: float = 1) -> S3Store:
        if patience not in self._stores:
            if not _BUCKET.fullmatch(self._bucket.host):
                raise PermanentError(f"{self._bucket.host!r} is not the name of a bucket")
            try:
                self._stores[patience] = self._make_store(self._remote.timeout * patience)
            except (exceptions.BaseError, OSError, ValueError) as error:
                cause = str(error).partition("\n")[0]
                raise UnavailableError(f"cannot use the remote for {self._bucket}: {cause}") from None
        return self._stores[patience]

    def _make_store(self, timeout: float) -> S3Store:
        """All is spelt out: obstore fills gaps from AWS_ variables, then from a metadata service."""
        remote = self._remote
        endpoint = str(self._endpoint).rstrip("/")
        config: S3Config = {
            "endpoint": endpoint,
            "aws_endpoint_url_s3": endpoint,
            "region": remote.region,
            "virtual_hosted_style_request": False,
            "skip_signature": not self._signs,
            "disable_bulk_delete": True,
        }
        options: ClientConfig = {
            "allow_http": self._endpoint.scheme == "http",
            "allow_invalid_certificates": False,
            "user_agent": network.USER_AGENT,
            "connect_timeout": timedelta(seconds=remote.timeout),
            "read_timeout": timedelta(seconds=timeout),
            "timeout": timedelta(days=7),  # this one covers the whole body
            "pool_idle_timeout": timedelta(seconds=network.IDLE),
        }
        if remote.ca:
            options["root_certificate"] = remote.ca.read_bytes()
        if remote.proxy:
            options["proxy_url"] = _with_password(remote.proxy)
        own_keys = _credential(aws.own_keys(remote), None)
        return S3Store(
            self._bucket.host,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0},
            credential_provider=self._usual_keys if remote.aws_credentials else lambda: own_keys,
        )

    async def _usual_keys(self) -> "S3Credential":
        try:
            keys, self._no_keys = await aws.usual_keys(self._remote), None
        except UnavailableError as error:
            self._no_keys = error
            raise
        return _credential(keys, datetime.now(UTC) + KEYS_LAST)

    async def _call(self, about: Endpoint, call: Awaitable[T]) -> T:
        try:
            return await call
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise self._no_keys or self._translate(about, error) from None

    def _translate(self, about: Endpoint, error: Exception) -> TransientError:
        """obstore tells most failures apart only in its messages, which are long and repeat the request."""
        text = str(error)
        if found := _STATUS.search(text):
            return self._refusal(about, found[1], text)
        if "Received redirect" in text:
            return self._refusal(about, "301", text)
        if "error sending request" in text:
            return UnavailableError(f"cannot reach {self._endpoint} for {about}: {_cause(text)}")
        kind = (
            UnfitKeyError
            if re.search(r"Could not parse path|InvalidPath|empty path segment", text)
            else TransientError
        )
        return kind(f"{about}: {text.splitlines()[0][:300]!r}")

    def _refusal(self, about: Endpoint, status: str, text: str) -> TransientError:
        """The error for an HTTP status. `text` holds S3's own code, if the answer had one."""
        code = found[1] if (found := _CODE.search(text)) else ""
        said = f"{about}: {status} {code}".rstrip()
        if status == "429" or code == "SlowDown":
            return BusyError(said)
        if status == "401" or code in (*_BAD_LOGIN, "NoSuchBucket"):
            return UnavailableError(said)
        if status == "404":
            return NoSuchKeyError(said)
        if status.startswith("3") or code == "AuthorizationQueryParametersError":
            return UnavailableError(
                f"{about}: the bucket is not in {self._remote.region}; set a remote's region"
            )
        return ServerError(said) if status.startswith("5") else TransientError(said)


def _credential(keys: aws.Keys, expires: datetime | None) -> "S3Credential":
    access_key, secret_key, token = keys
    return {
        "access_key_id": access_key,
        "secret_access_key": secret_key,
        "token": token,
        "expires_at": expires,
    }


async def _error_text(response: Response) -> str:
    """The start of an error's body."""
    body = b""
    with contextlib.suppress(CutError):
        while len(body) < LONGEST_ERROR and (chunk := await response.read()):
            body += chunk
    return body.decode(errors="replace")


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


def _cause(text: str) -> str:
    causes = {"Certificate": "its certificate is not trusted", "TimedOut": "no answer in time"}
    causes |= {"ConnectionRefused": "Connection refused", "dns error": "its name is not known"}
    return next((cause for sign, cause in causes.items() if sign in text), "the connection failed")


def _key(place: Endpoint) -> str:
    key = place.path.removeprefix("/")
    if s3_listing.UNFIT_KEY.search(place.path):
        raise PermanentError(f'{place}: an S3 key must be UTF-8 with no control character, "//" or ".."')
    return key


def _with_password(proxy: Endpoint) -> str:
    password = f":{quote(proxy.password, safe='')}@" if proxy.password else "@"
    return proxy.server.replace("@", password)


class _UploadSource:
    """The chunks of an upload. It keeps their own error, which obstore would pass off as its own."""

    def __init__(self, chunks: AsyncIterable[bytes], fence: Fence | None) -> None:
        self._fence = fence
        self._chunks = aiter(chunks)
        self._ahead = collections.deque[bytes]()
        self._error: Exception | None = None
        self._cancelled = False

    async def feed(self, upload: asyncio.Task[T]) -> None:
        """Wait for the upload. obstore deletes the parts of one that fails, not of one cancelled."""
        try:
            await asyncio.shield(upload)
        except asyncio.CancelledError:
            self._cancelled = True
            with contextlib.suppress(Exception):
                await asyncio.wait_for(upload, TIME_TO_ABORT)
            raise
        except Exception as error:
            raise self._error or error from None

    async def whole_if_small(self) -> bytes | None:
        size = 0
        async for chunk in self._chunks:
            self._ahead.append(chunk)
            if (size := size + len(chunk)) > PART:
                return None
        whole = b"".join(self._ahead)
        self._ahead.clear()
        return whole

    def __aiter__(self) -> "_UploadSource":
        return self

    async def __anext__(self) -> bytes:
        if self._cancelled:
            raise TransientError("the upload was cancelled")
        if self._ahead:
            return self._ahead.popleft()
        try:
            if (following := await anext(self._chunks, None)) is not None:
                return following
            if self._fence:  # obstore completes the upload next, and takes no condition for that
                await self._fence.check()
        except Exception as error:
            self._error = error
            raise
        if self._cancelled:
            raise TransientError("the upload was cancelled")
        raise StopAsyncIteration
