"""Requests on aiohttp's connector and response parser.

aiohttp finds, opens, secures, tunnels and pools the connections, and parses the answers. Its
ClientSession is left out: building a request object, its headers and its URL for every file costs more
than all the rest of a small download. Here the headers are built once for each server. This is the only
module that leans on aiohttp's protocol class.
"""

import asyncio
import base64
import contextlib
import os
import socket
import time
import urllib.request

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.connector import Connection
from aiohttp.helpers import is_ip_address
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.streams import EofStream, StreamReader
from multidict import CIMultiDict
from yarl import URL

from pump import tls
from pump.config.endpoint import Endpoint, redact
from pump.config.remote import Remote
from pump.errors import CutError, PermanentError, ServerError, UnavailableError
from pump.routing.origins import Guard, Trust
from pump.transfer import network

BUFFER = 64 * 2**10
_FAILURES = (aiohttp.ClientError, OSError, HttpProcessingError, EofStream)


class Pools:
    """The open connections. Those made for a public broker are kept apart, and are all public."""

    def __init__(self) -> None:
        self._connectors: dict[bool, aiohttp.TCPConnector] = {}

    def connector(self, public_only: bool) -> aiohttp.TCPConnector:
        if public_only not in self._connectors:
            resolver = _PublicResolver() if public_only else aiohttp.ThreadedResolver()
            self._connectors[public_only] = aiohttp.TCPConnector(
                limit=0, keepalive_timeout=network.IDLE, resolver=resolver
            )
        return self._connectors[public_only]

    async def close(self) -> None:
        while self._connectors:
            await self._connectors.popitem()[1].close()


