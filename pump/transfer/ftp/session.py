"""One logged-in FTP control connection, and the data connections that it opens."""

import asyncio
import contextlib
import dataclasses
import os
import re
from collections.abc import AsyncIterator, Awaitable
from typing import Self, TypeVar

import aioftp

from pump.config.endpoint import Endpoint
from pump.config.remote import Remote
from pump.connections import tls
from pump.errors import BusyError, CutError, LoginError, PermanentError, TransientError, UnavailableError
from pump.routing.origins import UrlPolicy
from pump.transfer import network
from pump.transfer.ftp.channel import FtpChannel

T = TypeVar("T")

CHUNK = 256 * 2**10
PIPELINE = 64
MOST_LINES = 10_000  # of one reply
IMPLICIT_TLS_PORT = 990
EPSV_TIMEOUT = 5.0  # for the first data connection, which a firewall may drop in silence
_AT_ITS_LIMIT = re.compile(r"too many|maximum|limit", re.IGNORECASE)


@dataclasses.dataclass
class FtpDialect:
    """The commands that have worked on a server, for all its sessions. None: not known yet."""

    passive: str | None = None
    listing: str | None = None


class FtpRefusedError(TransientError):
    """The server said no to one command, and the session can go on."""

    def __init__(self, about: Endpoint, code: str, text: str) -> None:
        super().__init__(f"{about}: the server says {f'{code} {text}'!r}")
        self.code = code
        self.text = text


class _NoPortError(TransientError):
    """The server has offered no data connection."""


