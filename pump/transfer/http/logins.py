"""Bearer tokens that change while pump runs: from a file, or from an OAuth 2 server."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import quote, urlencode

import msgspec

from pump.config.endpoint import Endpoint
from pump.config.logins import OAuth, read_secret
from pump.config.remote import Remote
from pump.errors import PumpError, TransientError, UnavailableError
from pump.retry import backoff
from pump.routing.origins import UrlPolicy

if TYPE_CHECKING:
    from pump.transfer.http.session import HostSession

MAX_ANSWER = 2**20  # bytes, of a token endpoint's answer
RENEW_AFTER = 0.8  # of a token's life
FILE_INTERVAL = 1.0  # seconds for which a token_file is not read again, unless its token is refused
FREE_REFUSALS = 3  # new tokens that may be refused in a row, before pump waits between tokens
_TOKEN = re.compile(r"[!-~]+")
# RFC 6749's codes. Whatever else an answer holds may repeat a secret.
_ERROR_CODE = re.compile(
    rb'"(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)"'
)


class TokenSource(Protocol):
    """Gives the bearer token of one remote."""

    async def get(self) -> str:
        """Return the token to send now, or raise UnavailableError."""

    def on_refused(self, token: str) -> bool:
        """Note that the server has refused this token. Return whether `get` may now give another."""

    def on_accepted(self) -> None:
        """Note that the server has not refused a token."""


class TokenFile:
    """A token that another program keeps in a file."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._token = ""
        self._read_at = -math.inf

    async def get(self) -> str:
        if time.monotonic() - self._read_at >= FILE_INTERVAL:
            self._read()
        return self._token

    def on_refused(self, token: str) -> bool:
        self._read()
        return self._token != token

    def on_accepted(self) -> None:
        pass

    def _read(self) -> None:
        self._read_at = time.monotonic()
        try:
            token = read_secret(self._file, "token_file").strip()
            if not _TOKEN.fullmatch(token):
                raise UnavailableError(f"the token_file {self._file} must hold the token and nothing else")
            self._token = token
        except UnavailableError:
            if not self._token:  # else it is being rewritten, and the last token may still be good
                self._read_at = -math.inf
                raise


class _Grant(msgspec.Struct):
    """A token endpoint's answer."""

    access_token: str
    expires_in: float | None = None
    refresh_token: str | None = None


class OAuthTokens:
    """Gets tokens from an OAuth 2 server, one for all requests, and renews them before they expire."""

    def __init__(self, settings: OAuth, session: HostSession) -> None:
        self._settings = settings
        self._session = session
        self._lock = asyncio.Lock()
        self._token = ""
        self._refresh_token: str | None = None
        self._renew_at = self._expires_at = 0.0
        # A wrong password must not be tried for each file, or the account would be locked.
        self._failures = 0
        self._error = ""
        self._wait_until = 0.0
        self._refusals = 0

    async def get(self) -> str:
        now = time.monotonic()
        if now < self._renew_at or (now < self._expires_at and self._lock.locked()):
            return self._token
        async with self._lock:
            if time.monotonic() >= max(self._renew_at, self._wait_until):
                await self._renew()
        if self._error and time.monotonic() >= self._expires_at:
            raise UnavailableError(self._error)
        return self._token

    def on_refused(self, token: str) -> bool:
        if token == self._token and self._expires_at:
            self._renew_at = self._expires_at = 0.0
            self._refusals += 1
            if self._refusals >= FREE_REFUSALS:
                self._wait(
                    self._refusals, f"the tokens from {self._settings.url} are refused: 401 Unauthorized"
                )
        return True

    def on_accepted(self) -> None:
        self._refusals = 0

    def _wait(self, failures: int, error: str) -> None:
        self._error, self._wait_until = error, time.monotonic() + backoff(failures)

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        try:
            grant = await self._grant()
        except PumpError as error:
            self._failures += 1
            cause = str(error).removeprefix(f"{self._settings.url}: ")
            return self._wait(self._failures, f"no token from {self._settings.url}: {cause}")
        life = grant.expires_in if grant.expires_in and grant.expires_in > 0 else math.inf
        self._token, self._refresh_token = grant.access_token, grant.refresh_token
        self._renew_at, self._expires_at = asked_at + RENEW_AFTER * life, asked_at + life
        self._failures, self._error = 0, ""
        return None

    async def _grant(self) -> _Grant:
        settings = self._settings
        if self._refresh_token:  # each use of the password opens a session, and servers limit those
            token, self._refresh_token = self._refresh_token, None
            with contextlib.suppress(TransientError):
                grant = await self._post({"grant_type": "refresh_token", "refresh_token": token})
                return msgspec.structs.replace(grant, refresh_token=grant.refresh_token or token)
        form = {"grant_type": "client_credentials"}
        if settings.user and settings.password:
            password = settings.password.get_secret_value()
            form = {"grant_type": "password", "username": settings.user, "password": password}
        return await self._post(form | ({"scope": settings.scope} if settings.scope else {}))

    async def _post(self, form: dict[str, str]) -> _Grant:
        """Ask the token endpoint. No redirect is followed, since the secrets are for this server alone."""
        settings, url = self._settings, self._settings.url
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if secret := settings.client_secret:
            headers["Authorization"] = basic(settings.client_id, secret.get_secret_value())
        else:
            form = form | {"client_id": settings.client_id}
        target = quote(url.path or "/") + (f"?{url.query}" if url.query else "")
        response = await self._session.ask(
            "POST", str(url), target, headers, UrlPolicy(), urlencode(form).encode()
        )
        body = bytearray()
        with contextlib.closing(response):
            while chunk := await response.read():
                body += chunk
                if len(body) > MAX_ANSWER:
                    raise TransientError(f"its answer is larger than {MAX_ANSWER:,} bytes")
        if response.status != 200:
            code = f" ({found[1].decode()})" if (found := _ERROR_CODE.search(body)) else ""
            hint = ": check the remote's oauth" if response.status < 500 else ""
            raise TransientError(f"it answered {response.status}{code}{hint}")
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            grant = msgspec.json.decode(body, type=_Grant, strict=False)  # some send expires_in as text
            if _TOKEN.fullmatch(grant.access_token):
                return grant
        raise TransientError("its answer is not JSON with an access_token")


def token_source(
    server: Endpoint, remote: Remote, session_to: Callable[[Endpoint, Remote], HostSession]
) -> TokenSource | None:
    """The source of a remote's tokens, if they change. A password in the URL itself comes first."""
    if server.password is not None:
        return None
    if remote.oauth:
        url = remote.oauth.url
        place = Endpoint(url.scheme, url.host, url.port)
        shared = {key: getattr(remote, key) for key in ("ca", "certificate", "key", "passphrase", "proxy")}
        its_remote = Remote(url=place, timeout=remote.timeout, netrc=False, **shared)
        return OAuthTokens(remote.oauth, session_to(place, its_remote))
    return TokenFile(remote.token_file) if remote.token_file else None


def basic(user: str, password: str | None) -> str:
    """The value of an Authorization header for this login."""
    return f"Basic {base64.b64encode(os.fsencode(f'{user}:' + (password or ''))).decode()}"
