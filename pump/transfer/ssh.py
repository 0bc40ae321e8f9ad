"""One SSH connection with an SFTP session, which all transfers to a server share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

import asyncssh

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.config.ssh_algorithms import OLD_ALGORITHMS
from pump.errors import CutError, LoginError, NotFoundError, PermanentError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import files, network

T = TypeVar("T")

WINDOW = 8 * 2**20  # what may be under way at once: it caps the speed on a distant link
# The cheapest first, then the library's other usual ones.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
BROKEN = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.SFTPBadMessage)


class MissingError(NotFoundError):
    """The server has no such file."""


def refusal(about: Endpoint, error: asyncssh.SFTPError) -> TransientError:
    if isinstance(error, asyncssh.SFTPNoSuchFile | asyncssh.SFTPNoSuchPath):
        return MissingError(f"{about}: no such file")
    return TransientError(f"{about}: the server says {error.reason!r}")


class SftpSession:
    """One SFTP session, with a deadline on each call."""

    def __init__(self, connection: asyncssh.SSHClientConnection, sftp: asyncssh.SFTPClient, timeout: float):
        self.connection = connection
        self.sftp = sftp
        self.address: str = connection.get_extra_info("peername")[0]
        self.alive = True
        self._timeout = timeout

    async def call(self, about: Endpoint, request: Awaitable[T]) -> T:
        """Await a request under the deadline, and translate its errors."""
        try:
            async with asyncio.timeout(self._timeout):
                return await request
        except (OSError, asyncssh.Error) as error:
            if isinstance(error, asyncssh.SFTPError) and not isinstance(error, BROKEN):
                raise refusal(about, error) from None
            # The server answers in order, so whatever waits behind this request is stuck as well.
            self.abort()
            raise CutError(f"{about}: {network.reason(error)}") from None

    def abort(self) -> None:
        self.alive = False
        self.connection.abort()


class SshConnection:
    """The SSH connection to one server.

    Logs in when a session is needed, and hangs up when it has been idle for a while.
    """

    def __init__(self, server: Endpoint, remote: Remote, *, declared: bool) -> None:
        self._server = server
        self._remote = remote
        self._declared = declared
        self._session: SftpSession | None = None
        self._login: asyncio.Task[SftpSession | UnavailableError] | None = None
        self._users = 0
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def session(self, place: Endpoint, policy: UrlPolicy) -> AsyncIterator[SftpSession]:
        if not (self._declared and self._remote.url.covers(place)):
            # Otherwise a feed could have the user's own keys tried on any host.
            raise PermanentError(f'SFTP needs a [[remote]] that covers {place}, like url = "{place.server}"')
        session = self._session
        if session is None or not session.alive or session.connection.is_closed():
            session = await self._join_login(policy)
        policy.check_address(self._server.host, session.address)
        self._users += 1
        self._watch_idleness()
        try:
            yield session
        finally:
            self._users -= 1
            self._watch_idleness()

    async def probe(self) -> None:
        try:
            async with self.session(self._remote.url, UrlPolicy()) as session:
                await files.attempt(session.call(self._server, session.sftp.realpath(".")))
        except UnavailableError:
            raise
        except (PermanentError, TransientError) as error:
            raise UnavailableError(str(error)) from None

    def _watch_idleness(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._session and not self._users:
            self._timer = asyncio.get_running_loop().call_later(network.IDLE, self._hang_up)

    def _hang_up(self) -> None:
        if self._session:
            self._session.abort()

    async def close(self) -> None:
        if self._login:
            self._login.cancel()
            await asyncio.wait([self._login])
        if session := self._session:
            self._session = None
            self._watch_idleness()
            session.abort()
            await session.connection.wait_closed()

    async def _join_login(self, policy: UrlPolicy) -> SftpSession:
        """Callers share one attempt and its outcome: servers ban those who fail many logins at once."""
        earlier = self._login if self._login and self._login.done() else None
        addresses = await network.resolve(self._server.host, policy, self._remote.timeout)
        if self._login is None or self._login is earlier:
            self._login = asyncio.create_task(self._log_in(addresses), name=f"log in to {self._server}")
        outcome = await asyncio.shield(self._login)
        if isinstance(outcome, UnavailableError):
            raise type(outcome)(str(outcome))
        return outcome

    async def _log_in(self, addresses: list[str]) -> SftpSession | UnavailableError:
        """The error is returned, since everyone who waited for it may be gone."""
        try:
            self._session = await network.reach(addresses, self._connect, self._remote.timeout)
        except UnavailableError as error:
            return error
        except (OSError, ValueError, asyncssh.Error) as error:
            kind = LoginError if isinstance(error, asyncssh.PermissionDenied) else UnavailableError
            return kind(f"cannot log in to {self._server}: {explain_login(error, self._remote)}")
        self._watch_idleness()
        return self._session

    async def _connect(self, address: str) -> SftpSession:
        connection = await asyncssh.connect(
            address,
            self._server.port,
            host_key_alias=self._server.host,
            config=None,  # ~/.ssh/config could turn off the check of the host key
            known_hosts=str(self._remote.known_hosts) if self._remote.known_hosts else (),
            client_version=network.USER_AGENT.replace("/", "_"),
            compression_algs=["none", "zlib@openssh.com", "zlib"],
            window=WINDOW,
            **credentials(self._server, self._remote),
            **algorithms(self._remote),
        )
        try:
            sftp = await connection.start_sftp_client(path_errors="surrogateescape")
            return SftpSession(connection, sftp, self._remote.timeout)
        except BaseException:
            connection.abort()
            raise


def credentials(server: Endpoint, remote: Remote) -> dict[str, Any]:
    """The user's own keys and agent serve only a remote that gives neither key nor password."""
    user, password = remote.login(server)
    options: dict[str, Any] = {"username": user or (), "password": password}
    if remote.passphrase:
        options["passphrase"] = remote.passphrase.get_secret_value()
    if remote.key or password is not None:
        options |= {"client_keys": [remote.key] if remote.key else None, "agent_path": None}
    return options


def algorithms(remote: Remote) -> dict[str, Any]:
    """The options that choose algorithms. Old ones come last, and only if the remote names them."""
    options = {"encryption_algs": f"^{','.join(_CIPHERS)}"}
    for option, old in OLD_ALGORITHMS.items():
        if allowed := [name for name in old if name in remote.ssh_algorithms]:
            options[option] = f"+{','.join(allowed)}"
    return options


def explain_login(error: Exception, remote: Remote) -> str:
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        file = remote.known_hosts or "~/.ssh/known_hosts"
        return f"its host key is not in {file}, or has changed; check the key, then add it there"
    if isinstance(error, asyncssh.PermissionDenied):
        return "the login was refused; check the remote's user, and its key or password"
    if isinstance(error, asyncssh.KeyExchangeFailed):
        offered = error.reason.rpartition("received")[2]
        old = [name for group in OLD_ALGORITHMS.values() for name in group if name in offered]
        if old:
            return (
                f'it has only old algorithms: to accept that, add "{old[0]}" to the remote\'s ssh_algorithms'
            )
    if isinstance(error, asyncssh.KeyImportError | asyncssh.KeyEncryptionError):
        return f"cannot use the key {remote.key}: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    return network.reason(error)
