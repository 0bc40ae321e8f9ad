"""The small documents that are read on the way to a file: its index, or the answer that says where it is."""

import contextlib
from urllib.parse import urljoin

import msgspec

from pump.config.endpoint import Endpoint, redact
from pump.errors import PermanentError, TransientError
from pump.flow.origins.requests import Origin, OriginRequest
from pump.routing.origins import UrlPolicy
from pump.transfer import Clients
from pump.transfer.memory import MemorySink

MAX_LINK_ANSWER = 2**20


class _Document(MemorySink):
    """A `MemorySink` that tells the origin's circuit breaker of each response."""

    def __init__(self, url: str, limit: int, request: OriginRequest) -> None:
        super().__init__(url, limit)
        self._request = request

    async def start(
        self, *, offset: int, version: str | None, mtime: float | None, media_type: str = ""
    ) -> None:
        self._request.on_response()

    async def write(self, chunk: bytes) -> None:
        self._request.on_response()
        await super().write(chunk)


async def read_document(clients: Clients, origin: Origin, url: str, policy: UrlPolicy, limit: int) -> bytes:
    """Fetch a whole body, within the remote's limits. Raise PermanentError if it is larger than `limit`."""
    endpoint = Endpoint.parse(url)
    throttle = clients.throttle(endpoint)
    async with throttle, OriginRequest(origin, url) as request:
        document = _Document(url, limit, request)
        await clients.get(endpoint).fetch(url, document, policy)
    await throttle.spend(len(document.content))
    return bytes(document.content)


async def download_url(clients: Clients, origin: Origin, url: str, policy: UrlPolicy) -> str:
    """Return where a file can be had now: at its own URL, unless its remote has a `download_link`."""
    asked = Endpoint.parse(url)
    remote = clients.remotes.declared(asked)
    if not (remote and remote.download_link):
        return url
    answer = await read_document(clients, origin, url, policy, MAX_LINK_ANSWER)
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        value = msgspec.json.decode(answer)
        for name in remote.download_link.split("."):
            value = value[name]
        if isinstance(value, str) and value:
            link = urljoin(url, value)
            _check_link(asked, Endpoint.parse(link), clients)
            return link
    raise TransientError(f'{redact(url)}: the answer is not JSON with a URL in "{remote.download_link}"')


def _check_link(asked: Endpoint, link: Endpoint, clients: Clients) -> None:
    """A link may lead only where a redirect may."""
    if link.scheme not in ("http", "https"):
        raise PermanentError(f'the download link is a "{link.scheme}:" URL')
    if (asked.scheme, link.scheme) == ("https", "http") and not clients.remotes.declared(link):
        raise PermanentError(
            f"the download link leads to {link.server}, which has no TLS: "
            "give that a [[remote]] if it is meant"
        )
