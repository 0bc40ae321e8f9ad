"""The open HTTP connections: how many there may be, and how each one ended."""

import asyncio
import contextlib
import os
import socket
import ssl
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.connector import Connection

from pump.routing.origins import Trust, UrlPolicy
from pump.transfer import descriptors, network

BUFFER = 64 * 2**10


class Pools:
    """The sessions of one pump. Connections made for a public broker are kept apart, and are all public.

    aiohttp does not count idle connections, so the oldest of them are closed here to make room for new ones.
    """

    def __init__(self) -> None:
        self.leases = 0
        self.idle: dict[EndDetector, None] = {}  # oldest first
        self._limit = descriptors.transfer_limit()
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, public_only: bool) -> aiohttp.ClientSession:
        if public_only not in self._sessions:
            resolver = _PublicResolver() if public_only else aiohttp.ThreadedResolver()
            self._sessions[public_only] = aiohttp.ClientSession(
                connector=_Connector(limit=0, keepalive_timeout=network.IDLE, resolver=resolver),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                read_bufsize=BUFFER,
            )
        return self._sessions[public_only]

    def make_room(self) -> None:
        """Close idle connections until those in use and those left fit the limit."""
        while self.idle and self.leases + len(self.idle) > self._limit:
            next(iter(self.idle)).abort()

    def close_idle(self) -> None:
        for monitor in list(self.idle):
            monitor.abort()

    async def close(self) -> None:
        self.close_idle()
        while self._sessions:
            await self._sessions.popitem()[1].close()


class PoolEntry:
    """One request's use of a connection. The task's next request through a session fills it in."""

    __slots__ = ("_pools", "monitor", "reused")

    def __init__(self, pools: Pools) -> None:
        self.monitor: EndDetector | None = None  # None until it has connected
        self.reused = False
        self._pools = pools
        pools.leases += 1
        pools.make_room()
        _LEASE.set(self)

    def take(self, transport: asyncio.Transport) -> None:
        protocol = transport.get_protocol()
        self.reused = isinstance(protocol, EndDetector)
        self.monitor = protocol if isinstance(protocol, EndDetector) else EndDetector(transport, self._pools)
        self.monitor.lease = self
        self._pools.idle.pop(self.monitor, None)

    def end(self, *, reusable: bool) -> None:
        self._pools.leases -= 1
        # aiohttp passes a connection on as soon as a body has arrived, which may be before it is read.
        if self.monitor and self.monitor.lease is self:
            self.monitor.lease = None
            if reusable and not self.monitor.transport.is_closing():
                self._pools.idle[self.monitor] = None
            else:
                self.monitor.abort()


_LEASE = ContextVar[PoolEntry]("lease")


class EndDetector(asyncio.Protocol):
    """Sits between a transport and aiohttp's protocol, and notes how the connection ends.

    aiohttp takes any end of the connection for the end of a body that has no length, even a reset.
    """

    def __init__(self, transport: asyncio.Transport, pools: Pools) -> None:
        self.lease: PoolEntry | None = None
        self.error = ""  # why the end was not an orderly one
        self.transport = transport
        self._pools = pools
        self._protocol: Any = transport.get_protocol()
        self._socket = transport.get_extra_info("socket")
        self._tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
        transport.set_protocol(self)

    def abort(self) -> None:
        """Close at once: an orderly TLS shutdown would wait for a server that may be stalled."""
        self._pools.idle.pop(self, None)
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._protocol.data_received(data)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def eof_received(self) -> None:
        # uvloop reports a reset that comes together with the last bytes as a plain end.
        with contextlib.suppress(OSError):
            if not self._tls and (code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                self.error = os.strerror(code)
        self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._tls:
            self.error = "" if _has_close_notify(self._tls) else "TLS ended without close_notify"
        elif exc:
            self.error = network.reason(exc)
        self.lease = None
        self._pools.idle.pop(self, None)
        self._protocol.connection_lost(exc)


def _has_close_notify(tls: ssl.SSLObject) -> bool:
    """Whether the server ended the TLS stream itself, and all that it sent has been read."""
    try:
        return not tls.read(1)
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLZeroReturnError)


class _Connector(aiohttp.TCPConnector):
    """Tells the current lease which connection its request was given."""

    async def connect(self, *arguments: Any, **keywords: Any) -> Connection:
        lease = _LEASE.get()
        if lease.monitor:
            # aiohttp would repeat any request that was hung up on. Only a stale connection deserves that.
            raise aiohttp.ServerDisconnectedError
        connection = await super().connect(*arguments, **keywords)
        if connection.transport is None or connection.transport.is_closing():
            connection.close()
            raise aiohttp.ServerDisconnectedError
        lease.take(connection.transport)
        return connection


class _PublicResolver(aiohttp.ThreadedResolver):
    """Refuses a host that has any private address."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await super().resolve(host, port, family)
        for answer in answers:
            UrlPolicy(Trust.PUBLIC).check_address(host, answer["host"])
        return answers
