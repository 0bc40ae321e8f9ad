"""No listing shows the values in a URL's query."""

# ruff: noqa: F811

import asyncio
import json
import logging
import uuid

import aiohttp

from pump import Kind, MemoryBroker
from pump.cli.tap import _listen
from pump.config.remote import Remotes
from pump.service.checks.connectivity import taps
from pump.service.pump import runtime_of
from tests.notify.test_notices import hook  # noqa: F401
from tests.servers.base import HOST, free_port
from tests.support.waiting import eventually_async
from tests.workflow.conftest import site  # noqa: F401


async def test_no_listing_shows_a_querys_values(site, hook, nginx, caplog, capsys):
    class Hook:
        def after_work(self, item):
            if item.rel_path == "hooked":
                raise ValueError(f"cannot load {item.url} ({item.announcement.retrieve_path})")

    def post(name, **fields):
        message = {"pubTime": "20260105T120000", "baseUrl": nginx.url, "relPath": name}
        MemoryBroker.named(broker).post(message | {"retrievePath": f"{name}?sig=SECRET"} | fields)

    caplog.set_level(logging.DEBUG, "pump")
    broker, seen = uuid.uuid4().hex, []
    for name in ("fine", "hooked", "worked"):
        (nginx.directory / name).write_text(name)
    site.program("leak", 'echo "cannot get https://example.org/x?sig=SECRET"; exit 1')
    text = f"""
        monitor = "{HOST}:{free_port()}"
        notices = {{ webhook = "{hook.url}" }}
        task = {{ name = "leak", match = "worked", command = ["./leak"], attempts = 1 }}
        [[flow]]
        name = "feed"
        directory = "data"
        origins = ["{nginx.url}"]
        source = {{ url = "memory://{broker}" }}
        tasks = ["leak"]
        give_up = "1ms"
    """
    async with site.running(text, hooks=[Hook()]) as pump:
        [flow] = site.settings.flow
        [source] = taps(flow, Remotes(()))
        tap = asyncio.create_task(_listen(flow, source, lambda each: seen.append(each) or len(seen) < 6))
        await eventually_async(lambda: "Listening" in capsys.readouterr().err)
        for name in ("fine", "hooked", "worked", "absent"):
            post(name)
        post("malformed", size="many")
        post("../outside")
        await site.sees(Kind.DEAD, 3)
        await eventually_async(lambda: len(hook.posts) >= 2 and tap.done())
        shown = {"tap": repr(seen), "notices": json.dumps(hook.posts), "log": caplog.text}
        async with aiohttp.ClientSession(runtime_of(pump).monitor_url) as session:
            for path in ("/api/status", "/api/why?text=/", "/healthz", "/metrics"):
                shown[path] = await (await session.get(path)).text()
    for command in (("retry list",), ("why", "/"), ("status",), ("task jobs", "--output")):
        for form in ((), ("--json",)):
            shown[" ".join(command + form)] = site.command(*command, *form).stdout
    assert all(shown.values()) and "retrievePath" in shown["retry list --json"]
    assert [name for name, listing in shown.items() if "SECRET" in listing] == []