class FtpSession:
    """One logged-in FTP connection.

    Its text is Latin-1, which stands for the bytes themselves: a name need not be UTF-8.
    """

    def __init__(self, server: Endpoint, remote: Remote, dialect: FtpDialect) -> None:
        self.dialect = dialect
        self.last_reply = ""  # with all its lines
        self._server = server
        self._remote = remote
        self._control: FtpChannel | None = None
        self._clock = asyncio.get_running_loop().time
        self.address = ""
        self.in_step = False  # whether the next reply will be the next command's

    @classmethod
    async def open(cls, server: Endpoint, remote: Remote, policy: UrlPolicy, dialect: FtpDialect) -> Self:
        session = cls(server, remote, dialect)
        addresses = await network.resolve(server.host, policy, remote.timeout)
        try:
            await network.reach(addresses, session._log_in, remote.timeout)
        except FtpRefusedError as error:
            code, said = error.code, f"{error.code} {error.text}"
            busy = code == "421" or _AT_ITS_LIMIT.search(said)
            kind = BusyError if busy else LoginError if code == "530" else UnavailableError
            raise kind(f"cannot log in to {server}: the server says {said!r}") from None
        except (OSError, ValueError) as error:
            raise UnavailableError(f"cannot log in to {server}: {network.reason(error)}") from None
        session.in_step = True
        return session

    async def _log_in(self, address: str) -> None:
        server = self._server
        user, password = self._remote.login(server)
        self.address = address
        try:
            self._control = control = await FtpChannel.open(address, server.port)
            secure = server.scheme == "ftps"
            if secure and server.port == IMPLICIT_TLS_PORT:
                await control.start_tls(tls.context(self._remote), server.host)
            while await self._login_step(None, "220", "120") == "120":
                pass
            if secure and server.port != IMPLICIT_TLS_PORT:
                await self._login_step("AUTH TLS", "234")
                await control.start_tls(tls.context(self._remote), server.host)
            if await self._login_step(f"USER {user or 'anonymous'}", "230", "331") == "331":
                await self._login_step(f"PASS {password or 'anonymous@'}", "230", "202")
            for command in ("PBSZ 0", "PROT P", "TYPE I") if secure else ("TYPE I",):
                await self._login_step(command, "2")
        except BaseException:
            self.abort()
            raise

    async def _login_step(self, command: str | None, *expected: str) -> str:
        """Return the reply's code. The connection's own errors pass through."""
        if command:
            self._send([command])
        code, lines = await self._read_reply()
        if not code.startswith(expected):
            raise FtpRefusedError(self._server, code, lines[-1].strip())
        return code

    def abort(self) -> None:
        self.in_step = False
        if self._control:
            self._control.transport.abort()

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
                except FtpRefusedError as error:
                    if not error.code.startswith(("4", "5")):
                        self.abort()
                        raise
                    replies.append(None)
        return replies

    @contextlib.asynccontextmanager
    async def transfer(
        self, about: Endpoint, command: str, offset: int = 0, offer: str | None = None
    ) -> AsyncIterator["DataConnection"]:
        """Run a command that needs a data connection. It has worked only if the server says so at the end.

        `offer` is the reply to the dialect's passive command, if that has just been sent.
        """
        assert self._control
        data = await self._connect_for_data(about, offer)
        try:
            if offset:
                await self.command(about, f"REST {offset}", "3")
            await self.command(about, command, "1")
            self.in_step = False
            if secured := self._control.transport.get_extra_info("ssl_object"):
                # Servers shake hands only after the command, and want the control connection's TLS session.
                context = aioftp.SSLSessionBoundContext(
                    secured.context.protocol, secured.context, secured.session
                )
                await self._call(about, data.start_tls(context, self._server.host))
            yield DataConnection(self, about, data)
            data.transport.close()
            await self._finish(about)
        finally:
            data.transport.abort()

    async def _finish(self, about: Endpoint) -> None:
        try:
            await self._reply(about, "2")
        except FtpRefusedError as error:
            raise (CutError(str(error)) if error.code == "426" else error) from None

    async def _connect_for_data(self, about: Endpoint, offer: str | None) -> FtpChannel:
        """Try EPSV and then PASV, or the one that has worked before.

        Always connect to the control connection's address: the one in a PASV reply could be anybody's.
        """
        dialect = self.dialect
        if dialect.passive is None:
            with contextlib.suppress(OSError, _NoPortError):
                port = await self._passive_port(about, "EPSV", None)
                async with asyncio.timeout(min(EPSV_TIMEOUT, self._remote.timeout)):
                    data = await FtpChannel.open(self.address, port)
                dialect.passive = "EPSV"
                return data
            offer = None
        command = dialect.passive or "PASV"
        try:
            port = await self._passive_port(about, command, offer)
            data = await self._call(about, FtpChannel.open(self.address, port))
        except TransientError:
            dialect.passive = None
            raise
        dialect.passive = command
        return data

    async def _passive_port(self, about: Endpoint, command: str, offer: str | None) -> int:
        client = aioftp.BaseClient
        parse = client.parse_epsv_response if command == "EPSV" else client.parse_pasv_response
        try:
            port: int = parse(offer or await self.command(about, command))[1]
        except (ValueError, IndexError):
            port = 0
        except FtpRefusedError as error:
            raise _NoPortError(str(error)) from None
        if not 0 < port < 2**16:
            raise _NoPortError(f"{about}: the server named no port for the data")
        return port

    def _send(self, commands: list[str]) -> None:
        """There are few enough not to wait for room, and the wait for their replies has the deadline."""
        assert self._control
        lines = b"".join(map(_encode, commands))
        self.in_step = False
        if not self._control.transport.is_closing():  # else reading the reply tells
            self._control.transport.write(lines)

    async def _reply(self, about: Endpoint, expected: str) -> str:
        try:
            code, lines = await self._read_reply()
        except (OSError, ValueError) as error:
            raise self.cut(about, error) from None
        text = lines[-1].strip()
        self.last_reply = " ".join(lines)
        if code == "421":
            raise BusyError(f"{self._server} is closing the connection: {text!r}")
        self.in_step = not code.startswith("1")
        if not code.startswith(expected):
            raise FtpRefusedError(about, code, text)
        return text

    async def _read_reply(self) -> tuple[str, list[str]]:
        """A reply's code, and its lines without that. After "211-", it goes on up to "211 "."""
        assert self._control
        deadline, code, lines = self.deadline(), "", list[str]()
        while len(lines) < MOST_LINES:
            line = (await self._control.read_line(deadline)).decode("latin-1").rstrip()
            if not code and len(line) >= 3 and line[:3].isdecimal():
                code = line[:3]
            has_code = bool(code) and line.startswith(code)
            lines.append(line[3:].removeprefix("-") if has_code else line)
            if has_code and line[3:4] != "-":
                return code, lines
        raise ValueError("the server's reply has no end")

    async def _call(self, about: Endpoint, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._remote.timeout):
                return await call
        except (OSError, ValueError) as error:
            raise self.cut(about, error) from None

    def deadline(self) -> float:
        return self._clock() + self._remote.timeout

    def cut(self, about: Endpoint, error: Exception) -> CutError:
        """End the session, since one of its connections has failed. Return the error to raise."""
        self.abort()
        return CutError(f"{about}: {network.reason(error)}")


class DataConnection:
    """A data connection, with a deadline on each piece."""

    def __init__(self, session: FtpSession, about: Endpoint, channel: FtpChannel) -> None:
        self._session = session
        self._about = about
        self._channel = channel

    async def read(self) -> bytes:
        try:
            return await self._channel.read(self._session.deadline())
        except OSError as error:
            raise self._session.cut(self._about, error) from None

    async def write(self, chunk: bytes) -> None:
        try:
            for start in range(0, len(chunk), CHUNK):
                await self._channel.write(chunk[start : start + CHUNK], self._session.deadline())
        except OSError as error:
            raise self._session.cut(self._about, error) from None


def _encode(text: str) -> bytes:
    if "\r" in text or "\n" in text:
        raise PermanentError("FTP cannot carry a name or a password that holds a line break")
    return os.fsencode(text) + b"\r\n"
