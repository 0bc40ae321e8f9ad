"""The pumps behind one monitor and one control socket: this process, or the instances that it supervises."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import msgspec

from pump.background import at_most
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.journal import open_journal
from pump.monitor.audit import Operator
from pump.monitor.monitor import ANSWER_TIMEOUT
from pump.service import control
from pump.service.commands.monitor import InstanceSnapshot, read_instance
from pump.service.control import Command, CommandContext, CommandRequest, P, R

RECENT = 0.5

InstanceSnapshots = dict[int, InstanceSnapshot | None]  # by instance; None from one that does not answer


def absent(shares: InstanceSnapshots) -> list[int]:
    return [instance for instance, share in shares.items() if share is None]


class PumpGroup(Protocol):
    """The pumps of one state directory, whether that is one process or several."""

    @property
    def settings(self) -> Settings: ...

    async def shares(self, *, fresh: bool = False) -> InstanceSnapshots: ...

    async def ask(
        self, operator: Operator, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs
    ) -> R:
        """Any one of them answers."""

    async def absent(self) -> list[int]:
        """The instances that do not answer."""


class LocalPump:
    """A group of one pump, which runs in this process."""

    def __init__(self, context: Callable[[], CommandContext]) -> None:
        self._context = context

    @property
    def settings(self) -> Settings:
        return self._context().settings

    async def shares(self, *, fresh: bool = False) -> InstanceSnapshots:
        return {0: await read_instance(self._context(), fresh=fresh)}

    async def ask(
        self, operator: Operator, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs
    ) -> R:
        return await function(replace(self._context(), operator=operator), *args, **arguments)

    async def absent(self) -> list[int]:
        return []


class ChildPumps:
    """The instances that a supervisor runs, each reached through its control socket."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.finished: set[int] = set()  # they have drained, or done their max_messages
        self._shares: InstanceSnapshots = {}
        self._asked_at = 0.0

    async def shares(self, *, fresh: bool = False) -> InstanceSnapshots:
        request = CommandRequest(read_instance.__name__, {"fresh": fresh})

        async def share_of(instance: int) -> InstanceSnapshot | None:
            with contextlib.suppress(PumpError):
                async with at_most(ANSWER_TIMEOUT * (1 + fresh)):
                    return msgspec.convert(
                        await control.send(self.settings.state_of(instance), request), InstanceSnapshot
                    )
            return None

        instances = [each for each in range(1, self.settings.instances + 1) if each not in self.finished]
        self._shares = dict(zip(instances, await asyncio.gather(*map(share_of, instances)), strict=True))
        self._asked_at = time.monotonic()
        return self._shares

    async def ask(
        self, operator: Operator, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs
    ) -> R:
        request = CommandRequest(function.__name__, arguments, operator)
        return control.result_of(function, await self.relay(request, await self._recent_shares()))

    async def absent(self) -> list[int]:
        return absent(await self._recent_shares())

    async def _recent_shares(self) -> InstanceSnapshots:
        """A page asks several things, and should not wait for a frozen instance each time."""
        return self._shares if time.monotonic() - self._asked_at < RECENT else await self.shares()

    async def relay(self, request: CommandRequest, shares: InstanceSnapshots) -> Any:
        """To an instance that is awake, or else straight to the journal."""
        for instance in shares.keys() - absent(shares):
            return await control.send(self.settings.state_of(instance), request)
        async with open_journal(self.settings) as journal:
            return msgspec.to_builtins(
                await control.local_handler(lambda: CommandContext(self.settings, journal))(request)
            )
