"""Finding a server's addresses, and reaching it only at those that a guard allows."""

import asyncio
import importlib.metadata
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar, cast, runtime_checkable

from pump.errors import CutError, UnavailableError
from pump.routing.origins import UrlPolicy

T = TypeVar("T")

USER_AGENT = f"pump/{importlib.metadata.version('pump-flow')}"
IDLE = 30  # seconds after which an unused connection is closed
REFRESH = 60  # seconds after which names, password files and certificates are looked at again


class UnconfirmedEndError(CutError):
    """A body with no length ended with its connection, and that ended in an error.

    Only a size or checksum from elsewhere can show that it is whole.
    """


@runtime_checkable
class SizedSink(Protocol):
    """A sink that can use the server's word for the size of a file that was announced with none."""

    def expect(self, size: int) -> None:
        """Take the size of the whole file, after `start`."""


def tell_size(sink: object, size: int) -> None:
    """Give a sink the size that the server names, if it can use that."""
    if hasattr(sink, "expect"):  # `isinstance` on a protocol is slow enough to show in each small file
        cast(SizedSink, sink).expect(size)


def reason(error: BaseException) -> str:
    """Why a call on the network failed, in a few words."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); a private CA goes in a remote's ca"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError | socket.gaierror):
        return os.strerror(error.errno)
    return str(error) or "the connection was closed"


async def resolve(host: str, policy: UrlPolicy, timeout: float) -> list[str]:
    """The addresses of a host. Connect to these, not to the name: a second answer might differ."""
    try:
        async with asyncio.timeout(timeout):
            answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise UnavailableError(f"cannot find the address of {host}: {reason(error)}") from None
    addresses = [str(answer[4][0]) for answer in answers]
    for address in addresses:
        policy.check_address(host, address)
    return addresses


async def reach(addresses: Sequence[str], connect: Callable[[str], Awaitable[T]], timeout: float) -> T:
    """Connect to the first address that answers, or raise the last one's error."""
    for address in addresses[:-1]:
        try:
            async with asyncio.timeout(timeout):
                return await connect(address)
        except OSError:
            continue
    async with asyncio.timeout(timeout):
        return await connect(addresses[-1])


class AddressCheck:
    """Applies a guard to a host whose address is chosen by someone else, such as a proxy."""

    def __init__(self, host: str, timeout: float) -> None:
        self._host = host
        self._timeout = timeout
        self._public_until = 0.0

    async def apply(self, policy: UrlPolicy) -> None:
        if policy.public_only and time.monotonic() >= self._public_until:
            try:
                await resolve(self._host, policy, self._timeout)
            except UnavailableError as error:
                raise UnavailableError(f"{error}; list it in the flow's origins to trust it") from None
            self._public_until = time.monotonic() + REFRESH
