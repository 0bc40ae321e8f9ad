"""Applies a running flow's `keep` and `keep_size`."""

from collections.abc import Callable

from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.events import Event, Kind
from pump.flow.context import Context
from pump.flow.keep.ages import AGES
from pump.flow.keep.limits import Limits
from pump.flow.keep.sweep import Decision, Fate, Sweep
from pump.fs.mounts import Mounts
from pump.periodic import Periodic


class Keeper:
    """Makes a pass when the flow starts and at each `housekeeping`, unless the flow is paused."""

    def __init__(
        self,
        flow: Flow,
        context: Context,
        mounts: Mounts,
        settings: Callable[[], Settings],
        is_paused: Callable[[], bool],
    ) -> None:
        self._limits = Limits.of(flow)
        self._context = context
        self._mounts = mounts
        self._settings = settings
        self._is_paused = is_paused
        self._failures: list[Decision] = []
        self._failing = False
        self._passes = Periodic(self._pass, lambda: settings().housekeeping)
        self._last_pass_wanted = self._last_pass_done = False

    async def run(self) -> None:
        AGES.cutoff(0)  # it sees only the steps that come after a first look at the clock
        self._passes.soon()
        await self._passes.run()

    def has_made_last_pass(self) -> bool:
        """For a drain, which may end before any housekeeping. The first call asks for that pass."""
        if not self._last_pass_wanted:
            self._last_pass_wanted = True
            self._passes.soon()
        return self._last_pass_done

    async def _pass(self) -> None:
        is_last = self._last_pass_wanted
        try:
            if not self._is_paused():
                await self._sweep()
        finally:
            self._last_pass_done = is_last

    async def _sweep(self) -> None:
        self._failures = []
        await Sweep(
            self._limits, self._settings(), self._context.journal.database, self._mounts, self._on
        ).run()
        if self._failures and not self._failing:  # one alarm, until a pass has no failure
            first, count = self._failures[0], len(self._failures)
            detail = f"files that are due cannot be deleted, and are tried again ({count:,}): {first.reason}"
            self._context.events.emit(Event(Kind.ALARM, self._limits.flow, "keep", detail))
        self._failing = bool(self._failures)

    def _on(self, decision: Decision) -> None:
        if decision.fate is Fate.DELETED:
            self._context.events.emit(decision.event())
        elif decision.fate is Fate.FAILED:
            self._failures.append(decision)
