"""The sessions of pumps that share an MQTT subscription.

A broker keeps dealing messages to the session of a pump that has gone. So each pump signs the store as
it works, and one that finds a signature unchanged for long unsubscribes that session and empties it.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from pump.announcement import Message
from pump.brokers.base import Broker, Queue, Subscription
from pump.errors import UnavailableError
from pump.sources.base import Store

ROUND = 4.0  # seconds between signatures
SILENT_ROUNDS = 4
QUIET = 1.0  # seconds without a message, after which an orphan is put down


class SessionHeartbeats:
    """The stored entries for one queue's sessions. A session's id is the queue's name and a suffix."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._prefix = prefix
        self._signer = secrets.token_hex(8).encode()
        self._signed: set[str] = set()

    def signatures(self, notes: dict[str, bytes]) -> dict[str, bytes]:
        return {k.removeprefix(self._prefix): v for k, v in notes.items() if k.startswith(self._prefix)}

    def is_mine(self, signature: bytes) -> bool:
        return signature.startswith(self._signer)

    def was_taken(self, suffix: str, signatures: dict[str, bytes]) -> bool:
        """Whether another pump has signed for a session since this one did."""
        return suffix in self._signed and suffix in signatures and not self.is_mine(signatures[suffix])

    async def read(self) -> dict[str, bytes]:
        return self.signatures(await self._store.read())

    async def beat(self, *suffixes: str) -> None:
        signature = b"%s %d" % (self._signer, time.time_ns())
        await self._store.write({self._prefix + suffix: signature for suffix in suffixes})
        self._signed.update(suffixes)

    async def forget(self, suffix: str) -> None:
        await self._store.write({self._prefix + suffix: None})


class OrphanDrainer:
    """A subscription that also empties the MQTT sessions of pumps that have gone.

    Takes from its own session, and from each that is orphaned until it is empty.

    With no `suffix`, `queue` is one that the settings no longer use, and all its sessions are orphans.
    """

    def __init__(
        self,
        own: "Subscription | OrphanDrainer",
        broker: Broker,
        queue: Queue,
        suffix: str | None,
        heartbeats: SessionHeartbeats,
        alarm: Callable[[str], None],
    ) -> None:
        self._own = own
        self._broker = broker
        self._leaving = replace(queue, topics=(), stale=queue.stale + queue.bindings)
        self._own_suffixes = () if suffix is None else (suffix,)
        self._heartbeats = heartbeats
        self._alarm = alarm
        self._unchanged: dict[str, tuple[bytes, int]] = {}  # signatures, and for how many rounds
        self._next_round = 0.0
        self._current = own
        self._orphan: str | None = None
        self._had_messages = False
        self._drained = False  # whether a queue that is no longer used has no session left
        self._stack = AsyncExitStack()

    async def take(self, limit: int) -> list[Message]:
        while True:
            if time.monotonic() >= self._next_round:
                await self._make_round()
            if self._drained:
                return await self._own.take(limit)
            if self._orphan is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._next_round - time.monotonic()):
                        return await self._own.take(limit)
            elif await self._own.keep_alive():
                return await self._own.take_overdue(limit)
            elif messages := await self._take_from_orphan(self._orphan, limit):
                return messages

    async def keep_alive(self) -> bool:
        if time.monotonic() >= self._next_round:
            await self._make_round()  # or the others would take this pump for gone
        return await self._own.keep_alive() or await self._current.keep_alive()

    async def take_overdue(self, limit: int) -> list[Message]:
        if self._orphan is None or await self._own.keep_alive():
            return await self._own.take_overdue(limit)
        try:
            return await self._current.take_overdue(limit)
        except UnavailableError:  # its own pump is back, or the next round tries again
            await self.aclose()
            return []

    async def ack(self) -> None:
        await self._own.ack()
        await self._current.ack()

    async def backlog(self) -> int | None:
        backlog = await self._own.backlog()
        if self._own_suffixes or self._drained:
            return backlog
        former = await self._current.backlog() if self._orphan is not None else None
        return (backlog or 0) + (former or 1)  # until it has been found empty, so that a drain waits for it

    async def aclose(self) -> None:
        self._current, self._orphan = self._own, None
        await self._stack.aclose()

    async def _make_round(self) -> None:
        """Rounds are counted, not seconds: clocks differ, and all pumps stall when the journal does."""
        self._next_round = time.monotonic() + ROUND
        signatures = await self._heartbeats.read()
        for suffix in self._own_suffixes:
            signatures.pop(suffix, None)
        self._drained = not (self._own_suffixes or signatures)
        before, self._unchanged = self._unchanged, {}
        for suffix, signature in signatures.items():
            last, rounds = before.get(suffix, (b"", 0))
            rounds = rounds + 1 if signature == last else 0
            self._unchanged[suffix] = signature, rounds
            orphaned = (
                not self._own_suffixes or rounds >= SILENT_ROUNDS or self._heartbeats.is_mine(signature)
            )
            if self._orphan is None and orphaned:
                await self._adopt(suffix)
        if suffixes := [*self._own_suffixes, *([] if self._orphan is None else [self._orphan])]:
            await self._heartbeats.beat(*suffixes)

    async def _adopt(self, suffix: str) -> None:
        queue = replace(self._leaving, name=self._leaving.name + suffix)
        try:
            orphan = await self._stack.enter_async_context(self._broker.subscribe(queue))
        except UnavailableError as error:  # the next round tries again
            self._alarm(f'the backlog of queue "{queue.name}" cannot be taken over yet: {error}')
        else:
            self._current, self._orphan, self._had_messages = orphan, suffix, bool(orphan.found)

    async def _take_from_orphan(self, suffix: str, limit: int) -> list[Message]:
        try:
            async with asyncio.timeout(QUIET):
                messages = await self._current.take(limit)
        except TimeoutError:
            # Quiet may be a stalled link. Only a new connection that brings nothing shows an empty session.
            if not self._had_messages:
                await self._heartbeats.forget(suffix)
            if not self._own_suffixes:
                self._next_round = 0.0  # there is nobody's silence to count
        except UnavailableError:
            pass  # its own pump is back, or the next round tries again
        else:
            self._had_messages = True
            return messages
        await self.aclose()
        return []
