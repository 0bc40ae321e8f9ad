"""Write the present format's journal, with a record of each kind, by running a pump."""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

from pump import Announcement, Kind, Pump
from pump.journal.migrations import FORMAT
from pump.service.commands.steering import set_paused
from pump.service.commands.workflow import start_task, tell_manager
from pump.service.control import run_command
from tests.journal.released import HERE, ORIGIN, Trouble, at_home
from tests.support.waiting import eventually_async


def announcement(name, origin=ORIGIN):
    return Announcement(base_url=origin, rel_path=name, published=1_700_000_000.0)


async def fill(settings):
    events = []

    async def start(task):
        await run_command(settings, start_task, name=task, key={}, files=[], alone=False, again=False)

    for name in ("20250131_01", "landed", "dead"):
        Path("origin", name).write_text(name)
    pump = Pump(settings, hooks=[Trouble()])
    with pump.events.listening(events.append):
        async with pump:
            await pump.announce(*map(announcement, ("20250131_01", "landed", "dead", "retried")))
            await pump.announce(announcement("refused", "https://data.example.org/"))
            await start("fragile")
            await run_command(
                settings, tell_manager, job=0, section="rivers", message="success", payload={"a": 1}
            )
            ends = {Kind.DELIVERED, Kind.RETRY, Kind.DEAD, Kind.JOB_DEAD}
            await eventually_async(lambda: len({e.subject for e in events if e.kind in ends}) == 5)
            await run_command(settings, set_paused, flow=None, origin=None, paused=True)
            await pump.announce(announcement("20250131_02"))
    await start("patient")


def main():
    target = HERE / f"format-{FORMAT}.sqlite"
    if target.exists():
        raise SystemExit(f"{target.name} exists: a changed schema needs a new FORMAT")
    with tempfile.TemporaryDirectory() as home, at_home(home) as settings:
        with mock.patch("pump.hooks.runner.blame", str):  # it would name where this checkout is
            asyncio.run(fill(settings))
        with contextlib.closing(sqlite3.connect("state/journal.sqlite")) as journal:
            journal.execute("VACUUM INTO ?", [str(target)])  # without what deleted rows have held


if __name__ == "__main__":
    main()
