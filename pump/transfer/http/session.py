"""Single requests through aiohttp's ClientSession, with its errors translated."""

import asyncio
import time
from collections.abc import AsyncIterable, Mapping
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from pump.config.endpoint import Endpoint, redact
from pump.config.remote import Remote
from pump.connections import tls
from pump.connections.proxies import proxy_for
from pump.errors import CutError, PermanentError, ServerError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import network
from pump.transfer.http.cookies import Cookies
from pump.transfer.http.logins import basic, token_source
from pump.transfer.http.pool import PoolEntry, Pools
from pump.transfer.limits.width import CEILING
from pump.transfer.throttle import count_request

_FAILURES = (aiohttp.ClientError, OSError, HttpProcessingError)
RENEWALS = 2  # of the login, for one request: a token that another request got may have expired too


class Response:
    """An answer whose body is still to be read. It must be closed, once."""

    __slots__ = ("_lease", "_response", "headers", "status", "url")

    def __init__(self, url: str, response: aiohttp.ClientResponse, lease: PoolEntry) -> None:
        self.url = url
        self.status = response.status
        self.headers = response.headers
        self._response = response
        self._lease = lease

    @property
    def is_framed(self) -> bool:
        """Whether HTTP itself marks the end of the body. If not, the end of the connection does."""
        coding = self.headers.get("Transfer-Encoding")
        return coding.lower().endswith("chunked") if coding else "Content-Length" in self.headers

    async def read(self) -> bytes:
        """Return all that has arrived, or nothing at the end."""
        try:
            chunk = await self._response.content.readany()
        except _FAILURES as error:
            what = "stalled" if isinstance(error, TimeoutError) else "broke off"
            raise CutError(f"{redact(self.url)}: the transfer {what}") from None
        if not chunk and (monitor := self._lease.monitor) and monitor.error and not self.is_framed:
            raise network.UnconfirmedEndError(f"{redact(self.url)}: the transfer broke off: {monitor.error}")
        return chunk

    def close(self) -> None:
        self._lease.end(reusable=self._response.content.is_eof())
        self._response.release()


