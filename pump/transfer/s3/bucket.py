"""Single requests to a bucket: signed, sent, and with S3's refusals translated."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import AsyncIterable, Mapping
from urllib.parse import quote
from xml.etree import ElementTree

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, S3Remote
from pump.connections import aws
from pump.errors import (
    BusyError,
    CutError,
    LoginError,
    NotFoundError,
    PermanentError,
    ServerError,
    TransientError,
    UnavailableError,
)
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.http import answers
from pump.transfer.http.pool import Pools
from pump.transfer.http.session import HostSession, Response
from pump.transfer.s3.signature import NO_BODY, canonical_query, signed_headers

KEYS_LAST = 300  # seconds; temporary ones are good for twice as long
LONGEST_ERROR = 4096
SLOW_ANSWER = 20  # timeouts, for the socket's buffer to empty and the server to store or join parts
UNFIT_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|//|(^|/)\.\.?(/|$)")
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,254}")
_REGION = re.compile(r"[a-z0-9-]{1,40}")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_OUTAGES = ("ExpiredToken", "RequestTimeTooSkewed", "NoSuchBucket")
_OTHER_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


class S3RefusedError(TransientError):
    """The server has refused one request, with a status that has no other meaning for pump."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class NoAnswerError(UnavailableError):
    """The connection has ended, or the time has run out, before the answer to a request."""


class Bucket:
    """A bucket at its endpoint, with a remote's keys."""

    def __init__(self, name: str, remote: S3Remote, pools: Pools) -> None:
        self.remote = remote
        self.endpoint = remote.endpoint or Endpoint("https", f"s3.{remote.region}.amazonaws.com", 443)
        self.origin = Endpoint(self.endpoint.scheme, self.endpoint.host, self.endpoint.port).server
        self._name = name
        self._path = quote(f"{self.endpoint.path.rstrip('/')}/{name}")
        self._pools = pools
        self._line = self.line_to(self.endpoint)
        self._patient_line = self.line_to(self.endpoint, SLOW_ANSWER * remote.timeout)
        self._signs = bool(remote.access_key or remote.aws_credentials)
        self._keys, self._keys_until = aws.own_keys(remote), -math.inf
        self._finding_keys = asyncio.Lock()

    def line_to(self, place: Endpoint, timeout: float | None = None) -> HostSession:
        """A connection with the remote's CA and proxy, and with no login."""
        server, remote = Endpoint(place.scheme, place.host, place.port), self.remote
        its = Remote(url=server, timeout=timeout or remote.timeout, ca=remote.ca, proxy=remote.proxy)
        return HostSession(server, its, self._pools)

    def path_of(self, key: str) -> str:
        if not _BUCKET.fullmatch(self._name):
            raise PermanentError(f"{self._name!r} is not the name of a bucket")
        return f"{self._path}/{quote(key)}" if key else self._path

    async def send(
        self,
        method: str,
        about: Endpoint,
        key: str,
        query: Mapping[str, str] = {},
        headers: Mapping[str, str] = {},
        *,
        body: bytes | AsyncIterable[bytes] | None = None,
        sha256: str = NO_BODY,
        policy: UrlPolicy | None = None,
    ) -> Response:
        """Return the answer, whatever it is."""
        path, text = self.path_of(key), canonical_query(query)
        if self._signs:
            keys, host = await self._present_keys(), self.origin.partition("://")[2]
            signed = signed_headers(keys, self.remote.region, method, host, path, text, sha256, time.time())
            headers = {"Host": signed.pop("host"), **signed, **headers}
        is_slow = bool(body) and (method == "POST" or not isinstance(body, bytes))
        line, target = self._patient_line if is_slow else self._line, f"{path}?{text}" if text else path
        try:
            return await line.ask(method, str(about), target, headers, policy or UrlPolicy(), body)
        except ServerError as error:
            raise NoAnswerError(str(error)) from None

    async def call(
        self,
        method: str,
        about: Endpoint,
        key: str,
        query: Mapping[str, str] = {},
        headers: Mapping[str, str] = {},
        *,
        body: bytes | AsyncIterable[bytes] | None = None,
        sha256: str = NO_BODY,
    ) -> tuple[Mapping[str, str], bytes]:
        """Return the headers and the body of a success, and raise for any other answer."""
        response = await self.send(method, about, key, query, headers, body=body, sha256=sha256)
        with contextlib.closing(response):
            if response.status // 100 != 2:
                raise await self.refusal(about, response)
            content = bytearray()
            while chunk := await response.read():
                content += chunk
                files.check_listing_size(len(content), about)
        return response.headers, bytes(content)

    async def refusal(self, about: Endpoint, response: Response) -> TransientError:
        """The error for an answer. Only S3's code is shown, since its text may repeat the request."""
        body = await _start_of(response)
        status, code = response.status, error_code(body)
        said = f"{about}: {status} {code}".rstrip()
        as_http = answers.refusal(response, logged_in=False)
        if code == "SlowDown" or (isinstance(as_http, BusyError) and status != 302):
            return BusyError(said, retry_after=getattr(as_http, "retry_after", None))
        if status == 401 or code in (*aws.REFUSED_KEYS, *_OUTAGES):
            self._keys_until = -math.inf
            return (LoginError if self._signs and code not in _OUTAGES else UnavailableError)(said)
        if status == 404:
            return NotFoundError(said)
        if status // 100 == 3 or code in _OTHER_REGION:
            region = _region_in(response, body)
            advice = f'set region = "{region}" in its [[remote]]' if region else "set a remote's region"
            return UnavailableError(f"{about}: the bucket is not in {self.remote.region}; {advice}")
        return ServerError(said) if status >= 500 and status != 501 else S3RefusedError(said, status, code)

    async def _present_keys(self) -> aws.Keys:
        if self.remote.aws_credentials:
            async with self._finding_keys:
                if time.monotonic() >= self._keys_until:
                    self._keys = await aws.usual_keys(self.remote)
                    self._keys_until = time.monotonic() + KEYS_LAST
        return self._keys


def key_of(place: Endpoint) -> str:
    if UNFIT_KEY.search(place.path):
        raise PermanentError(f'{place}: an S3 key must be UTF-8 with no control character, "//" or ".."')
    return place.path.removeprefix("/")


def error_code(body: bytes) -> str:
    return found[1] if (found := _CODE.search(body.decode(errors="replace"))) else ""


def document(body: bytes, name: str) -> ElementTree.Element | None:
    """Parse an answer, and drop its namespace. Return None unless its root has this name."""
    with contextlib.suppress(ElementTree.ParseError):
        if b"<!DOCTYPE" not in body:
            root = ElementTree.fromstring(body.lstrip())  # spaces keep a slow answer's connection open
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
            return root if root.tag == name else None
    return None


def _region_in(response: Response, body: bytes) -> str | None:
    """The bucket's region, if a refusal names it."""
    error = document(body, "Error")
    region = response.headers.get("x-amz-bucket-region") or (
        "" if error is None else error.findtext("Region")
    )
    return region if region and _REGION.fullmatch(region) else None


async def _start_of(response: Response) -> bytes:
    body = b""
    with contextlib.suppress(CutError):
        while len(body) < LONGEST_ERROR and (chunk := await response.read()):
            body += chunk
    return body
