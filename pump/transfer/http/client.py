"""Downloads and listings over HTTP(S). Redirects are followed here, so that each hop is checked."""

import contextlib
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, urljoin

from pump.config.endpoint import Endpoint, redact
from pump.config.remote import Remote, Remotes
from pump.errors import CutError, PermanentError, ServerError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import files
from pump.transfer.base import Client, Entry, RemoteFile, Sink, Write
from pump.transfer.http import answers, index, multipart, ranges
from pump.transfer.http.pool import BUFFER, Pools
from pump.transfer.http.session import HostSession, Response
from pump.transfer.network import UnconfirmedEndError, tell_size
from pump.transfer.throttle import Throttle

MAX_REDIRECTS = 10
MAX_GZIP_PADDING = 2**20  # bytes in a row that unpack to nothing
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_UNQUOTED = re.compile(r'[^!-~]|["<>\\]')
_TARGET = re.compile(r"[^/]*//[^/?#]*/?([^#]*)")


class Document(NamedTuple):
    """An answer that has been read whole, and the URL that gave it."""

    url: str
    headers: Mapping[str, str]
    body: bytes


class HttpClient:
    """The client of an HTTP or HTTPS server."""

    def __init__(
        self,
        server: Endpoint,
        remote: Remote,
        remotes: Remotes,
        pools: Pools,
        client_for: Callable[[Endpoint], Client],
    ) -> None:
        self.origin = server.server
        self._server = server
        self._remote = remote
        self._remotes = remotes
        self._client_for = client_for
        self._line = HostSession(server, remote, pools)
        self._index = index.IndexReader(self._request, _copy, _unpack)
        # Where the path has no say in the credentials, a URL need not be taken apart.
        uniform = not server.password and not any(r.url.path.strip("/") for r in remotes.on_server(server))
        self._plain_prefixes = (f"{self.origin}/",) if uniform else ()

    async def fetch(self, url: str, sink: Sink, policy: UrlPolicy, *, size: int | None = None) -> None:
        offset = sink.offset if sink.version else 0
        headers = {"Range": f"bytes={offset}-", "If-Range": sink.version or ""} if offset else {}
        response = await self._request("GET", url, policy, headers)
        if offset and not (answers.is_whole(response) or answers.continues(response, offset, sink.version)):
            response.close()
            response = await self._request("GET", url, policy)
        try:
            if answers.is_redirect_to_page(response, url):
                raise ServerError(
                    f"{redact(url)}: redirects to the page {redact(response.url)}, not to a file"
                )
            offset = offset if response.status == 206 else 0
            packed = not offset and answers.is_packed_for_the_trip(response, url, size)
            version = None if packed else answers.version(response)
            mtime, media_type = answers.mtime(response), answers.media_type(response)
            await sink.start(offset=offset, version=version, mtime=mtime, media_type=media_type)
            if not packed and (rest := answers.length(response)):
                tell_size(sink, offset + rest)
            await (_unpack if packed else _copy)(response, sink.write)
        finally:
            response.close()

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
        response = await self._request("GET", url, policy, ranges.header(start, end))
        return await ranges.read(response, write, start, end, pinned)

    async def read_document(
        self, url: str, policy: UrlPolicy, headers: Mapping[str, str], limit: int, post: bytes | None = None
    ) -> Document:
        """Read a small answer, such as a catalogue's page. The caller checks that it is complete.

        With `post`, the request is a POST of that body. It may be sent twice, so it must change nothing.
        """
        method = "GET" if post is None else "POST"
        body = bytearray()

        async def collect(chunk: bytes) -> None:
            body.extend(chunk)
            if len(body) > limit:
                raise PermanentError(f"{redact(url)}: the answer is larger than the limit of {limit:,} bytes")

        with contextlib.closing(await self._request(method, url, policy, headers, post)) as response:
            packed = answers.is_packed_for_the_trip(response, url, None)
            with contextlib.suppress(UnconfirmedEndError):
                await (_unpack if packed else _copy)(response, collect)
        return Document(response.url, response.headers, bytes(body))

    async def fetch_ranges(
        self,
        url: str,
        write: Callable[[int, bytes], Awaitable[None]],
        policy: UrlPolicy,
        spans: Sequence[tuple[int, int]],
        *,
        pinned: RemoteFile | None = None,
    ) -> RemoteFile:
        response = await self._request("GET", url, policy, multipart.header(spans))
        return await multipart.read(response, write, spans, pinned)

    def list(self, url: str, *, recursive: bool, throttle: Throttle | None = None) -> AsyncIterator[Entry]:
        return self._index.list(url, recursive=recursive, throttle=throttle)

    async def describe(self, url: str, entry: Entry) -> Entry:
        return await self._index.describe(url, entry)

    async def probe(self) -> None:
        target = _quote_path(self._remote.url.path or "/")
        try:
            response = await self._line.ask("HEAD", self.origin + target, target, {}, UrlPolicy())
        except TransientError as error:
            raise UnavailableError(str(error)) from None
        response.close()
        if isinstance(refusal := self._refusal(response), UnavailableError):
            raise refusal

    async def close(self) -> None:
        """The connections are in the shared pools."""

    async def _request(
        self,
        method: str,
        url: str,
        policy: UrlPolicy,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
    ) -> Response:
        """The answer at the end of all redirects: 200, or if `headers` ask for a range, 206 or 416."""
        hop = url
        cookies = _Cookies()
        for _ in range(MAX_REDIRECTS + 1):
            hop = _UNQUOTED.sub(_quote_character, hop)
            client, target = self._route(hop, policy)
            response = await client._line.ask(
                method, hop, target, {**headers, **cookies.header(client)}, policy, body
            )
            if response.status == 200 or (headers and response.status in (206, 416)):
                return response
            response.close()
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                raise client._refusal(response)
            cookies.keep(client, response)
            hop = self._follow(response)
            if body is not None and response.status == 303:  # after any other, a search would lose its terms
                method, body = "GET", None
        raise TransientError(f"{redact(url)}: more than {MAX_REDIRECTS} redirects")

    def _route(self, url: str, policy: UrlPolicy) -> tuple["HttpClient", str]:
        """Check a URL. Return the client that holds its credentials, and its path and query."""
        if url.startswith(self._plain_prefixes) and not policy.origins:
            client: Client = self
            policy.check(self._server)
        else:
            endpoint = files.parse(url)
            policy.check(endpoint)
            client = self._client_for(endpoint)
        target = _TARGET.match(url)
        assert target and isinstance(client, HttpClient)
        return client, f"/{target[1]}"

    def _follow(self, response: Response) -> str:
        source = redact(response.url)
        try:
            url = urljoin(response.url, response.headers["Location"])
            endpoint = Endpoint.parse(url)
        except ValueError:
            raise TransientError(f"{source} redirects to something that is not a URL") from None
        if endpoint.scheme not in ("http", "https"):
            raise PermanentError(f'{source} redirects to a "{endpoint.scheme}:" URL')
        downgrade = endpoint.scheme == "http" and source.lower().startswith("https")
        if downgrade and not self._remotes.declared(endpoint):
            raise PermanentError(
                f"{source} redirects to {endpoint.server}, which has no TLS: "
                "give that a [[remote]] if it is meant"
            )
        return url

    def _refusal(self, response: Response) -> TransientError:
        if response.status == 401:
            self._line.forget_login()
        return answers.refusal(response, logged_in=self._line.logs_in)


