import asyncio
import json
import time

import aiohttp

from pump import Kind, PermanentError
from pump.service.console import tokens
from pump.service.pump import runtime_of
from tests.support.waiting import eventually_async

MONITOR = {"monitor": "127.0.0.1:0"}
FAILING_TASK = {
    "name": "model",
    "command": ["sh", "-c", "echo diverged; echo tidying; exit 2"],
    "attempts": 1,
}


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


class Fragile:
    """A hook that gives up on each file with "bad" in its name, until it is mended."""

    mended = False

    def after_work(self, item):
        if "bad" in item.path.name and not self.mended:
            raise PermanentError("it is broken")


def token_for(pump, user="ada"):
    return tokens.issue(pump.settings.state, tokens.ConsoleLogin(user, time.time() + 3600))


class Client:
    """A program that uses the console's JSON API. Each call returns the status and the answer."""

    def __init__(self, pump, token=None):
        self.headers = {} if token is None else {tokens.HEADER: token}
        self._pump = pump

    async def read(self, view, **query):
        code, text = await get(self._pump, f"api/{view}", params=query, headers=self.headers)
        return code, json.loads(text)

    async def act(self, action, /, **arguments):
        code, text = await get(
            self._pump, f"api/actions/{action}", "POST", json=arguments, headers=self.headers
        )
        return code, json.loads(text)