class HostSession:
    """Sends requests to one server, with one remote's credentials."""

    def __init__(self, server: Endpoint, remote: Remote, pools: Pools) -> None:
        self._server = server
        self._remote = remote
        self._pools = pools
        self._behind_proxy = network.AddressCheck(server.host, remote.timeout)
        self._prepared_until = 0.0
        self._literal_checked = False
        self._tokens = token_source(server, remote, lambda place, its: HostSession(place, its, pools))
        self._cookies = Cookies() if remote.is_declared else None
        self.logs_in = False

    async def ask(
        self,
        method: str,
        url: str,
        target: str,
        headers: Mapping[str, str],
        policy: UrlPolicy,
        body: bytes | AsyncIterable[bytes] | None = None,
    ) -> Response:
        """Send one request, and follow no redirect. `target` is the path and query, in printable ASCII.

        If a token or a cookie is refused and there is a better one, the request is sent again.
        So a `body` that is iterated must begin anew each time. Its Content-Length is among `headers`.
        """
        tokens, cookies = self._tokens, self._cookies
        renewals = 0
        while True:
            token = await tokens.get() if tokens else None
            sent = {**headers, "Authorization": f"Bearer {token}"} if token else headers
            remembered = cookies.add_to(sent, url) if cookies else sent
            response = await self._send(method, url, target, remembered, policy, body)
            if response.status != 401:
                if tokens:
                    tokens.on_accepted()
                if cookies:
                    cookies.keep(response.headers.getall("Set-Cookie", ()), url)
                return response
            again = bool(tokens and token and tokens.on_refused(token))
            if cookies and remembered is not sent:
                cookies.clear()
                again = True
            if not again or renewals == RENEWALS:
                return response
            response.close()
            renewals += 1

    async def _send(
        self,
        method: str,
        url: str,
        target: str,
        headers: Mapping[str, str],
        policy: UrlPolicy,
        body: bytes | AsyncIterable[bytes] | None,
    ) -> Response:
        await count_request(url)
        if time.monotonic() >= self._prepared_until:
            self._prepare()
        session = await self._session(policy)
        path, _, query = target.partition("?")
        address = URL.build(
            scheme=self._server.scheme,
            authority=self._base.raw_authority,
            path=path,
            query_string=query,
            encoded=True,
        )
        headers = {**self._headers, **headers} if headers else self._headers
        stale = 0
        while True:
            lease = PoolEntry(self._pools)
            try:
                # aiohttp's timeouts are for each step, and a server can send 1xx answers without end.
                async with asyncio.timeout(3 * self._remote.timeout):
                    response = await session.request(
                        method, address, headers=headers, data=body, **self._options
                    )
                return Response(url, response, lease)
            except BaseException as error:
                lease.end(reusable=False)
                if not isinstance(error, (*_FAILURES, UnicodeError)):
                    raise
                if lease.monitor is None:
                    raise self._unreachable(error) from None
                # The server may have closed any number of the pool's connections just now.
                stale += 1
                if (
                    isinstance(error, TimeoutError)
                    or not lease.reused
                    or stale > (self._remote.connections or CEILING)
                ):
                    raise ServerError(f"{redact(url)}: {_explain(error)}") from None

    def _unreachable(self, error: BaseException) -> UnavailableError:
        via = f" through the proxy {self._proxy}" if self._proxy else ""
        return UnavailableError(f"cannot connect to {self._server}{via}: {_explain(error)}")

    async def _session(self, policy: UrlPolicy) -> aiohttp.ClientSession:
        """Return the session whose connections this guard allows."""
        public_only = policy.public_only
        if public_only and self._proxy:
            await self._behind_proxy.apply(policy)
            public_only = False  # the proxy itself may well be private
        elif public_only and not self._literal_checked:
            self._check_literal(policy)
        return self._pools.session(public_only)

    def _check_literal(self, policy: UrlPolicy) -> None:
        """Apply the guard to a host that looks like an address, since aiohttp does not resolve those."""
        host = self._base.raw_host or ""
        if ":" in host or host.replace(".", "").isdigit():
            try:
                policy.check_address(host, host)
            except ValueError:
                raise PermanentError(f"{host} is neither a host name nor an address") from None
        self._literal_checked = True

    def _prepare(self) -> None:
        """Work out what all requests have in common."""
        server, remote = self._server, self._remote
        try:
            self._base = URL(str(URL.build(scheme=server.scheme, host=server.host, port=server.port)))
        except ValueError:
            raise PermanentError(f"{server.host!r} is not a valid host name") from None
        headers = {"User-Agent": network.USER_AGENT, "Accept": "*/*", "Accept-Encoding": "identity"}
        if authorization := _authorization(server, remote):
            headers["Authorization"] = authorization
        headers |= {name: value.get_secret_value() for name, value in remote.headers.items()}
        options: dict[str, Any] = {
            "allow_redirects": False,
            "timeout": aiohttp.ClientTimeout(connect=remote.timeout, sock_read=remote.timeout),
        }
        proxy = proxy_for(server, remote)
        self._proxy = URL.build(scheme=proxy.scheme, host=proxy.host, port=proxy.port) if proxy else None
        if proxy:
            login = {"Proxy-Authorization": basic(proxy.user, proxy.password)} if proxy.user else {}
            options |= {"proxy": self._proxy, "proxy_headers": login}
            if server.scheme == "http":  # with no tunnel, the proxy reads the request itself
                headers |= login
        if "https" in (server.scheme, proxy and proxy.scheme):
            options["ssl"] = tls.context(remote)
        self._headers, self._options = headers, options
        self.logs_in = bool(authorization or remote.headers or self._tokens)
        self._prepared_until = time.monotonic() + network.REFRESH

    def forget_login(self) -> None:
        """Read the password again for the next request."""
        self._prepared_until = 0.0


def _authorization(server: Endpoint, remote: Remote) -> str | None:
    if remote.token and server.password is None:
        return f"Bearer {''.join(remote.token.get_secret_value().split())}"
    user, password = remote.login(server)
    return basic(user or "", password) if user or password else None


def _explain(error: BaseException) -> str:
    """Say why a request failed. aiohttp's own messages may hold a URL's query or a header."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return network.reason(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return network.reason(error.os_error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"it answered {error.status}"
    if isinstance(error, OSError):
        return network.reason(error)
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return "that is not a valid host name"
    garbled = isinstance(error, aiohttp.ClientResponseError | HttpProcessingError)
    return "the answer is not HTTP" if garbled else "the server hung up"
