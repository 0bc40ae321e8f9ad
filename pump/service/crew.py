"""The pumps behind one monitor and one control socket: this process, or the instances that it supervises."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from pump.background import at_most
from pump.config.settings import Settings
from pump.errors import PumpError
from pump.journal import open_journal
from pump.monitor.watch import PATIENCE
from pump.service import control
from pump.service.commands.monitor import Share, read_share
from pump.service.control import Command, Desk, P, R, Request

Shares = dict[int, Share | None]  # by instance; None from one that does not answer


def absent(shares: Shares) -> list[int]:
    return [instance for instance, share in shares.items() if share is None]


class Crew(Protocol):
    @property
    def settings(self) -> Settings: ...

    async def shares(self, *, fresh: bool = False, charts: bool = False) -> Shares: ...

    async def ask(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        """Any one of them answers."""


class Alone:
    def __init__(self, desk: Callable[[], Desk]) -> None:
        self._desk = desk

    @property
    def settings(self) -> Settings:
        return self._desk().settings

    async def shares(self, *, fresh: bool = False, charts: bool = False) -> Shares:
        return {0: await read_share(self._desk(), fresh=fresh, charts=charts)}

    async def ask(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        return await function(self._desk(), *args, **arguments)


class Instances:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.finished: set[int] = set()  # they have drained, or done their max_messages

    async def shares(self, *, fresh: bool = False, charts: bool = False) -> Shares:
        request = Request(read_share.__name__, {"fresh": fresh, "charts": charts})

        async def share_of(instance: int) -> Share | None:
            with contextlib.suppress(PumpError):
                async with at_most(PATIENCE * (1 + fresh)):
                    return msgspec.convert(
                        await control.send(self.settings.state_of(instance), request), Share
                    )
            return None

        instances = [each for each in range(1, self.settings.instances + 1) if each not in self.finished]
        return dict(zip(instances, await asyncio.gather(*map(share_of, instances)), strict=True))

    async def ask(self, function: Command[P, R], /, *args: P.args, **arguments: P.kwargs) -> R:
        request = Request(function.__name__, arguments)
        return control.result_of(function, await self.relay(request, await self.shares()))

    async def relay(self, request: Request, shares: Shares) -> Any:
        """To an instance that is awake, or else straight to the journal."""
        for instance in shares.keys() - absent(shares):
            return await control.send(self.settings.state_of(instance), request)
        async with open_journal(self.settings) as journal:
            return msgspec.to_builtins(await control.at(lambda: Desk(self.settings, journal))(request))
