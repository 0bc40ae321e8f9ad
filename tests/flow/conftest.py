"""An embedded pump between a directory and the in-process broker."""

import base64
import hashlib
import uuid

import pytest

from pump import Kind, MemoryBroker, Pump, Settings
from pump.announcement import decode
from tests.support.feed import Feed, v03
from tests.support.waiting import eventually_async


class World:
    def __init__(self, directory):
        self.directory = directory
        self.data = directory / "data"
        self.feed = Feed(directory / "origin", f"file://{directory}/origin/")
        self.name = uuid.uuid4().hex
        self.upstream = MemoryBroker.named(f"in-{self.name}")
        self.downstream = MemoryBroker.named(f"out-{self.name}")
        self.output = {"url": f"memory://out-{self.name}", "base_url": "https://here.example/"}
        self.events = []

    def pump(self, *hooks, files=False, top=None, **flow):
        flow = {
            "name": "f",
            "directory": self.data,
            "origins": self.feed.base_url,
            "source": {"url": f"memory://in-{self.name}"},
        } | flow
        pump = Pump(
            Settings(state=self.directory / "state", flow=flow, **top or {}), hooks=hooks, files=files
        )
        self.stack.enter_context(pump.events.listening(self.events.append))
        return pump

    def post(self, rel_path, content=b"content", /, **fields):
        file = self.feed.write(rel_path, content)
        self.announce(file, **fields)
        return file

    def announce(self, file, **fields):
        self.upstream.post(v03(file, self.feed.base_url, **fields).body)

    def of_kind(self, kind):
        return [event for event in self.events if event.kind is kind]

    async def until(self, kind=Kind.DELIVERED, count=1):
        await eventually_async(lambda: len(self.of_kind(kind)) >= count, what=(kind, count, self.events))
        return self.of_kind(kind)

    def republished(self):
        return [decode(message) for message in self.downstream.messages]


def identity(content, method="sha512"):
    return {"method": method, "value": base64.b64encode(hashlib.new(method, content).digest()).decode()}


@pytest.fixture
def world(tmp_path, stack, monkeypatch):
    monkeypatch.setattr("pump.retry.FIRST_DELAY", 0.02)
    world = World(tmp_path)
    world.stack = stack
    return world
