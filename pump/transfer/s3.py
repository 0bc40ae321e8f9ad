"""s3://bucket/key, on Amazon or a compatible server."""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

import obstore
from obstore import exceptions
from obstore.store import S3Store

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import CutError, PermanentError, ServerError, TransientError, UnavailableError
from pump.routing.origins import Guard
from pump.transfer import files, network
from pump.transfer.base import Entry, Sink
from pump.transfer.files import Folder
from pump.transfer.throttle import Throttle

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ClientConfig, S3Config, S3Credential

T = TypeVar("T")

CHUNK = 64 * 2**10  # the least that is handed over at once, so that a slow transfer still shows progress
PART = 8 * 2**20  # S3 takes 10,000 parts
SLOW_WRITE = 20  # a part may take this many timeouts, since its progress cannot be seen
TIME_TO_ABORT = 3
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,254}")
_UNFIT_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|//|(^|/)\.\.?(/|$)")
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_BAD_LOGIN = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "RequestTimeTooSkewed")


class MissingError(TransientError):
    """The bucket has no such object."""


class S3Client:
    def __init__(self, bucket: Endpoint, remote: Remote) -> None:
        self._bucket = bucket
        self._remote = remote
        self._endpoint = remote.endpoint or Endpoint("https", f"s3.{remote.region}.amazonaws.com", 443)
        self._address = network.AddressCheck(self._endpoint.host, remote.timeout)
        self._stores: dict[float, S3Store] = {}

    async def fetch(self, url: str, sink: Sink, guard: Guard, *, size: int | None = None) -> None:
        source = files.parse(url)
        guard.check(source)
        if self._remote.endpoint:
            await self._address.apply(guard)
        store, key = self._store(), _key(source)
        offset = 0
        if sink.offset and sink.version:
            head = await self._call(source, obstore.head_async(store, key))
            offset = files.resume_at(sink, head["e_tag"]) if sink.offset < head["size"] else 0
        options: GetOptions = {"range": {"offset": offset}, "if_match": sink.version} if offset else {}
        answer = await self._call(source, obstore.get_async(store, key, options=options))
        meta = answer.meta
        await sink.start(offset=offset, version=meta["e_tag"], mtime=meta["last_modified"].timestamp())
        body = answer.stream(min_chunk_size=CHUNK)
        while True:
            try:
                chunk = await anext(body)
            except StopAsyncIteration:
                return
            except (exceptions.BaseError, OSError):
                raise CutError(f"{source}: the transfer broke off") from None
            await sink.write(bytes(chunk))

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        top = files.parse(url)

        async def read(directory: str) -> Folder:
            place = dataclasses.replace(top, path=f"{top.path.rstrip('/')}/{directory}")
            prefix = _key(place)
            found = await self._call(place, obstore.list_with_delimiter_async(self._store(), prefix or None))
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

    async def upload(self, url: str, chunks: AsyncIterable[bytes], *, mtime: float | None) -> None:
        """An object appears only when it is whole, so it needs no temporary name. S3 sets its time."""
        target = files.parse_target(url)
        store, key = self._store(SLOW_WRITE), _key(target)
        source = _Source(chunks)
        if (whole := await source.whole_if_small()) is not None:
            await self._call(target, obstore.put_async(store, key, whole, use_multipart=False))
        else:
            parts = obstore.put_async(store, key, source, chunk_size=PART, max_concurrency=2)
            await source.feed(asyncio.create_task(self._call(target, parts), name=f"upload to {target}"))

    async def remove(self, url: str) -> None:
        target = files.parse_target(url)
        with contextlib.suppress(MissingError):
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
            "skip_signature": not remote.access_key,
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
        secret = remote.secret_key.get_secret_value() if remote.secret_key else ""
        keys: S3Credential = {
            "access_key_id": remote.access_key or "",
            "secret_access_key": secret,
            "expires_at": None,
        }
        return S3Store(
            self._bucket.host,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0},
            credential_provider=lambda: keys,
        )

    async def _call(self, about: Endpoint, call: Awaitable[T]) -> T:
        try:
            return await call
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise self._translate(about, error) from None

    def _translate(self, about: Endpoint, error: Exception) -> TransientError:
        """obstore tells most failures apart only in its messages, which are long and repeat the request."""
        text = str(error)
        status = found[1] if (found := _STATUS.search(text)) else ""
        code = found[1] if (found := _CODE.search(text)) else ""
        said = f"{about}: {status} {code}".rstrip()
        if status in ("401", "429") or code in (*_BAD_LOGIN, "SlowDown", "NoSuchBucket"):
            return UnavailableError(said)
        if status == "404":
            return MissingError(said)
        if status:
            return ServerError(said) if status.startswith("5") else TransientError(said)
        if "Received redirect" in text:
            return UnavailableError(
                f"{about}: the bucket is not in {self._remote.region}; set a remote's region"
            )
        if "error sending request" in text:
            return UnavailableError(f"cannot reach {self._endpoint} for {about}: {_cause(text)}")
        return TransientError(f"{about}: {text.splitlines()[0][:300]!r}")


def _cause(text: str) -> str:
    causes = {"Certificate": "its certificate is not trusted", "TimedOut": "no answer in time"}
    causes |= {"ConnectionRefused": "Connection refused", "dns error": "its name is not known"}
    return next((cause for sign, cause in causes.items() if sign in text), "the connection failed")


def _key(place: Endpoint) -> str:
    key = place.path.removeprefix("/")
    if _UNFIT_KEY.search(place.path):
        raise PermanentError(f'{place}: an S3 key must be UTF-8 with no control character, "//" or ".."')
    return key


def _with_password(proxy: Endpoint) -> str:
    password = f":{quote(proxy.password, safe='')}@" if proxy.password else "@"
    return proxy.server.replace("@", password)


class _Source:
    """The chunks of an upload. It keeps their own error, which obstore would pass off as its own."""

    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks = aiter(chunks)
        self._ahead = bytearray()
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
        async for chunk in self._chunks:
            self._ahead += chunk
            if len(self._ahead) > PART:
                return None
        return bytes(self._ahead)

    def __aiter__(self) -> "_Source":
        return self

    async def __anext__(self) -> bytes:
        if self._cancelled:
            raise TransientError("the upload was cancelled")
        if self._ahead:
            chunk, self._ahead = bytes(self._ahead), bytearray()
            return chunk
        try:
            return await anext(self._chunks)
        except StopAsyncIteration:
            if self._cancelled:
                raise TransientError("the upload was cancelled") from None
            raise
        except Exception as error:
            self._error = error
            raise