class _PublicResolver(aiohttp.ThreadedResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await super().resolve(host, port, family)
        for answer in answers:
            Guard(Trust.PUBLIC).check_address(host, answer["host"])
        return answers


class Response:
    """An answer whose body is still to be read. It must be closed."""

    __slots__ = ("_body", "_connection", "chunked", "headers", "status", "url")

    def __init__(self, url: str, connection: Connection, head: RawResponseMessage, body: StreamReader):
        self.url = url
        self.status = head.code
        self.headers = head.headers
        self.chunked = head.chunked
        self._connection = connection
        self._body = body

    async def read(self) -> bytes:
        """All that has arrived, or nothing at the end."""
        try:
            return await self._body.readany()
        except _FAILURES as error:
            what = "stalled" if isinstance(error, TimeoutError) else "broke off"
            raise CutError(f"{redact(self.url)}: the transfer {what}") from None

    def close(self) -> None:
        protocol = self._connection.protocol
        if protocol is not None and protocol.should_close:
            protocol.abort()  # a polite TLS goodbye would wait for a server that may be stalled
        self._connection.release()


class Line:
    """Sends requests to one server, with one remote's credentials."""

    def __init__(self, server: Endpoint, remote: Remote, pools: Pools) -> None:
        self._server = server
        self._remote = remote
        self._pools = pools
        self._deadline = aiohttp.ClientTimeout(connect=remote.timeout)
        self._behind_proxy = network.AddressCheck(server.host, remote.timeout)
        self._prepared_until = 0.0
        self._literal_checked = False
        self.logs_in = False

    async def ask(self, method: str, url: str, target: str, headers: str, guard: Guard) -> Response:
        """`target` is the URL's path and query, in printable ASCII. Each of `headers` ends its line."""
        if time.monotonic() >= self._prepared_until:
            self._prepare()
        request = f"{method} {self._target_prefix}{target} HTTP/1.1\r\n{self._headers}{headers}\r\n".encode()
        stale = 0
        while True:
            connection = await self._connect(guard)
            assert connection.protocol is not None
            reused = connection.protocol.read_timeout is not None
            try:
                return await self._exchange(connection, url, request, has_body=method != "HEAD")
            except _FAILURES as error:
                # The server may have closed any number of the pool's connections just now.
                stale += 1
                if isinstance(error, TimeoutError) or not reused or stale > self._remote.connections:
                    raise ServerError(f"{redact(url)}: {_explain(error)}") from None

    async def _exchange(self, connection: Connection, url: str, request: bytes, has_body: bool) -> Response:
        protocol = connection.protocol
        assert protocol is not None
        try:
            protocol.set_response_params(
                skip_payload=not has_body,
                read_until_eof=True,
                auto_decompress=False,
                read_timeout=self._remote.timeout,
                read_bufsize=BUFFER,
            )
            if protocol.transport is None or protocol.transport.is_closing():
                raise ConnectionResetError
            protocol.transport.write(request)
            for _ in range(5):
                if not len(protocol):
                    protocol.start_timeout()
                head, body = await protocol.read()
                if head.code >= 200:  # the others are hints that the answer is coming
                    return Response(url, connection, head, body)
            raise HttpProcessingError
        except BaseException:
            protocol.abort()
            connection.close()
            raise

    async def _connect(self, guard: Guard) -> Connection:
        public_only = guard.public_only
        if public_only and self._request.proxy:
            await self._behind_proxy.apply(guard)
            public_only = False  # the proxy itself may well be private
        elif public_only and not self._literal_checked:
            self._check_literal(guard)
        try:
            return await self._pools.connector(public_only).connect(self._request, [], self._deadline)
        except (*_FAILURES, UnicodeError) as error:
            via = f" through the proxy {self._request.proxy}" if self._request.proxy else ""
            raise UnavailableError(f"cannot connect to {self._server}{via}: {_explain(error)}") from None

    def _check_literal(self, guard: Guard) -> None:
        """What aiohttp takes for an address never reaches its resolver."""
        host = self._request.url.raw_host or ""
        if is_ip_address(host):
            try:
                guard.check_address(host, host)
            except ValueError:
                raise PermanentError(f"{host} is neither a host name nor an address") from None
        self._literal_checked = True

    def _prepare(self) -> None:
        server, remote = self._server, self._remote
        try:
            url = URL.build(scheme=server.scheme, host=server.host, port=server.port)
        except ValueError:
            raise PermanentError(f"{server.host!r} is not a valid host name") from None
        headers = {"Host": url.host_port_subcomponent, "User-Agent": network.USER_AGENT}
        headers |= {"Accept": "*/*", "Accept-Encoding": "identity"}
        if authorization := _authorization(server, remote):
            headers["Authorization"] = authorization
        proxy = remote.proxy or _proxy_from_environment(server)
        for_proxy = CIMultiDict[str]()
        if proxy and proxy.user:
            for_proxy["Proxy-Authorization"] = _basic(proxy.user, proxy.password)
        self._target_prefix = ""
        if proxy and server.scheme == "http":  # with no tunnel, the proxy reads the request itself
            self._target_prefix = f"http://{headers['Host']}"
            headers |= for_proxy
        secure = "https" in (server.scheme, proxy and proxy.scheme)
        self._request = aiohttp.ClientRequest(
            "GET",
            url,
            loop=asyncio.get_running_loop(),
            ssl=tls.context(remote) if secure else True,
            proxy=URL.build(scheme=proxy.scheme, host=proxy.host, port=proxy.port) if proxy else None,
            proxy_headers=for_proxy if proxy else None,
        )
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.logs_in = bool(authorization)
        self._prepared_until = time.monotonic() + network.REFRESH

    def forget_login(self) -> None:
        """Read the password again for the next request."""
        self._prepared_until = 0.0


def _authorization(server: Endpoint, remote: Remote) -> str | None:
    if remote.token and server.password is None:
        return f"Bearer {''.join(remote.token.get_secret_value().split())}"
    user, password = remote.login(server)
    return _basic(user or "", password) if user or password else None


def _basic(user: str, password: str | None) -> str:
    return f"Basic {base64.b64encode(os.fsencode(f'{user}:' + (password or ''))).decode()}"


def _proxy_from_environment(server: Endpoint) -> Endpoint | None:
    url = urllib.request.getproxies().get(server.scheme)
    if not url or urllib.request.proxy_bypass(f"{server.host}:{server.port}"):
        return None
    with contextlib.suppress(ValueError):
        proxy = Endpoint.parse(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https"):
            return proxy
    raise UnavailableError(f"{server.scheme}_proxy in the environment is not an http:// or https:// URL")


def _explain(error: BaseException) -> str:
    """aiohttp's own messages may hold a URL's query or a header, so they are not used."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return network.reason(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return network.reason(error.os_error)
    if isinstance(error, aiohttp.ClientResponseError):
        return f"it answered {error.status}"
    if isinstance(error, OSError):
        return network.reason(error)
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return "that is not a valid host name"
    return "the answer is not HTTP" if isinstance(error, HttpProcessingError) else "the server hung up"
