"""Keeps the pause that a server has asked for, so that a restart does not end it."""

import contextlib
import time

import msgspec

from pump.connections.logins import RefusalStore
from pump.transfer.limits.refusals import Refusals

SHORTEST = 2.0  # a restart takes about as long
LONGEST = 3600.0


class StoredPause:
    """The time until which one remote is closed, in the store."""

    def __init__(self, remote: str, store: RefusalStore, refusals: Refusals) -> None:
        self.is_restored = False
        self._name = f"pause {remote}"
        self._store = store
        self._refusals = refusals
        self._saved_until = 0.0

    async def restore(self) -> None:
        """Close the remote for what is left of an earlier run's pause. Call it before the first request."""
        packed = await self._store.update(self._name, lambda old: old if _read(old)[0] else None)
        (left, cause), refusals = _read(packed), self._refusals
        if left and (until := time.monotonic() + left) > refusals.closed_until:
            refusals.closed_until, refusals.cause, self._saved_until = until, cause, until
        self.is_restored = True

    async def save(self) -> None:
        """Store the present pause, if there is one that is not stored yet."""
        until = self._refusals.closed_until
        if until - max(time.monotonic(), self._saved_until) > SHORTEST:
            self._saved_until, left = until, until - time.monotonic()
            packed = msgspec.msgpack.encode((time.time() + left, self._refusals.cause))
            await self._store.update(self._name, lambda old: old if _read(old)[0] > left else packed)


def _read(packed: bytes | None) -> tuple[float, str]:
    """The seconds that are left of a pause, and its cause. A clock that was set back does not prolong it."""
    with contextlib.suppress(msgspec.DecodeError):
        until, cause = msgspec.msgpack.decode(packed or b"", type=tuple[float, str])
        if 0 < (left := until - time.time()) <= LONGEST + SHORTEST:
            return left, cause
    return 0.0, ""
