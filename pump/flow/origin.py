"""The requests to one origin, and what they show of its health."""

import asyncio
from time import monotonic

from pump.errors import CutError, Interrupted, PermanentError, ServerError, TransientError, UnavailableError
from pump.flow.health import Health
from pump.transfer import descriptors


class Origin:
    def __init__(self, name: str, health: Health, changed: asyncio.Event) -> None:
        self.name = name
        self.health = health
        self.changed = changed  # set when it is paused or resumed
        self.unanswered: dict[Request, None] = {}  # oldest first

    def free_a_connection(self) -> None:
        """Withdraw the newest unanswered request, to probe with. The others keep their deadlines."""
        if len(self.unanswered) > 1:
            self.unanswered.popitem()[0].withdraw()


class Request:
    """`async with Request(origin, url) as request:` goes around one call to the origin."""

    def __init__(self, origin: Origin, url: str) -> None:
        self._origin = origin
        self._health = origin.health
        self._url = url
        self._scope = asyncio.timeout(None)

    async def __aenter__(self) -> "Request":
        self._asked_at = monotonic()
        if self._asked_at < self._health.retry_at:  # it waited for a connection while the origin refused
            raise Interrupted
        self._health.ask(self._asked_at)
        self._origin.unanswered[self] = None
        await self._scope.__aenter__()
        return self

    def hear(self, *, healthy: bool = True) -> None:
        """Note that the origin has sent something. Unless that shows it `healthy`, it only ends a silence."""
        self._origin.unanswered.pop(self, None)
        if self._health.trouble:
            self._origin.changed.set()
        self._health.hear(monotonic(), self._asked_at, healthy=healthy)

    def look_away(self) -> None:
        """Pump is not reading for a while, so silence is not the origin's fault."""
        self._health.stop_asking()

    def look_back(self) -> None:
        self._health.ask(monotonic())

    def withdraw(self) -> None:
        self._scope.reschedule(0)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        self._origin.unanswered.pop(self, None)
        self._health.stop_asking()
        try:
            await self._scope.__aexit__(kind, error, None)
        except TimeoutError:
            raise Interrupted from None
        match error:
            case TransientError() if descriptors.ran_out(error):
                pass  # the trouble is on this side
            case UnavailableError():
                self._health.refuse(str(error), monotonic(), error.retry_after)
            case ServerError() | CutError():
                self._health.blame_itself(self._url, str(error), monotonic())
            case PermanentError():
                pass  # a guard refused it: the origin was perhaps never asked
            case None | TransientError():
                self.hear()
        if self._health.trouble:
            self._origin.changed.set()
