"""How fast the console's pages answer with 200 flows and a million waiting items, and what an open one costs.

No item is due, so the queue stays as it is.
"""

import contextlib
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil

from tests.servers.base import free_port, listening
from tests.support.waiting import eventually

FLOWS, ITEMS, TRIES = 200, 1_000_000, 5
INTERVAL, REST = 2.0, 30  # as in page.js
PAGES = {  # with what each must show
    "": "200 flows",
    "flow?name=f0": "500,000",
    "queue": "1,000,000 waiting",
    "queue?flow=f0&state=waiting&after=900000": "500,000 waiting",
    "queue?name=999999.dat": "Search the rest",
    "origin?url=http://127.0.0.1:1": "At least",
    "files?text=999999.dat": "Search the rest",
    "file?id=777": "777.dat",
    "queue?name=999999.dat&whole=1": "1 waiting",
}

_FILL = f"""
    CREATE TEMP TABLE one AS SELECT record FROM items;
    DELETE FROM items;
    DELETE FROM routes;
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {ITEMS})
    INSERT INTO items (id, flow, record, subject, attempts, step, error)
    SELECT id, 'f' || CASE id % 2 WHEN 0 THEN 0 ELSE id % {FLOWS} END, record,
           'http://127.0.0.1:1/data/' || id || '.dat', 1, 'download', '404 Not Found' FROM n, one;
    INSERT INTO routes (item, link, flow, origin, url, trust, retried, due)
    SELECT id, x'00', flow, 'http://127.0.0.1:1', subject, 0, 1, 1e10 FROM items;
    UPDATE journal SET last_item = {ITEMS};
"""


@contextlib.contextmanager
def running(settings: Path, port: int) -> Iterator[psutil.Process]:
    with subprocess.Popen([sys.executable, "-m", "pump", "run", settings], stderr=subprocess.DEVNULL) as pump:
        try:
            eventually(lambda: listening(port))
            yield psutil.Process(pump.pid)
        finally:
            pump.terminate()


def fill(settings: Path) -> None:
    """Have pump make one real item, and copy it."""
    script = """
import asyncio, sys, pump
async def main():
    async with pump.Pump(pump.Settings.load(sys.argv[1])) as one:
        await one.announce("http://127.0.0.1:1/a", flow="f0")
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", script, settings], check=True, stderr=subprocess.DEVNULL)
    [journal] = settings.parent.glob("state/*.sqlite")
    with contextlib.closing(sqlite3.connect(journal)) as database:
        database.executescript(f"PRAGMA cache_size = -400000; BEGIN; {_FILL} COMMIT;")


def measure(url: str, expected: str, pump: psutil.Process, tries: int) -> tuple[list[float], float]:
    """Return the time of each answer, and pump's processor time for one."""
    times, before = [], sum(pump.cpu_times()[:2])
    for _ in range(tries):
        began = time.perf_counter()
        with urllib.request.urlopen(url) as answer:
            text = answer.read().decode()
        times.append(time.perf_counter() - began)
        assert expected in text, f"{url} does not show {expected}"
    return times, (sum(pump.cpu_times()[:2]) - before) / tries


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        settings, port = Path(directory, "settings.toml"), free_port()
        flow = '[[flow]]\nname = "f{0}"\ndirectory = "f{0}"\nsource = {{ url = "memory://f{0}" }}\n'
        top = f'state = "state"\nmonitor = "127.0.0.1:{port}"\n'
        settings.write_text(top + "".join(map(flow.format, range(FLOWS))))
        fill(settings)
        with running(settings, port) as pump:
            url = f"http://127.0.0.1:{port}/"
            eventually(lambda: measure(url + "api/status", '"state":"quiet","time"', pump, 1))
            eventually(lambda: measure(url, "500,000", pump, 1))
            print(f"{'page':44}{'median ms':>10}{'worst ms':>10}{'CPU ms':>8}{'of a core, kept open':>22}")
            for page, expected in PAGES.items():
                times, cpu = measure(url + page, expected, pump, TRIES)
                median = statistics.median(times)
                share = cpu / (median + min(60, max(INTERVAL, REST * median)))
                print(f"/{page:43}{median * 1e3:10.0f}{max(times) * 1e3:10.0f}{cpu * 1e3:8.0f}{share:22.1%}")


if __name__ == "__main__":
    main()
