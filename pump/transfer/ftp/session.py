"""One logged-in FTP control connection, and the data connections that it opens."""

import asyncio
import contextlib
import dataclasses
import os
import re
from collections.abc import AsyncIterator, Awaitable
from typing import Self, TypeVar

import aioftp

from pump import tls
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.errors import BusyError, CutError, LoginError, PermanentError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import network

T = TypeVar("T")

CHUNK = 256 * 2**10
PIPELINE = 64
IMPLICIT_TLS_PORT = 990
EPSV_TIMEOUT = 5.0  # for the first data connection, which a firewall may drop in silence
_AT_ITS_LIMIT = re.compile(r"too many|maximum|limit", re.IGNORECASE)


@dataclasses.dataclass
class Dialect:
    """The commands that have worked on a server, for all its sessions. None: not known yet."""

    passive: str | None = None
    listing: str | None = None


class RefusedError(TransientError):
    """The server said no to one command, and the session can go on."""

    def __init__(self, about: Endpoint, code: str, text: str) -> None:
        super().__init__(f"{about}: the server says {f'{code} {text}'!r}")
        self.code = code
        self.text = text


class _NoPortError(TransientError):
    """The server has offered no data connection."""


class FtpSession:
    """One logged-in FTP connection.

    aioftp speaks Latin-1 here, which stands for the bytes themselves: a name need not be UTF-8.
    """

    def __init__(self, server: Endpoint, remote: Remote, dialect: Dialect) -> None:
        self.dialect = dialect
        self.last_reply = ""  # with all its lines
        self._server = server
        self._remote = remote
        self._ftp = aioftp.BaseClient(encoding="latin-1")
        self.address = ""
        self.in_step = False  # whether the next reply will be the next command's

    @classmethod
    async def open(cls, server: Endpoint, remote: Remote, policy: UrlPolicy, dialect: Dialect) -> Self:
        session = cls(server, remote, dialect)
        addresses = await network.resolve(server.host, policy, remote.timeout)
        try:
            await network.reach(addresses, session._log_in, remote.timeout)
        except aioftp.StatusCodeError as error:
            code = error.received_codes[-1]
            said = f"{code}{error.info[-1]}"
            busy = code == "421" or _AT_ITS_LIMIT.search(said)
            kind = BusyError if busy else LoginError if code == "530" else UnavailableError
            raise kind(f"cannot log in to {server}: the server says {said!r}") from None
        except (OSError, ValueError) as error:
            raise UnavailableError(f"cannot log in to {server}: {network.reason(error)}") from None
        session.in_step = True
        return session

    async def _log_in(self, address: str) -> None:
        server, ftp = self._server, self._ftp
        user, password = self._remote.login(server)
        user, password = _encode(user or "anonymous"), _encode(password or "anonymous@")
        self.address = address
        try:
            await ftp.connect(address, server.port)
            secure = server.scheme == "ftps"
            if secure and server.port == IMPLICIT_TLS_PORT:
                await ftp.stream.start_tls(tls.context(self._remote), server.host)
            await ftp.command(None, "220", "120")
            if secure and server.port != IMPLICIT_TLS_PORT:
                await ftp.command("AUTH TLS", "234")
                await ftp.stream.start_tls(tls.context(self._remote), server.host)
            code, _ = await ftp.command(f"USER {user}", ("230", "331"))
            if code == "331":
                await ftp.command(f"PASS {password}", ("230", "202"), censor_after=len("PASS "))
            for command in ("PBSZ 0", "PROT P", "TYPE I") if secure else ("TYPE I",):
                await ftp.command(command, "2xx")
            ftp.stream.throttles.clear()  # they limit nothing, and their accounts cost more than a reply
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        self.in_step = False
        with contextlib.suppress(ConnectionError):  # never connected
            self._ftp.stream.writer.transport.abort()

    async def command(self, about: Endpoint, command: str, expected: str = "2") -> str:
        """The text of the reply, whose code must start with `expected`."""
        self._send([command])
        return await self._reply(about, expected)

    async def ask_all(self, about: Endpoint, commands: list[str], expected: str = "2") -> list[str | None]:
        """The replies to questions sent without waiting for each other; None where there is no answer."""
        replies: list[str | None] = []
        for start in range(0, len(commands), PIPELINE):
            batch = commands[start : start + PIPELINE]
            self._send(batch)
            for _ in batch:
                self.in_step = False
                try:
                    replies.append(await self._reply(about, expected))
                except RefusedError as error:
                    if not error.code.startswith(("4", "5")):
                        self.abort()
                        raise
                    replies.append(None)
        return replies

    @contextlib.asynccontextmanager
    async def transfer(
        self, about: Endpoint, command: str, offset: int = 0
    ) -> AsyncIterator["DataConnection"]:
        """Run a command that needs a data connection. It has worked only if the server says so at the end."""
        reader, writer = await self._connect_for_data(about)
        try:
            if offset:
                await self.command(about, f"REST {offset}", "3")
            await self.command(about, command, "1")
            self.in_step = False
            if secured := self._ftp.stream.writer.get_extra_info("ssl_object"):
                # Servers shake hands only after the command, and want the control connection's TLS session.
                context = aioftp.SSLSessionBoundContext(
                    secured.context.protocol, secured.context, secured.session
                )
                await self.call(about, writer.start_tls(context, server_hostname=self._server.host))
            yield DataConnection(self, about, reader, writer)
            writer.close()
            await self._finish(about)
        finally:
            writer.transport.abort()

    async def _finish(self, about: Endpoint) -> None:
        try:
            await self._reply(about, "2")
        except RefusedError as error:
            raise (CutError(str(error)) if error.code == "426" else error) from None

    async def _connect_for_data(self, about: Endpoint) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Try EPSV and then PASV, or the one that has worked before."""
        dialect = self.dialect
        if dialect.passive is None:
            with contextlib.suppress(OSError, _NoPortError):
                port = await self._passive_port(about, "EPSV")
                async with asyncio.timeout(min(EPSV_TIMEOUT, self._remote.timeout)):
                    streams = await self._connect(port)
                dialect.passive = "EPSV"
                return streams
        command = dialect.passive or "PASV"
        try:
            streams = await self.call(about, self._connect(await self._passive_port(about, command)))
        except TransientError:
            dialect.passive = None
            raise
        dialect.passive = command
        return streams

    def _connect(self, port: int) -> Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        """Always to the control connection's address: the one in a PASV reply could be anybody's."""
        return asyncio.open_connection(self.address, port, limit=CHUNK)

    async def _passive_port(self, about: Endpoint, command: str) -> int:
        parse = self._ftp.parse_epsv_response if command == "EPSV" else self._ftp.parse_pasv_response
        try:
            port: int = parse(await self.command(about, command))[1]
        except (ValueError, IndexError):
            port = 0
        except RefusedError as error:
            raise _NoPortError(str(error)) from None
        if not 0 < port < 2**16:
            raise _NoPortError(f"{about}: the server named no port for the data")
        return port

    def _send(self, commands: list[str]) -> None:
        """There are few enough not to wait for room, and the wait for their replies has the deadline."""
        lines = "".join(f"{_encode(command)}\r\n" for command in commands)
        self.in_step = False
        if not self._ftp.stream.writer.is_closing():  # else reading the reply tells
            self._ftp.stream.writer.write(lines.encode("latin-1"))

    async def _reply(self, about: Endpoint, expected: str) -> str:
        code, lines = await self.call(about, self._ftp.parse_response())
        text: str = lines[-1].strip()
        self.last_reply = " ".join(lines)
        if code == "421":
            raise BusyError(f"{self._server} is closing the connection: {text!r}")
        self.in_step = not code.startswith("1")
        if not code.startswith(expected):
            raise RefusedError(about, code, text)
        return text

    async def call(self, about: Endpoint, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._remote.timeout):
                return await call
        except (OSError, ValueError, aioftp.StatusCodeError) as error:
            self.abort()
            raise CutError(f"{about}: {network.reason(error)}") from None


class DataConnection:
    """A data connection, with a deadline on each piece."""

    def __init__(
        self, session: FtpSession, about: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._session = session
        self._about = about
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        return await self._session.call(self._about, self._reader.read(4 * CHUNK))

    async def write(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), CHUNK):
            await self._session.call(self._about, self._write(chunk[start : start + CHUNK]))

    async def _write(self, piece: bytes) -> None:
        if self._writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError
        self._writer.write(piece)
        await self._writer.drain()


def _encode(text: str) -> str:
    if "\r" in text or "\n" in text:
        raise PermanentError("FTP cannot carry a name or a password that holds a line break")
    return os.fsencode(text).decode("latin-1")
