"""Whether a server that announces files is on the public internet."""

import asyncio
import socket

from pump.routing.origins import is_public

LOOKUP_TIMEOUT = 10


async def has_public_address(host: str) -> bool:
    """A host that only a proxy can find counts as public, since those are trusted least."""
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT):
            answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return True
    return any(is_public(str(answer[4][0])) for answer in answers)