class _Cookies(dict[str, dict[str, str]]):
    """The cookies of one chain of redirects.

    Sites that log in by redirect set cookies on the way. They go back to their server, for one file.
    """

    def keep(self, client: HttpClient, response: Response) -> None:
        for line in response.headers.getall("Set-Cookie", ()):
            cookie = line.partition(";")[0]
            if cookie.isascii() and cookie.isprintable():
                self.setdefault(client.origin, {})[cookie.partition("=")[0]] = cookie

    def header(self, client: HttpClient) -> dict[str, str]:
        cookies = self.get(client.origin)
        return {"Cookie": "; ".join(cookies.values())} if cookies else {}


def _quote_path(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _quote_character(found: re.Match[str]) -> str:
    try:
        return _quote_path(found[0])
    except UnicodeError:
        raise PermanentError("the URL holds a character that is not valid Unicode") from None


async def _copy(response: Response, write: Callable[[bytes], Awaitable[None]]) -> None:
    while chunk := await response.read():
        await write(chunk)


async def _unpack(response: Response, write: Callable[[bytes], Awaitable[None]]) -> None:
    """Undo gzip in bounded pieces: a few bytes can stand for gigabytes."""
    inflater, padding = zlib.decompressobj(wbits=31), 0
    while packed := inflater.unconsumed_tail or inflater.unused_data or await response.read():
        if inflater.eof:  # gzip streams may follow one another
            inflater = zlib.decompressobj(wbits=31)
        try:
            chunk = inflater.decompress(packed, BUFFER)
        except zlib.error:
            raise TransientError(f"{redact(response.url)}: the body is labelled gzip, but is not") from None
        padding = 0 if chunk else padding + len(packed) - len(inflater.unused_data)
        if padding > MAX_GZIP_PADDING:
            raise PermanentError(f"{redact(response.url)}: the gzip body goes on, but holds no data")
        if chunk:
            await write(chunk)
    if not inflater.eof:
        raise CutError(f"{redact(response.url)}: the transfer broke off")
