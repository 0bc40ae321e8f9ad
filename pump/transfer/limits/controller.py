"""The one controller of a remote, which the downloads, polls and sends of all flows share."""

import asyncio
import collections
import itertools
import math
import time
from collections.abc import Hashable

from pump.connections.logins import ANSWER_TIME, LoginLimiter
from pump.errors import BusyError, TransientError
from pump.transfer.limits.pauses import StoredPause
from pump.transfer.limits.rate import Bandwidth, FoundRate, Rate
from pump.transfer.limits.refusals import Refusals
from pump.transfer.limits.ticket import Deferred, Ticket
from pump.transfer.limits.width import FIRST, Width

TICK = 0.25
LONG = 1.0  # a request that has run for this long, and for far longer than usual, holds up no small one
CROWDED_STALL = 3.0  # how long a transfer may be too slow while others wait for its slot
RESERVE_FOR = 600.0  # after a small request, large files leave some slots free for so long
MUCH_SMALLER = 16
MOST_PUT_BACK = 3  # for one file, whose server may be unable to resume it

_numbers = itertools.count()


class Request:
    """A request that waits for a slot, or holds one."""

    def __init__(self, ticket: Ticket, login: LoginLimiter, *, is_spare: bool = False) -> None:
        self.ticket = ticket
        self.login = login
        self.is_spare = is_spare  # a further connection of a file that has one
        self.rank = -ticket.priority, next(_numbers)
        self.turn: asyncio.Future[None] | None = None
        self.began = 0.0
        self.others = 0  # how many were under way when it began
        self.was_spaced = False  # whether it waited for the rate that refusals have shown
        self.tries_login = False
        self.bytes = 0
        self.measured = 0.0, 0  # a time, and `bytes` then
        self.scope: asyncio.Timeout | None = None  # None if it cannot be cut short
        self.cut_by: Exception | None = None

    def cut(self, error: Exception) -> None:
        if self.scope and not self.cut_by:
            self.cut_by = error
            self.scope.reschedule(0)


