"""Keeps transfers within the process's limit on open files."""

import asyncio
import collections
import errno
import os
import resource
from collections.abc import Hashable

from pump.errors import UnavailableError

_EXHAUSTED = (errno.EMFILE, errno.ENFILE)


def transfer_limit() -> int:
    """How many transfers may run at once. Each may hold a socket and a file, which leaves a third over."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**20 if soft == resource.RLIM_INFINITY else max(2, soft // 3)


def ran_out(error: BaseException | None) -> bool:
    """Whether this error came from a lack of file descriptors, and so says nothing of a server or file."""
    cause = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _EXHAUSTED:
            return True
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, UnavailableError):  # name lookups and the S3 library do not pass the number on
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as failure:
            return failure.errno in _EXHAUSTED
    return False


class Slots:
    """A semaphore for the transfers of all servers, which a few stalled servers cannot use up.

    Half of the slots go only to servers that hold none. Servers that wait take turns.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = 0
        self._held: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, collections.deque[asyncio.Future[None]]] = {}

    async def acquire(self, server: Hashable) -> None:
        if self._has_room_for(server):
            return self._take(server)
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(server, collections.deque()).append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # it was given a slot just before
                self.release(server)
            raise

    def release(self, server: Hashable) -> None:
        self._taken -= 1
        if left := self._held.pop(server) - 1:
            self._held[server] = left
        while ready := next(filter(self._has_room_for, self._waiting), None):
            turns = self._waiting.pop(ready)
            if not (turn := turns.popleft()).cancelled():
                self._take(ready)
                turn.set_result(None)
            if turns:
                self._waiting[ready] = turns  # at the back

    def _has_room_for(self, server: Hashable) -> bool:
        further = self._taken - len(self._held)
        return self._taken < self._limit and (server not in self._held or further < self._limit // 2)

    def _take(self, server: Hashable) -> None:
        self._taken += 1
        self._held[server] = self._held.get(server, 0) + 1
