"""The requests to one origin, and what they show of its health."""

import asyncio
from time import monotonic

from pump.errors import CutError, Interrupted, PermanentError, ServerError, TransientError, UnavailableError
from pump.flow.origins.breaker import OriginBreaker
from pump.transfer import descriptors
from pump.transfer.throttle import current_slot


class Origin:
    """What the requests to one origin share: its circuit breaker and its connections."""

    def __init__(self, name: str, breaker: OriginBreaker, changed: asyncio.Event) -> None:
        self.name = name
        self.breaker = breaker
        self.changed = changed  # set when it is paused or resumed
        self.unanswered: dict[OriginRequest, None] = {}  # oldest first

    def free_a_connection(self) -> None:
        """Withdraw the newest unanswered request, to probe with. The others keep their deadlines."""
        if len(self.unanswered) > 1:
            self.unanswered.popitem()[0].withdraw()


class OriginRequest:
    """One request to an origin, as its circuit breaker sees it.

    `async with OriginRequest(origin, url) as request:` goes around one call to the origin, in a slot.
    """

    def __init__(self, origin: Origin, url: str) -> None:
        self._origin = origin
        self._breaker = origin.breaker
        self._url = url
        self._slot = current_slot()

    async def __aenter__(self) -> "OriginRequest":
        self._asked_at = monotonic()
        if self._asked_at < self._breaker.retry_at:  # it waited for a connection while the origin refused
            raise Interrupted
        self._breaker.ask(self._asked_at)
        self._origin.unanswered[self] = None
        return self

    def on_response(self, *, healthy: bool = True) -> None:
        """Note that the origin has sent something. Unless that shows it `healthy`, it only ends a silence."""
        self._origin.unanswered.pop(self, None)
        if self._breaker.error:
            self._origin.changed.set()
        self._breaker.on_response(monotonic(), self._asked_at, healthy=healthy)

    def pause_timer(self) -> None:
        """Pump is not reading for a while, so silence is not the origin's fault."""
        self._breaker.stop_asking()

    def resume_timer(self) -> None:
        self._breaker.ask(monotonic())

    def withdraw(self) -> None:
        if self._slot:
            self._slot.request.cut(Interrupted())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        self._origin.unanswered.pop(self, None)
        self._breaker.stop_asking()
        if error and self._slot:
            error = self._slot.judge(error)
        match error:
            case Interrupted():
                self.on_response(healthy=False)  # the controller deals with it
            case TransientError() if descriptors.ran_out(error):
                pass  # the fault is on this side
            case UnavailableError():
                self._breaker.refuse(str(error), monotonic(), error.retry_after)
            case ServerError() | CutError():
                self._breaker.on_server_error(self._url, str(error), monotonic())
            case PermanentError():
                pass  # a guard refused it: the origin was perhaps never asked
            case None | TransientError():
                self.on_response()
        if self._breaker.error:
            self._origin.changed.set()
