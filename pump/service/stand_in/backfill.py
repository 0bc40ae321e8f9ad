"""Making up for past days of a flow's schedule, a set or a task: in order, each after the one before."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

from pump.config.settings import Settings
from pump.config.triggers import Key, describe
from pump.config.types import suggest
from pump.errors import PumpError, SettingsError, printable
from pump.service.commands.backfill import (
    BackfillProgress,
    backfill_files,
    backfill_key,
    files_progress,
    key_progress,
)
from pump.sources import schedules
from pump.workflow.past_keys import past_keys, span

MOST_DAYS = 3660

Ask = Callable[..., Awaitable[Any]]  # runs a command, with its arguments, in a running pump
Say = Callable[[str], object]


class Backfill:
    """The times or keys of some days, both ends included. Raises SettingsError if it is asked amiss."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        first: date,
        last: date,
        key: Key | None = None,
        again: bool = False,
    ) -> None:
        if not (0 <= (last - first).days < MOST_DAYS and first.year > 1900 and last.year < 9999):
            raise SettingsError(f"the last day must be on or after the first, and within {MOST_DAYS:,} days")
        names = [*settings.in_order, *(flow.name for flow in settings.flow)]
        if name not in names:
            raise SettingsError(f'there is no flow, set or task "{name}"{suggest(name, names)}')
        self._name = name
        self._again = again
        self._keys: list[Key] = []
        self._times: list[float] = []
        if name in settings.in_order:
            self._keys = past_keys(settings, name, first, last, key or {})
        elif key or again:
            raise SettingsError("FIELD=VALUE and --again are for a set or task")
        else:
            start, end = span(first, last, UTC)  # the schedule itself sees to the rest of today
            files = schedules.backfill(settings.find_flow(name), start, min(end, time.time()))
            self._times = list(dict.fromkeys(moment for moment, _ in files))
        self.count = len(self._keys) + len(self._times)

    async def run(self, ask: Ask, say: Say) -> None:
        """Say a line for each time or key as it ends. Raise PumpError if any has failed."""
        if not self.count:
            say("Its schedule has no past time on those days.")
        await self._run_keys(ask, say)
        await self._run_times(ask, say)

    async def _run_times(self, ask: Ask, say: Say) -> None:
        """A file that is missing holds up no later one."""
        failed = 0
        for moment in self._times:
            admitted = await ask(backfill_files, flow=self._name, at=moment)
            failures = admitted.refused + await _end(partial(ask, files_progress, items=admitted.items))
            done = f"done ({admitted.had:,} known already)" if admitted.had else "done"
            _report(say, f"{self._name} {datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}", done, failures)
            failed += len(failures)
        if failed:
            raise PumpError(f"Files that have failed: {failed:,}. See `pump retry list`")

    async def _run_keys(self, ask: Ask, say: Say) -> None:
        """A day may need what the day before has left, so a failure ends it."""
        for number, key in enumerate(self._keys, 1):
            started = await ask(backfill_key, name=self._name, key=key, again=self._again)
            failures = await _end(partial(ask, key_progress, name=self._name, key=key))
            _report(say, f"{self._name} {describe(key)}", "done" if started else "done already", failures)
            if failures:
                raise PumpError(
                    f"Stopped; later keys that were not begun: {self.count - number:,}. "
                    "Mend it, use `pump task rerun` or `skip`, and run this again"
                )


async def _end(ask: Callable[[], Awaitable[BackfillProgress]]) -> list[str]:
    pause = 0.02
    while (progress := await ask()).busy:
        await asyncio.sleep(pause := min(pause * 1.5, 1.0))
    return progress.failures


def _report(say: Say, subject: str, done: str, failures: list[str]) -> None:
    say(printable(f"{subject}: {'failed' if failures else done}"))
    for failure in failures:
        say(f"  {printable(failure)}")
