"""The download that a callback asks for with `getContent()`."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.routing.origins import Trust, UrlPolicy
from pump.transfer import Clients
from pump.transfer.memory import MemorySink
from pump.transfer.throttle import within

LARGEST = 64 * 2**20


class ContentReader:
    """Fetches a file into memory for a callback's thread, with pump's logins, limits and `origins`."""

    def __init__(self, flow: Flow, clients: Callable[[], Clients]) -> None:
        self._flow = flow
        self._clients = clients  # a reload may renew them
        self._loop = asyncio.get_running_loop()

    def read(self, url: str, trust: Trust) -> bytes:
        return asyncio.run_coroutine_threadsafe(self._fetch(url, trust), self._loop).result()

    async def _fetch(self, url: str, trust: Trust) -> bytes:
        clients, endpoint = self._clients(), Endpoint.parse(url)
        policy, sink = UrlPolicy(trust, self._flow.origins), MemorySink(url, LARGEST)
        policy.check(endpoint)
        if (remote := clients.remotes.declared(endpoint)) and remote.download_link:
            raise PermanentError("getContent() cannot follow a download_link: call it in after_work")
        throttle = clients.throttle(endpoint)
        async with asyncio.timeout(self._flow.hook_timeout):
            await within(throttle, lambda: clients.get(endpoint).fetch(url, sink, policy))
            await throttle.spend(len(sink.content))
        return bytes(sink.content)


# Set on each callback's thread. A message does not hold it, since callbacks copy and pickle those.
READER = ContextVar[ContentReader]("sr3 content reader")
