"""A directory with a settings file, programs for its tasks, and a `file:` origin."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import pytest

from pump import Announcement, Pump, Settings
from pump.service.control import run_command
from pump.service.pump import runtime_of
from tests.support.process import PumpProcess, run_pump
from tests.support.waiting import eventually_async

FLOW = """
[[flow]]
name = "feed"
directory = "data"
origins = ["file://ORIGIN"]
"""

# Each program is `#!/bin/sh` and this text.
PROGRAMS = {
    "note": 'echo "$*" >> notes',
    "fail": 'echo "$*" >> notes; echo "it broke" >&2; exit 7',
    "unless": 'echo "$*" >> notes; test ! -e "$1"',
    "gate": 'echo "start $*" >> notes; while [ ! -e "open-$1" ]; do sleep 0.02; done; echo "end $*" >> notes',
}


class Site:
    def __init__(self, directory):
        self.directory = directory
        self.file = directory / "settings.toml"
        self.origin = directory / "origin"
        self.data = directory / "data"
        self.events = []
        for name, text in PROGRAMS.items():
            self.program(name, text)

    def write(self, name, text=""):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def program(self, name, text):
        self.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)

    def configure(self, text):
        """FLOW stands for the head of a flow, and ORIGIN for the directory that it fetches from."""
        self.file.write_text(textwrap.dedent(text).replace("FLOW", FLOW).replace("ORIGIN", str(self.origin)))
        self.settings = Settings.load(self.file)
        return self.settings

    @contextlib.asynccontextmanager
    async def running(self, text=None, hooks=()):
        self.pump = Pump(self.configure(text) if text else self.settings, hooks=hooks)
        with self.pump.events.listening(self.events.append):
            async with self.pump:
                yield self.pump

    def process(self, text):
        self.configure(text)
        return PumpProcess(self.directory, self.file.read_text())

    async def deliver(self, *names, content="x", **fields):
        for name in names:
            self.write(f"origin/{name}", content)
        base = f"file://{self.origin}"
        return await self.pump.announce(
            *(Announcement(base_url=base, rel_path=n, **fields) for n in names), flow="feed"
        )

    def seen(self, kind):
        return [event for event in self.events if event.kind == kind]

    async def sees(self, kind, count=1):
        await eventually_async(lambda: len(self.seen(kind)) >= count, what=f"{count} {kind}")
        return self.seen(kind)

    async def idle(self):
        await runtime_of(self.pump).workflow.idle()

    async def run_command(self, function, **arguments):
        return await run_command(self.settings, function, **arguments)

    @property
    def notes(self):
        file = self.directory / "notes"
        return (
            file.read_text(errors="replace").replace(f"{self.directory}/", "").splitlines()
            if file.exists()
            else []
        )

    def command(self, name, *arguments):
        return run_pump(*name.split(), self.file, *arguments)

    def json(self, name, *arguments):
        return json.loads(self.command(name, *arguments, "--json").stdout)

    def by_hand(self, module, *arguments):
        return subprocess.run(
            [sys.executable, "-m", module, "settings.toml", *arguments],
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": str(self.directory / "plugins")},
            capture_output=True,
            text=True,
            timeout=60,
        )


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
