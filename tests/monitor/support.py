import asyncio

import aiohttp

from pump import Kind
from pump.service.pump import runtime_of
from tests.support.waiting import eventually_async

MONITOR = {"monitor": "127.0.0.1:0"}


async def get(pump, path, method="GET", **options):
    """The status and text of an answer of the pump's monitor."""
    async with aiohttp.request(method, runtime_of(pump).monitor_url + path, **options) as answer:
        return answer.status, await answer.text()


async def becomes(pump, state):
    """The status of the flow "f", once it is in this state."""

    async def in_state():
        flow = (await pump.status()).flows["f"]
        assert flow.state == state
        return flow

    return await eventually_async(in_state)


async def looks(pump, count):
    """Wait until the pump has looked at itself this many more times."""
    samples = runtime_of(pump).monitor.health["f"].samples
    goal = len(samples) + count
    await eventually_async(lambda: len(samples) >= goal)


def alarms(world, subject):
    return [event for event in world.of_kind(Kind.ALARM) if event.subject == subject]


class Gate:
    """A hook that holds every file until it is opened."""

    def __init__(self):
        self.opened = asyncio.Event()

    async def after_work(self, item):
        await self.opened.wait()
