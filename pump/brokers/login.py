"""Reaching a broker, and who pump is on it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pump.config.endpoint import Endpoint
from pump.config.quantities import format_duration
from pump.config.remote import Remote
from pump.errors import UnavailableError, explain

ANONYMOUS = "anonymous"


@asynccontextmanager
async def connecting(url: Endpoint, remote: Remote) -> AsyncIterator[None]:
    """Put a deadline on opening a socket, and a name on its failure."""
    try:
        async with asyncio.timeout(remote.timeout):
            yield
    except TimeoutError:
        cause = f"no answer within {format_duration(remote.timeout)}"
        raise UnavailableError(f"cannot connect to {url.server}: {cause}") from None
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"cannot connect to {url.server}: {explain(error)}") from None


def user_of(url: Endpoint, remote: Remote) -> str | None:
    """Without a name, AMQP logs in as `guest` and MQTT not at all."""
    return url.user or remote.url.user or ("guest" if url.scheme.startswith("amqp") else None)


def exchange_of(url: Endpoint, remote: Remote, exchange: str | None) -> str | None:
    """The exchange that the settings mean. Only AMQP has a default, which is Sarracenia's."""
    if exchange is not None or not url.scheme.startswith("amqp"):
        return exchange
    user = user_of(url, remote)
    return "xpublic" if user == ANONYMOUS else f"xs_{user}"
