"""Write the present format's journal, with a record of each kind, by running a pump."""

import asyncio
import contextlib
import hashlib
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

from pump import Announcement, Kind, Pump
from pump.announcement import Checksum
from pump.journal.items.admin import Selection
from pump.journal.migrations import FORMAT
from pump.service.commands.retries import drop_items
from pump.service.commands.steering import set_paused
from pump.service.commands.workflow import is_chain_open, start_task, tell_manager
from pump.service.control import run_command
from tests.journal.released import (
    HERE,
    ORIGIN,
    WITH_QUERIES,
    Trouble,
    at_home,
    digest,
    empty_tables,
    notices_to,
)
from tests.support.waiting import eventually_async

OF_RUNNING_PUMPS = {"leases", "duties"}  # the tables that are empty once every pump has stopped


def announcement(name, origin=ORIGIN, **fields):
    return Announcement(base_url=origin, rel_path=name, published=1_700_000_000.0, **fields)


def copy(name, content=b"twin"):
    return announcement(
        name, size=len(content), checksum=Checksum("sha512", hashlib.sha512(content).digest())
    )


def in_dataset():
    return announcement("kept", data_id="kept", extra={"properties": {"metadata_id": "urn:wmo:md:x:y"}})


async def start(settings, task, **key):
    return await run_command(settings, start_task, name=task, key=key, files=[], alone=False, again=False)


async def complete(settings, task, **key):
    root = await start(settings, task, **key)

    async def ended():
        return not await run_command(settings, is_chain_open, root=root)

    await eventually_async(ended)


async def fill(settings):
    events = []
    for name in ("20250131_01", "landed", "dead", "kept"):
        Path("origin", name).write_text(name)
    Path("sent").mkdir()
    pump = Pump(settings, hooks=[Trouble()])
    with pump.events.listening(events.append):
        async with pump:
            await pump.announce(*map(announcement, ("20250131_01", "landed", "dead", "retried")), flow="feed")
            await pump.announce(announcement("refused", "https://data.example.org/"), flow="feed")
            await pump.announce(in_dataset(), flow="later")
            await start(settings, "fragile")
            await complete(settings, "scan")
            await complete(settings, "first", date="20250131")
            await complete(settings, "second", date="20250130")
            await run_command(
                settings, tell_manager, job=0, section="rivers", message="success", payload={"a": 1}
            )
            ends = {Kind.DELIVERED, Kind.RETRY, Kind.DEAD, Kind.JOB_DEAD}
            await eventually_async(lambda: len({e.subject for e in events if e.kind in ends}) == 6)
            await run_command(settings, set_paused, flow=None, origin=None, paused=True)
            await pump.announce(announcement("20250131_02"), flow="feed")
            await pump.announce(copy("original"), copy("spare"), f"{WITH_QUERIES}get?a=1", flow="later")
            assert await run_command(settings, drop_items, selection=Selection(text=WITH_QUERIES)) == 1
    await start(settings, "patient")


async def refuse(notice):
    raise ConnectionError("not now")


# Only pumps that share a journal record their sends. This one is as a pump leaves it that was cut short.
ABANDONED_SEND = """
    INSERT INTO sends (token, address, item, claim, began, successor)
    SELECT 'token', key, id, claim, (SELECT reading FROM clock), record FROM items WHERE flow = 'later'
"""


def main():
    target = HERE / f"format-{FORMAT}.sqlite"
    if target.exists():
        raise SystemExit(f"{target.name} exists: a changed schema needs a new FORMAT")
    with tempfile.TemporaryDirectory() as home, at_home(home, number=FORMAT) as settings:
        with (  # nothing of this checkout or machine goes in
            mock.patch("pump.hooks.runner.format_error", str),
            mock.patch("pump.fs.mounts._read_table", dict),
            mock.patch("socket.gethostname", return_value="host"),
            notices_to(refuse),
        ):
            asyncio.run(fill(settings))
        with contextlib.closing(sqlite3.connect("state/journal.sqlite", isolation_level=None)) as journal:
            journal.execute(ABANDONED_SEND)
            if empty := empty_tables(journal) - OF_RUNNING_PUMPS:
                raise SystemExit(f"have fill() put a row into: {', '.join(sorted(empty))}")
            journal.execute("VACUUM INTO ?", [str(target)])  # without what deleted rows have held
    print(f'{FORMAT}: "{digest(FORMAT)}"')


if __name__ == "__main__":
    main()
