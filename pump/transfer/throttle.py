"""How a request takes its turn at a remote, and tells the remote's controller how it went."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeVar

from pump.config.endpoint import Endpoint
from pump.connections.logins import WINDOW, LoginLimiter
from pump.errors import (
    BusyError,
    LoginError,
    NotFoundError,
    OverloadError,
    TransientError,
    UnavailableError,
)
from pump.transfer.descriptors import Slots
from pump.transfer.limits.controller import Controller, Request
from pump.transfer.limits.refusals import Reaction
from pump.transfer.limits.ticket import TICKET, Deferred

T = TypeVar("T")

MOST_DEFERRALS = 20  # of one request that is for no file


class Throttle:
    """The limits of one remote, for one login there. `Clients.throttle` gives it out.

    `async with throttle:` goes around each request, and `spend` follows the bytes. The block may end in
    `Deferred`: the request met the server's limit, and is to be made again.
    """

    def __init__(
        self,
        controller: Controller,
        login: LoginLimiter,
        descriptors: Slots,
        throttle_of: Callable[[Endpoint], "Throttle"],
    ) -> None:
        self.controller = controller
        self.login = login
        self.bandwidth = controller.bandwidth
        self.descriptors = descriptors
        self.throttle_of = throttle_of
        self.connections = controller.width.ceiling

    async def __aenter__(self) -> None:
        await Slot(self).__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        slot = current_slot()
        assert slot
        await slot.__aexit__(kind, error, None)

    def spare(self) -> "Slot | None":
        """A slot for a further connection of a file that has one, if there is room and nothing waits."""
        return Slot(self, is_spare=True) if self.controller.has_spare() else None

    @property
    def is_wanted(self) -> bool:
        """Whether a spare slot should be given up."""
        return self.controller.is_wanted

    def chunk_size(self, most: int) -> int:
        """How much to send at once, so that no server takes the wait for the next piece for a stall."""
        return max(1, min(most, self.bandwidth.per_second // 10)) if self.bandwidth else most

    async def spend(self, n_bytes: int, *, is_logged_in: bool = True) -> None:
        """Count these bytes, and wait until the bandwidth has paid for them.

        They show that the login works, unless they go out before the server has answered anything.
        """
        if slot := current_slot():
            slot.request.bytes += n_bytes
            if not slot.request.is_spare:
                self.controller.width.bytes += n_bytes
            if is_logged_in and self.login.on_success(time.monotonic()):
                self.controller.dispatch()
                await self.login.clear()
        if self.bandwidth:
            await self.bandwidth.take(n_bytes)


class Slot:
    """One request's hold on a remote, as a context manager."""

    def __init__(self, throttle: Throttle, *, is_spare: bool = False) -> None:
        self.request = Request(TICKET.get(), throttle.login, is_spare=is_spare)
        self.throttle = throttle
        self._controller = throttle.controller
        self._is_paid = True  # the rate has allowed one request that has not been made yet
        self._judged: tuple[BaseException, BaseException] | None = None
        self._is_login_refused = False

    async def __aenter__(self) -> None:
        request, controller, descriptors = self.request, self._controller, self.throttle.descriptors
        if controller.pause and not controller.pause.is_restored:
            await controller.pause.restore()
        await controller.acquire(request)
        try:
            if request.is_spare:
                await controller.keep_to_rate()
            elif request.tries_login:
                await request.login.begin_try()
            await descriptors.acquire(controller)
        except BaseException as error:
            controller.release(request)
            if isinstance(error, UnavailableError):
                raise request.ticket.on_closed(error) from None
            raise
        if request.ticket.least_speed:
            request.scope = await asyncio.timeout(None).__aenter__()
        self._token = _SLOT.set(self)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        request, outcome = self.request, error
        _SLOT.reset(self._token)
        try:
            if scope := request.scope:
                request.scope = None
                try:
                    await scope.__aexit__(kind, error, None)
                except TimeoutError:
                    outcome = request.cut_by
            if outcome is None or isinstance(outcome, NotFoundError):
                await self._on_success()
            elif isinstance(outcome, Exception):
                outcome = self.judge(outcome)
                await self._on_failure(str(error))
        finally:
            self.throttle.descriptors.release(self._controller)
            self._controller.release(request)
        if outcome and outcome is not error:
            raise outcome from None

    async def _on_success(self) -> None:
        request, now = self.request, time.monotonic()
        self._controller.refusals.on_success(request.began, was_spaced=request.was_spaced)
        if not request.is_spare:
            self._controller.width.on_success(request.began, request.bytes, now)
        if request.login.on_success(now):
            await request.login.clear()

    async def _on_failure(self, cause: str) -> None:
        if self._controller.pause:
            await self._controller.pause.save()
        if self._is_login_refused:
            await self.request.login.on_refusal(cause)
        elif self.request.tries_login:
            await self.request.login.on_no_answer()

    def judge(self, error: BaseException) -> BaseException:
        """Let the controller learn from the request's error, once. Return what the block will raise."""
        if not self._judged or self._judged[0] is not error:
            self._judged = error, self._judge(error)
        return self._judged[1]

    def _judge(self, error: BaseException) -> BaseException:
        request, controller, now = self.request, self._controller, time.monotonic()
        others = max(request.others, len(controller.running) - 1)
        if isinstance(error, LoginError):
            return self._judge_login(error, others, now)
        is_refusal = isinstance(error, BusyError | OverloadError) or getattr(error, "retry_after", None)
        if not (is_refusal and isinstance(error, UnavailableError | OverloadError)):
            return error
        refusals = controller.refusals
        match refusals.react(error, request.ticket.key, others, now, was_spaced=request.was_spaced):
            case Reaction.DEFER:
                return Deferred(str(error))
            case Reaction.CLOSE:
                return BusyError(str(error), retry_after=refusals.closed_until - now)
            case Reaction.FAIL:
                return OverloadError(str(error))

    def _judge_login(self, error: LoginError, others: int, now: float) -> Exception:
        request, login = self.request, self.request.login
        was_trusted = now < login.trusted_until
        if was_trusted and others and login.is_for_each_connection:
            # The server limits the sessions of a user. Or the password has changed, so try seldom.
            self._controller.width.on_refusal(others, now, rest=WINDOW / 2)
            return Deferred(str(error))
        self._controller.refusals.count(request.ticket.key, now)
        if self._controller.refusals.is_singled_out(request.ticket.key) and not login.is_for_each_connection:
            return TransientError(f"{error} for this file, though it works for others")
        if was_trusted or request.tries_login:  # the rest were under way with the same credentials
            self._is_login_refused = True
            login.trusted_until, login.trying_until = 0.0, now + 1
            request.tries_login = True
        return Deferred(str(error)) if was_trusted or not self._is_login_refused else error

    async def count_request(self, url: str) -> None:
        if self._is_paid:
            self._is_paid = False
            return
        await self.throttle.throttle_of(Endpoint.parse(url)).controller.keep_to_rate()
        self.request.measured = time.monotonic(), self.request.bytes


_SLOT = ContextVar[Slot | None]("slot", default=None)
current_slot = _SLOT.get


async def count_request(url: str) -> None:
    """Wait until the rate allows a request. A client calls it before each, if a slot can hold several."""
    if slot := current_slot():
        await slot.count_request(url)


async def within(throttle: Throttle | None, call: Callable[[], Awaitable[T]]) -> T:
    """Make a request in a slot, and again for as long as it is only deferred."""
    for _ in range(MOST_DEFERRALS):
        try:
            async with throttle or contextlib.nullcontext():
                return await call()
        except Deferred as error:
            cause = str(error)
    raise BusyError(cause)