class Controller:
    """Gives out a remote's slots: by priority, within its width and its rates, and not while it is closed."""

    def __init__(
        self, width: Width, rate: Rate, bandwidth: Bandwidth | None, *, stall_after: float, pause: float = 0.0
    ) -> None:
        """A transfer that is below its least speed for `stall_after` seconds is cut short."""
        self.width = width
        self.bandwidth = bandwidth
        self.running: dict[Request, None] = {}  # oldest first
        self._rate = rate
        self._found_rate = FoundRate()
        self.refusals = Refusals(width, self._found_rate, pause)
        self.pause: StoredPause | None = None
        self._stall_after = stall_after
        # The requests of one queue are alike.
        self._waiting = collections.defaultdict[Hashable, collections.deque[Request]](collections.deque)
        self._put_back = collections.deque[int](maxlen=1000)  # the keys of the files that have made way
        self._spares = self._large = 0
        self._small_at = -math.inf
        self._was_spaced = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = self._next_tick = 0.0

    @property
    def is_wanted(self) -> bool:
        """Whether a request waits, and only the end of another can give it a slot."""
        return bool(self._waiting) and len(self.running) >= self.width.limit

    def has_spare(self) -> bool:
        now = time.monotonic()
        if self._waiting or now < self.refusals.closed_until:
            return False
        if len(self.running) >= self.width.limit:
            self.width.raise_limit(now)
        return len(self.running) < self.width.limit - self._reserve(now)

    async def acquire(self, request: Request) -> None:
        """Wait for a slot. Raise what the ticket makes of it if the remote is closed."""
        now, ticket = time.monotonic(), request.ticket
        if request.is_spare:
            if len(self.running) >= self.width.limit or now < self.refusals.closed_until:
                raise Deferred("the server has no connection to spare")
            return self._start(request, now)
        if not ticket.is_large and ticket.size is not None:
            self._small_at = now
        if not self._waiting and now >= self._opens_at() and self._has_room(request, now):
            return self._start(request, now)
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        request.turn = turn
        kind = ticket.priority, ticket.is_large, request.login
        queue = self._waiting[kind]
        queue.append(request)
        ticket.on_wait(turn)
        if len(queue) == 1:  # else one like it could not start either
            self.dispatch()
        try:
            return await turn
        except BaseException:
            if request in self.running:  # it was given its slot just before
                self.release(request)
            raise

    def release(self, request: Request) -> None:
        del self.running[request]
        self._spares -= request.is_spare
        self._large -= request.ticket.is_large
        if request.tries_login:
            request.login.trying_until = 0.0
        request.ticket.on_end()
        self.dispatch()

    async def keep_to_rate(self) -> None:
        """Wait for the turn of a further request within a slot, such as a redirect."""
        now = time.monotonic()
        if now < self.refusals.closed_until:
            raise self._closed(now)
        if (wait := max(self._rate.book(now), self._found_rate.book(now)) - now) > 0:
            await asyncio.sleep(wait)

    def dispatch(self) -> None:
        """Start the waiting requests that may start, and set the timer for the rest."""
        now = time.monotonic()
        if now < self.refusals.closed_until:
            self._turn_away(now)
        while request := self._next_with_room(now):
            if now < self._opens_at():
                self._was_spaced = now < self._found_rate.next_at
                return self._wake_at(self._opens_at(), now)
            self._start(request, now)
            assert request.turn
            request.turn.set_result(None)
        if self._waiting or self.running:
            self._wake_at(now + TICK, now)
        elif self._timer:
            self._timer.cancel()
            self._timer = None
        return None

    def _next_with_room(self, now: float) -> Request | None:
        best = None
        for kind, queue in list(self._waiting.items()):
            while queue and _is_over(queue[0]):
                queue.popleft()
            if not queue:
                del self._waiting[kind]
            elif (best is None or queue[0].rank < best.rank) and self._has_room(queue[0], now):
                best = queue[0]
        return best

    def _opens_at(self) -> float:
        return max(self._rate.next_at, self._found_rate.next_at, self.refusals.closed_until)

    def _has_room(self, request: Request, now: float) -> bool:
        width, login, ticket = self.width, request.login, request.ticket
        if login.trusted_until <= now < login.trying_until:
            return False
        if (running := len(self.running)) >= width.limit:
            width.raise_limit(now)
            if running >= width.limit:
                return False
        if ticket.is_large and self._large >= width.limit - self._reserve(now):
            return False
        if (count := running - self._spares) < width.size:
            return True
        width.is_wanted = True
        oldest = next(iter(self.running))
        if ticket.priority > oldest.ticket.priority:
            return True
        if ticket.is_large or oldest.began >= now - LONG:
            return False
        before = now - max(LONG, 4 * width.usual_duration)
        long = sum(each.began < before for each in self.running)
        return count < min(long + FIRST, 2 * long)

    def _reserve(self, now: float) -> int:
        """How many slots large files must leave free."""
        limit = self.width.limit
        return max(1, limit // 8) if limit > 1 and now - self._small_at < RESERVE_FOR else 0

    def _start(self, request: Request, now: float) -> None:
        if not self.running:
            self.width.on_start(now)
            self._wake_at(now + TICK, now)
        request.began, request.measured, request.others = now, (now, 0), len(self.running)
        self.running[request] = None
        self._spares += request.is_spare
        self._large += request.ticket.is_large
        if not request.is_spare:
            self._rate.book(now)
            self._found_rate.book(now)
            request.was_spaced, self._was_spaced = self._was_spaced, False
            if now >= request.login.trusted_until:
                request.tries_login, request.login.trying_until = True, now + ANSWER_TIME
        request.ticket.on_start()

    def _closed(self, now: float) -> BusyError:
        return BusyError(self.refusals.cause, retry_after=self.refusals.closed_until - now)

    def _turn_away(self, now: float) -> None:
        while self._waiting:
            for request in self._waiting.popitem()[1]:
                if request.turn and not request.turn.done():
                    request.turn.set_exception(request.ticket.on_closed(self._closed(now)))

    def _wake_at(self, when: float, now: float) -> None:
        if self._timer:
            if self._timer_at <= when:
                return
            self._timer.cancel()
        self._timer_at = when = min(when, now + TICK)
        self._timer = asyncio.get_running_loop().call_later(max(when - now, 0.001), self._on_timer)

    def _on_timer(self) -> None:
        self._timer, now = None, time.monotonic()
        if now >= self._next_tick:
            self._next_tick = now + TICK / 2
            self.width.on_tick(len(self.running) - self._spares, now)
            is_crowded = self.is_wanted and all(each.began < now - LONG for each in self.running)
            self._cut_stalled(now, min(self._stall_after, CROWDED_STALL) if is_crowded else self._stall_after)
            if is_crowded:
                self._make_way()
        self.dispatch()

    def _cut_stalled(self, now: float, after: float) -> None:
        """End the transfers that are too slow. One that gets nothing at all has its client's timeout."""
        if self._stall_after == math.inf:
            return
        for request in self.running:
            since, before = request.measured
            least = request.ticket.least_speed
            if not before:
                request.measured = now, request.bytes  # the wait for the first bytes does not count
            elif now - since < after:
                pass
            elif 0 < (speed := (request.bytes - before) / (now - since)) < least:
                request.cut(
                    TransientError(f"the transfer stalled: {speed:.0f} bytes a second, less than {least:.0f}")
                )
            else:
                request.measured = now, request.bytes

    def _make_way(self) -> None:
        """Put back the newest transfer that an urgent or a far smaller file waits behind."""
        if any(request.cut_by for request in self.running):
            return
        waiting = [each for queue in self._waiting.values() for each in queue if not _is_over(each)]
        for holder in sorted(
            self.running, key=lambda request: (request.is_spare, request.began), reverse=True
        ):
            if not holder.scope or self._put_back.count(holder.ticket.key) >= MOST_PUT_BACK:
                continue
            if first := next((each for each in waiting if self._passes(each, holder)), None):
                if not holder.is_spare:
                    self._put_back.append(holder.ticket.key)
                first.rank = first.rank[0], -1
                queue = self._waiting[first.ticket.priority, first.ticket.is_large, first.login]
                queue.remove(first)
                queue.appendleft(first)
                holder.cut(Deferred("it has made way for another file"))
                return

    def _passes(self, waiting: Request, holder: Request) -> bool:
        one, other = waiting.ticket, holder.ticket
        if one.priority != other.priority:
            return one.priority > other.priority
        if self.width.limit == 1 or one.is_large or one.size is None:
            return False
        return holder.bytes > 0 and one.size * MUCH_SMALLER < (other.size or holder.bytes)


def _is_over(request: Request) -> bool:
    return request.turn is None or request.turn.done()
