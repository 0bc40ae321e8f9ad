"""Default settings beside hand-tuned ones, at servers with a limit: `python -m bench.limits [WORD]...`.

The servers are what limits each run, so a row's two run side by side. Words choose rows by their names.
"""

import asyncio
import contextlib
import logging
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import uvloop

from pump import Kind, MemoryBroker, Pump, Settings
from tests.servers.base import HOST
from tests.servers.limited import LimitedNginx
from tests.servers.relay import Relay
from tests.servers.vsftpd import Vsftpd
from tests.support.feed import Feed, v03

SECONDS = 7
FILES = 700
SIZE = 20_000
WARNINGS = {Kind.RETRY, Kind.ORIGIN_PAUSED, Kind.OUTAGE, Kind.DEAD}


class Case(NamedTuple):
    """A server with a limit, and the keys with which a user who knew the limit would keep to it."""

    name: str
    server: Callable
    tuned: dict
    sends: bool = False
    round_trip: float = 0.0


def _vsftpd():
    return Vsftpd("max_per_ip=4\nanon_max_rate=200000")


CASES = [
    Case("limit_conn 4", lambda: LimitedNginx(connections=4), {"connections": 4}),
    Case("limit_req 50/s, 503", lambda: LimitedNginx(rate=50), {"rate": 48}),
    Case("limit_req 50/s, 429", lambda: LimitedNginx(rate=50, status=429), {"rate": 48}),
    Case("limit_req 50/s, 30 ms away", lambda: LimitedNginx(rate=50), {"rate": 48}, round_trip=0.03),
    Case("limit_req 5/s, burst 1", lambda: LimitedNginx(rate=5, burst=1), {"rate": 4.8}),
    Case("max_per_ip 4, origin", _vsftpd, {"connections": 4}),
    Case("max_per_ip 4, destination", _vsftpd, {"connections": 4}, sends=True),
]


class Run:
    """One pump with a backlog, and a server of its own."""

    def __init__(self, case, keys, stack):
        self.delivered = self.warnings = 0
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(case.server())
        url, name = server.url, uuid.uuid4().hex
        if case.round_trip:
            url = f"http://{HOST}:{stack.enter_context(Relay(server.port, case.round_trip)).port}/"
        feed = Feed(home / "origin", f"file://{home}/origin/") if case.sends else Feed(server.directory, url)
        self._files = feed.write_many(FILES, SIZE)
        self._result = server.directory if case.sends else home / "data"
        for file in self._files:
            MemoryBroker.named(name).post(v03(file, feed.base_url).body)
        flow = {"name": "f", "directory": home / "data", "source": {"url": f"memory://{name}"}}
        flow |= {"send": {"url": url}, "origins": feed.base_url} if case.sends else {}
        login = {"password": server.password} if url.startswith("ftp") else {}
        self._settings = Settings(state=home / "state", flow=flow, remote=[{"url": url, **login, **keys}])

    async def run(self):
        pump = Pump(self._settings)
        async with pump:
            with pump.events.listening(self._count):
                await asyncio.sleep(SECONDS)

    def _count(self, event):
        self.delivered += event.kind is Kind.DELIVERED
        self.warnings += event.kind in WARNINGS

    def verify(self):
        assert sum(file.is_in(self._result) for file in self._files) >= self.delivered


async def _run_all(runs):
    await asyncio.gather(*(run.run() for run in runs))


def main(words):
    logging.disable(logging.WARNING)
    cases = [case for case in CASES if all(word in case.name for word in words)]
    print(f"| Files in {SECONDS} s | Default | Hand-tuned | Share | Warnings |\n|---|--:|--:|--:|--:|")
    for case in cases:
        with contextlib.ExitStack() as stack:
            default, tuned = runs = Run(case, {}, stack), Run(case, case.tuned, stack)
            uvloop.run(_run_all(runs))
            default.verify()
            tuned.verify()
        share = default.delivered / tuned.delivered
        print(f"| {case.name} | {default.delivered} | {tuned.delivered} | {share:.0%} | {default.warnings} |")


if __name__ == "__main__":
    main(sys.argv[1:])
