"""An embedded pump with one flow, and places on real servers for it to read from and write to."""

import os
import uuid

from pump import Kind, Pump, Settings
from pump.events import VERDICTS
from tests.support.waiting import eventually_async

EVERYTHING = ["create", "remove", "rename", "link", "directory"]
OLD = 1_000_000_000


def write(path, content=b"content", mtime=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    if mtime:
        os.utime(path, (mtime, mtime))
    return path


def snapshot(root):
    """Each file's bytes, each link's target, and None for each directory."""
    found = {}
    for parent, directories, files in os.walk(root):
        for name in directories + files:
            path = os.path.join(parent, name)
            try:
                if os.path.islink(path):
                    what = os.readlink(path)
                elif name in directories:
                    what = None
                else:
                    with open(path, "rb") as file:
                        what = file.read()
            except OSError:
                what = "(changing)"
            found[os.path.relpath(path, root)] = what
    return found


class Site:
    def __init__(self, directory, stack):
        self.directory = directory
        self.inbox = directory / "inbox"
        self.data = directory / "data"
        self.inbox.mkdir()
        self.events = []
        self._stack = stack

    def pump(self, *hooks, remote=(), **flow):
        flow = {"name": "f", "directory": self.data} | flow
        pump = Pump(Settings(state=self.directory / "state", flow=flow, remote=remote), hooks=hooks)
        self._stack.enter_context(pump.events.listening(self.events.append))
        return pump

    def watching(self, *hooks, watch=None, **flow):
        return self.pump(*hooks, source={"watch": self.inbox, "settle": "50ms"} | (watch or {}), **flow)

    def of_kind(self, kind):
        return [event for event in self.events if event.kind is kind]

    def announced(self):
        """The last part of each announced URL, whatever the verdict."""
        names = (event.subject.rpartition("/")[2] for event in self.events if event.kind in VERDICTS)
        return sorted(name for name in names if not name.startswith("sentinel"))

    async def until(self, kind=Kind.DELIVERED, count=1, saying=""):
        def enough():
            found = [event for event in self.of_kind(kind) if saying in event.detail]
            return len(found) >= count and found

        return await eventually_async(enough, what=(kind, count, saying, self.events))

    async def until_holding(self, expected, root=None):
        def same():
            assert snapshot(root or self.data) == expected
            return True

        await eventually_async(same, what=self.events)

    async def let_it_look(self, put=None):
        """Once two files in a row have come through, all that was there before has been judged."""
        for _ in range(2):
            name = f"sentinel-{uuid.uuid4().hex}"
            put(name, b"") if put else write(self.inbox / name)
            await eventually_async(
                lambda name=name: any(event.subject.endswith(name) for event in self.of_kind(Kind.DELIVERED))
            )
